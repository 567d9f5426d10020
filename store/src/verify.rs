//! Hashing the store again.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::files::optional;
use crate::home::is_sealed;
use crate::layout::{Layout, Sharing};
use crate::{Blob, Digest, Entry, Error, Lock, Mark, Record, RelPath, Result, Store, Tree};

/// One package that is not as its record says.
#[derive(Debug)]
pub struct Damage {
    pub key: Digest,
    /// `None` when the record itself is damaged.
    pub record: Option<Record>,
    pub problems: Vec<String>,
    pub(crate) bad_blobs: Vec<Blob>,
}

#[derive(Debug, Default)]
pub struct Verified {
    pub packages: usize,
    pub files: usize,
    pub damage: Vec<Damage>,
}

/// The inode of each whole blob.
type WholeBlobs = HashMap<Blob, u64>;

impl Store {
    pub fn verify(&self) -> Result<Verified> {
        let _no_gc = Lock::shared(&self.lock_path("gc")).ok();
        let mut report = Verified::default();
        let mut whole = WholeBlobs::new();
        for key in self.keys()? {
            let mut damage =
                Damage { key, record: None, problems: Vec::new(), bad_blobs: Vec::new() };
            match self.examine(&mut damage, &mut whole) {
                Ok(files) => report.files += files,
                Err(error @ Error::Damaged { .. }) => damage.problems.push(error.to_string()),
                Err(error) => return Err(error),
            }
            report.packages += 1;
            if !damage.problems.is_empty() {
                report.damage.push(damage);
            }
        }
        Ok(report)
    }

    fn examine(&self, damage: &mut Damage, whole: &mut WholeBlobs) -> Result<usize> {
        damage.record = self.record(&damage.key)?;
        let Some(record) = &damage.record else { return Ok(0) };
        let (tree, root) = (self.tree(&record.tree)?, self.prefix(&record.prefix));
        let unseen: HashSet<_> =
            tree.files().map(|(_, b)| *b).filter(|b| !whole.contains_key(b)).collect();
        let mut unseen: Vec<_> = unseen.into_iter().collect();
        unseen.sort_by_key(|blob| std::cmp::Reverse(blob.size));
        let hash = |blob: Blob| {
            let path = self.blob_path(&blob);
            let found =
                std::fs::symlink_metadata(&path).ok().filter(|found| is_sealed(found, &blob))?;
            (Digest::of_file(&path).ok()? == blob.digest).then_some((blob, found.ino()))
        };
        let locate = |blob: &Blob| self.blob_path(blob);
        let layout = Layout {
            store_path: self.path(),
            sharing: Sharing::Copied,
            store: self,
            early: None,
            locate: &locate,
        };
        // Beside the hashing, because one large file can be most of both.
        let rewritten = || -> HashSet<_> {
            let marked: Vec<_> =
                tree.files().filter(|(_, blob)| blob.mark != Mark::Plain).collect();
            let is_right = |(path, blob): &(&RelPath, &Blob)| {
                root.join(path).is_file()
                    && is_laid_out(&root.join(path), blob, &layout).unwrap_or(false)
            };
            marked
                .into_par_iter()
                .with_max_len(4)
                .filter(is_right)
                .map(|(path, _)| root.join(path))
                .collect()
        };
        let ((rewritten, strays), ()) = rayon::join(
            || (rewritten(), strays(&tree, &root)),
            || whole.par_extend(unseen.into_iter().par_bridge().filter_map(hash)),
        );
        damage.bad_blobs =
            tree.files().map(|(_, b)| *b).filter(|b| !whole.contains_key(b)).collect();

        let entries: Vec<_> = tree.iter().collect();
        damage.problems.par_extend(entries.par_iter().with_max_len(16).filter_map(
            |(path, entry)| match compare(&root.join(path), entry, whole, &rewritten, &layout) {
                Ok(problem) => Some(format!("`{path}` {}", problem?)),
                Err(error) => Some(format!("`{path}` cannot be read: {error}")),
            },
        ));
        damage.problems.extend(strays);
        for missing in record.references.iter().filter(|r| !self.record_path(&r.key).exists()) {
            damage.problems.push(format!("it needs `{}`, which is not in the store", missing.spec));
        }
        Ok(tree.files().count())
    }
}

fn strays(tree: &Tree, root: &Path) -> Vec<String> {
    if !root.is_dir() {
        return vec!["its prefix is missing".into()];
    }
    let found = walkdir::WalkDir::new(root).min_depth(1).into_iter().flatten();
    let strays = found.filter_map(|item| {
        let path = item.path().strip_prefix(root).ok()?;
        let listed = RelPath::from_path(path).is_ok_and(|path| tree.get(path.as_str()).is_some());
        (!listed).then(|| format!("`{}` was added", path.display()))
    });
    strays.collect()
}

/// Whether `place` holds what laying out the blob, which is whole, would put there.
fn is_laid_out(place: &Path, blob: &Blob, layout: &Layout) -> Result<bool> {
    Ok(match blob.mark {
        Mark::Plain => Digest::of_file(place)? == blob.digest,
        Mark::Text | Mark::Binary => {
            let (mut file, mut found, mut is_same) = (fs_err::File::open(place)?, Vec::new(), true);
            layout.relocated(blob, |part| {
                found.resize(found.len().max(part.len()), 0);
                file.read_exact(&mut found[..part.len()])?;
                is_same &= found.starts_with(part);
                Ok(())
            })?;
            is_same && file.read(&mut [0])? == 0
        }
        Mark::MachO => {
            let folder = tempfile::tempdir()?;
            let signed = folder.path().join("signed");
            layout.write_file(blob, &signed)?;
            Digest::of_file(place)? == Digest::of_file(&signed)?
        }
    })
}

/// `rewritten` has the marked files that are as they should be.
fn compare(
    place: &Path,
    entry: &Entry,
    whole: &WholeBlobs,
    rewritten: &HashSet<PathBuf>,
    layout: &Layout,
) -> Result<Option<&'static str>> {
    let Some(found) = optional(fs_err::symlink_metadata(place))? else {
        return Ok(Some("is missing"));
    };
    let unchanged = match entry {
        Entry::Folder => found.is_dir() && found.mode() & 0o7777 == 0o555,
        Entry::Link(target) => {
            found.is_symlink()
                && fs_err::read_link(place)?.as_os_str() == &*layout.link_target(target)
        }
        Entry::File(blob) => {
            let Some(inode) = whole.get(blob) else { return Ok(Some("has a damaged blob")) };
            is_sealed(&found, &Blob { size: found.len(), ..*blob })
                && match blob.mark {
                    Mark::Plain => found.ino() == *inode || is_laid_out(place, blob, layout)?,
                    _ => rewritten.contains(place),
                }
        }
    };
    Ok((!unchanged).then_some("was changed"))
}
