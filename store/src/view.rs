//! Packages laid out for a sandbox, in which the store has the placeholder's length.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::files::{self, optional};
use crate::layout::{Layout, Sharing};
use crate::path::utf8;
use crate::relocate::PLACEHOLDER;
use crate::{Entry, Error, FIXED_TIME, Lock, PrefixName, Record, Result, Store, Tree, flush};

/// With fewer random characters, a cut-up copy of the padded path could not be recognised.
const MIN_PADDING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewKind {
    /// Hard links to the blobs as they are, to be mounted read-only at the placeholder.
    Mounted,
    /// Copies in a real folder as long as the placeholder.
    Padded,
}

/// A folder that stays as it is while this value lives.
pub struct View {
    pub path: PathBuf,
    _lock: Lock,
}

impl Store {
    /// The folder that holds the views of one kind.
    pub fn view_root(&self, kind: ViewKind) -> Result<PathBuf> {
        if kind == ViewKind::Mounted {
            return Ok(self.home().join("views/mounted"));
        }
        let start = format!("{}/views/", utf8(self.home())?);
        match PLACEHOLDER.get(start.len()..) {
            Some(padding) if padding.len() >= MIN_PADDING => Ok(format!("{start}{padding}").into()),
            _ => Err(Error::BadHome {
                path: self.path().into(),
                reason: format!(
                    "building with this sandbox needs a home of {} bytes at most",
                    PLACEHOLDER.len() - MIN_PADDING - "/views/".len()
                ),
            }),
        }
    }

    fn view_lock(&self, name: &PrefixName, kind: ViewKind) -> PathBuf {
        self.lock_path(format!("{kind:?}-{name}"))
    }

    /// Lays the package out on first use, and keeps it for later builds.
    pub fn view(&self, record: &Record, kind: ViewKind) -> Result<View> {
        let root = self.view_root(kind)?;
        let (path, lock_path) = (root.join(&record.prefix), self.view_lock(&record.prefix, kind));
        let is_ready = || -> Result<bool> {
            Ok(optional(fs_err::read(marker(&path)))?.is_some_and(|tree| tree == record.tree.0))
        };
        // One maker at a time, so that nobody waits for a view that is already in use.
        let _maker = Lock::exclusive(&self.lock_path(format!("make-{}", record.prefix)), || ())?;
        if !is_ready()? {
            let _alone = Lock::exclusive(&lock_path, || ())?;
            remove_view(&path)?;
            let tree = self.tree(&record.tree)?;
            if let Some((_, blob)) = tree.files().find(|(_, blob)| !self.has_blob(blob)) {
                return Err(Error::MissingBlob(blob.digest));
            }
            let disk = flush::Disk::holding(self.home())?;
            let (store_path, sharing) = match kind {
                ViewKind::Mounted => (PLACEHOLDER, Sharing::Linked),
                ViewKind::Padded => (utf8(&root)?, Sharing::Copied),
            };
            Layout {
                store: self,
                store_path,
                sharing,
                early: None,
                locate: &|blob| self.blob_path(blob),
            }
            .write_tree(&tree, &path)?;
            disk.flush()?;
            files::write_atomically(&marker(&path), record.tree.0)?;
        } else if kind == ViewKind::Padded {
            reseal(&self.tree(&record.tree)?, &path)?;
        }
        Ok(View { path, _lock: Lock::shared(&lock_path)? })
    }

    /// An empty folder where the padded view of `name` would be, for a build to write to.
    pub fn padded_output(&self, name: &PrefixName) -> Result<View> {
        let lock = Lock::exclusive(&self.view_lock(name, ViewKind::Padded), || ())?;
        let path = self.view_root(ViewKind::Padded)?.join(name);
        remove_view(&path)?;
        files::create_folder(&path)?;
        Ok(View { path, _lock: lock })
    }

    /// Deletes the views that no build uses, of the prefixes that `unwanted` picks.
    pub(crate) fn remove_views(&self, unwanted: impl Fn(&PrefixName) -> bool) -> Result<()> {
        for root in files::list(&self.home().join("views"))? {
            let kind = if root.ends_with("mounted") { ViewKind::Mounted } else { ViewKind::Padded };
            for path in files::list(&root)? {
                if let Ok(name) = files::name(&path).parse()
                    && unwanted(&name)
                    && let Some(_maker) =
                        Lock::try_exclusive(&self.lock_path(format!("make-{name}")))?
                    && let Some(_alone) = Lock::try_exclusive(&self.view_lock(&name, kind))?
                {
                    remove_view(&path)?;
                }
            }
        }
        Ok(())
    }
}

fn marker(view: &Path) -> PathBuf {
    view.with_file_name(format!(".{}", files::name(view)))
}

fn remove_view(path: &Path) -> Result<()> {
    files::remove(&marker(path))?;
    Ok(files::remove(path)?)
}

/// Undoes what an earlier build did with `chmod` or `utime`, which Landlock does not stop.
fn reseal(tree: &Tree, root: &Path) -> Result<()> {
    let reset = |path: PathBuf, mode: u32| -> Result<()> {
        let found = fs_err::symlink_metadata(&path)?;
        if found.mode() & 0o7777 != mode || found.mtime() != FIXED_TIME as i64 {
            files::set_mode(&path, mode)?;
            files::seal(&fs_err::File::open(path)?, mode)?;
        }
        Ok(())
    };
    reset(root.into(), 0o555)?;
    for (path, _) in tree.iter().filter(|(_, entry)| **entry == Entry::Folder) {
        reset(root.join(path), 0o555)?;
    }
    let blobs: Vec<_> = tree.files().collect();
    blobs.par_iter().try_for_each(|(path, blob)| reset(root.join(path), blob.mode()))
}
