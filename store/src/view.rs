//! Packages laid out for a sandbox, in which the store has the placeholder's length.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::compare::WholeBlobs;
use crate::layout::Sharing;
use crate::path::utf8;
use crate::relocate::PLACEHOLDER;
use crate::{
    Blob, Entry, Error, FIXED_TIME, Folder, Lock, PrefixName, Record, RelPath, Result, Store, Tree,
    files,
};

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
    tree: Tree,
    _lock: Lock,
}

impl View {
    /// Fails if a file has gone or been written to since the view was hashed. No build can do that,
    /// but its user can, while it runs.
    pub fn check_untouched(&self) -> Result<()> {
        let is_touched = |(path, _): &(&RelPath, &Blob)| {
            let found = self.path.join(path).symlink_metadata();
            !found.is_ok_and(|found| found.mtime() == FIXED_TIME as i64)
        };
        match Vec::from_iter(self.tree.files()).into_par_iter().find_first(is_touched) {
            Some((path, _)) => {
                let what = format!("`{}`", files::name(&self.path));
                Err(Error::damaged(what, format!("`{path}` changed during the build")))
            }
            None => Ok(()),
        }
    }
}

impl Store {
    /// The folder that holds the views of one kind.
    pub fn view_root(&self, kind: ViewKind) -> Result<PathBuf> {
        if kind == ViewKind::Mounted {
            return Ok(self.file(Folder::Views, "mounted"));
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

    /// Lays the package out on first use, and keeps it for later builds. Each use hashes all of it,
    /// because whatever a build reads there ends up under a signature.
    pub fn view(&self, record: &Record, kind: ViewKind) -> Result<View> {
        let root = self.view_root(kind)?;
        let path = root.join(&record.prefix);
        let lock_path = self.view_lock(&record.prefix, kind);
        let tree = self.tree(record.installed())?;
        let (store_path, sharing) = match kind {
            ViewKind::Mounted => (PLACEHOLDER, Sharing::Linked),
            ViewKind::Padded => (utf8(&root)?, Sharing::Copied),
        };
        // One process makes the view at a time, so that nobody waits for a view that is already in
        // use.
        let _maker = Lock::exclusive(&self.lock_path(format!("make-{}", record.prefix)), || ())?;
        self.with_layout(store_path, sharing, |layout| {
            let mut whole = WholeBlobs::new();
            let is_there = path.symlink_metadata().is_ok_and(|found| found.is_dir());
            if is_there && kind == ViewKind::Padded {
                // If this fails, the comparison does too.
                let _ = reseal(&tree, &path);
            }
            if is_there && layout.differences(&tree, &path, &mut whole).is_empty() {
                return Ok(());
            }
            self.hash_blobs(&tree, &mut whole);
            if let Some((_, blob)) = tree.files().find(|(_, blob)| !whole.contains_key(blob)) {
                return Err(Error::MissingBlob(blob.digest));
            }
            let _alone = Lock::exclusive(&lock_path, || ())?;
            files::remove(&path)?;
            layout.write_tree(&tree, &path)
        })?;
        Ok(View { path, tree, _lock: Lock::shared(&lock_path)? })
    }

    /// As `view`, for a build whose result is never signed. What looks untouched is not hashed.
    pub fn view_unhashed(&self, record: &Record, kind: ViewKind) -> Result<View> {
        let view = View {
            _lock: Lock::shared(&self.view_lock(&record.prefix, kind))?,
            path: self.view_root(kind)?.join(&record.prefix),
            tree: self.tree(record.installed())?,
        };
        if view.path.is_dir() && view.check_untouched().is_ok() {
            return Ok(view);
        }
        drop(view);
        self.view(record, kind)
    }

    /// An empty folder where the padded view of `name` would be, for a build to write to.
    pub fn padded_output(&self, name: &PrefixName) -> Result<View> {
        let lock = Lock::exclusive(&self.view_lock(name, ViewKind::Padded), || ())?;
        let path = self.view_root(ViewKind::Padded)?.join(name);
        files::remove(&path)?;
        files::create_folder(&path)?;
        Ok(View { path, tree: Tree::default(), _lock: lock })
    }

    /// Deletes the views that no build uses, of the prefixes that `unwanted` picks.
    pub(crate) fn remove_views(&self, unwanted: impl Fn(&PrefixName) -> bool) -> Result<()> {
        for root in self.entries(Folder::Views)? {
            let kind = if root.ends_with("mounted") { ViewKind::Mounted } else { ViewKind::Padded };
            for path in files::list(&root)? {
                if let Ok(name) = files::name(&path).parse()
                    && unwanted(&name)
                    && let Some(_maker) =
                        Lock::try_exclusive(&self.lock_path(format!("make-{name}")))?
                    && let Some(_alone) = Lock::try_exclusive(&self.view_lock(&name, kind))?
                {
                    files::remove(&path)?;
                }
            }
        }
        Ok(())
    }
}

/// Undoes what an earlier build did with `chmod` or `utime`, which Landlock does not stop.
fn reseal(tree: &Tree, root: &Path) -> Result<()> {
    let reset = |path: PathBuf, mode: u32| -> Result<()> {
        let found = fs_err::symlink_metadata(&path)?;
        let is_sealed = found.mode() & 0o7777 == mode && found.mtime() == FIXED_TIME as i64;
        if !is_sealed && fs_err::canonicalize(&path)? == path {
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
