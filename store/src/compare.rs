//! Comparing a folder with the tree that it was laid out from.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::files::optional;
use crate::layout::Layout;
use crate::stored::{Stored, is_sealed};
use crate::{Blob, Digest, Entry, Mark, RelPath, Result, Store, Tree};

/// The inode of each blob that was hashed and found whole.
pub(crate) type WholeBlobs = HashMap<Blob, u64>;

pub(crate) struct Difference {
    /// The path is relative to the top of the folder.
    pub path: PathBuf,
    pub kind: DifferenceKind,
}

#[derive(PartialEq)]
pub(crate) enum DifferenceKind {
    Missing,
    Changed,
    Added,
    DamagedBlob,
    Unreadable(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ", self.path.display())?;
        match &self.kind {
            DifferenceKind::Missing => f.write_str("is missing"),
            DifferenceKind::Changed => f.write_str("was changed"),
            DifferenceKind::Added => f.write_str("was added"),
            DifferenceKind::DamagedBlob => f.write_str("has a damaged blob"),
            DifferenceKind::Unreadable(cause) => write!(f, "cannot be read: {cause}"),
        }
    }
}

impl Store {
    /// Hashes the blobs of `tree` that are not in `whole` yet, and adds those that match.
    pub(crate) fn hash_blobs(&self, tree: &Tree, whole: &mut WholeBlobs) {
        let blobs = tree.files().map(|(_, blob)| *blob);
        let unseen: HashSet<_> = blobs.filter(|blob| !whole.contains_key(blob)).collect();
        let mut unseen = Vec::from_iter(unseen);
        unseen.sort_by_key(|blob| std::cmp::Reverse(blob.size));
        let hash = |blob: Blob| {
            let stored = self.stored(&blob);
            let inode = stored.sealed_inode(&blob)?;
            (stored.digest(&blob).ok()? == blob.digest).then_some((blob, inode))
        };
        whole.par_extend(unseen.into_iter().par_bridge().filter_map(hash));
    }
}

impl Layout<'_> {
    /// All that is not as laying `tree` out at `root` would leave it. Every byte is read.
    pub fn differences(&self, tree: &Tree, root: &Path, whole: &mut WholeBlobs) -> Vec<Difference> {
        // This runs beside the hashing of the blobs, because one large file can be most of both.
        let ((rewritten, added), ()) = rayon::join(
            || (self.rightly_rewritten(tree, root), added_to(tree, root)),
            || self.store.hash_blobs(tree, whole),
        );
        let compare = |(path, entry): &(&RelPath, &Entry)| {
            let kind = self.compare(&root.join(path), entry, whole, rewritten.contains(path));
            let kind =
                kind.unwrap_or_else(|error| Some(DifferenceKind::Unreadable(error.to_string())))?;
            Some(Difference { path: path.as_str().into(), kind })
        };
        let entries: Vec<_> = tree.iter().collect();
        entries.par_iter().with_max_len(16).filter_map(compare).chain(added).collect()
    }

    /// The files that are rewritten when they are laid out, and are as their blobs say.
    fn rightly_rewritten<'t>(&self, tree: &'t Tree, root: &Path) -> HashSet<&'t RelPath> {
        let marked: Vec<_> = tree.files().filter(|(_, blob)| self.rewrites(blob)).collect();
        let is_right = |(path, blob): &(&RelPath, &Blob)| {
            let place = root.join(path);
            place.is_file() && self.is_rewritten(&place, blob).unwrap_or(false)
        };
        marked.into_par_iter().with_max_len(4).filter(is_right).map(|(path, _)| path).collect()
    }

    fn is_rewritten(&self, place: &Path, blob: &Blob) -> Result<bool> {
        let stored = (self.find)(blob);
        // The blob's own hash covers the rest of such a file.
        if stored.is_laid_out_for(self.store_path)
            && stored.sealed_inode(blob) == Some(place.metadata()?.ino())
        {
            return Ok(true);
        } else if blob.mark == Mark::MachO {
            let folder = tempfile::tempdir()?;
            let signed = folder.path().join("signed");
            self.write_file(blob, &signed)?;
            return Ok(Digest::of_file(place)? == Digest::of_file(&signed)?);
        }
        let mut file = fs_err::File::open(place)?;
        let mut found = Vec::new();
        let mut is_same = true;
        self.relocated(blob, |part| {
            found.resize(found.len().max(part.len()), 0);
            file.read_exact(&mut found[..part.len()])?;
            is_same &= found.starts_with(part);
            Ok(())
        })?;
        Ok(is_same && file.read(&mut [0])? == 0)
    }

    fn compare(
        &self,
        place: &Path,
        entry: &Entry,
        whole: &WholeBlobs,
        is_rightly_rewritten: bool,
    ) -> Result<Option<DifferenceKind>> {
        let Some(found) = optional(fs_err::symlink_metadata(place))? else {
            return Ok(Some(DifferenceKind::Missing));
        };
        let is_unchanged = match entry {
            Entry::Folder => found.is_dir() && found.mode() & 0o7777 == 0o555,
            Entry::Link(target) => {
                found.is_symlink()
                    && fs_err::read_link(place)?.as_os_str() == &*self.link_target(target)
            }
            Entry::File(blob) => {
                let Some(inode) = whole.get(blob) else {
                    return Ok(Some(DifferenceKind::DamagedBlob));
                };
                is_sealed(&found, &Blob { size: found.len(), ..*blob })
                    && match self.rewrites(blob) {
                        true => is_rightly_rewritten,
                        false if found.ino() == *inode => {
                            matches!((self.find)(blob), Stored::Whole(_))
                        }
                        false => Digest::of_file(place)? == blob.digest,
                    }
            }
        };
        Ok((!is_unchanged).then_some(DifferenceKind::Changed))
    }
}

fn added_to(tree: &Tree, root: &Path) -> Vec<Difference> {
    let found =
        walkdir::WalkDir::new(root).follow_root_links(false).min_depth(1).into_iter().flatten();
    let added = found.filter_map(|item| {
        let path = item.path().strip_prefix(root).ok()?;
        let is_listed = path.to_str().is_some_and(|path| tree.get(path).is_some());
        (!is_listed).then(|| Difference { path: path.into(), kind: DifferenceKind::Added })
    });
    added.collect()
}
