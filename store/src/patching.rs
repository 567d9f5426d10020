//! Turning large staged blobs into patches over the laid-out files, so that each is kept once.

use std::os::unix::fs::FileExt;
use std::path::Path;

use rayon::prelude::*;

use crate::layout::{Sharing, share};
use crate::patches::Patches;
use crate::relocate::{PLACEHOLDER, pad};
use crate::stored::{BASE, LARGE_BYTES, PATCHES, Stored};
use crate::{Blob, Folder, Result, Staging, Tree, files, locked};

impl Staging<'_> {
    /// Writes the store's path into the large binaries of `tree` where they lie. Laying them out
    /// then takes only a link.
    pub(crate) fn relocate_in_place(&self, tree: &Tree) -> Result<()> {
        let mut unpatched = std::mem::take(&mut *locked(&self.offsets));
        let path = pad(self.store().path(), PLACEHOLDER.len());
        for (_, blob) in tree.files() {
            let Some(offsets) = unpatched.remove(blob).filter(|_| self.is_staged(blob)) else {
                continue;
            };
            let Some(patches) = Patches::of_placeholders(&offsets) else { continue };
            let staged = self.staged_path(blob);
            files::set_mode(&staged, 0o644)?;
            let file = files::writable().open(&staged)?;
            offsets
                .iter()
                .try_for_each(|offset| file.file().write_all_at(path.as_bytes(), *offset))?;
            files::seal(&file, blob.mode())?;
            files::create_folder(&self.patched_path(blob))?;
            fs_err::rename(staged, self.patched_path(blob).join(BASE))?;
            self.keep_as_patches(blob, &patches)?;
        }
        Ok(())
    }

    /// A retained blob is mostly the file of the same name at `root`, before it was edited. That
    /// may have been moved to another folder.
    pub(crate) fn shrink_retained(&self, tree: &Tree, root: &Path) -> Result<()> {
        let mut large = locked(&self.retained).clone();
        large.retain(|(_, blob)| blob.size > LARGE_BYTES && self.is_staged(blob));
        large.retain(|(_, blob)| tree.files().all(|(_, used)| used != blob));
        large.sort_by_key(|(_, blob)| blob.file_name());
        large.dedup_by_key(|(_, blob)| *blob);
        large.par_iter().try_for_each(|(path, blob)| {
            let namesakes = tree.files().filter(|(other, _)| other.file_name() == path.file_name());
            let Some((path, edited)) = namesakes.min_by_key(|(_, it)| it.size.abs_diff(blob.size))
            else {
                return Ok(());
            };
            let base = fs_err::File::open(root.join(path))?;
            if base.metadata()?.len() < blob.size {
                return Ok(());
            }
            let staged = self.staged_path(blob);
            let Some(patches) = Patches::between(base, fs_err::File::open(&staged)?, blob.size)?
            else {
                return Ok(());
            };
            let folder = self.patched_path(blob);
            files::create_folder(&folder)?;
            if share(&root.join(path), &folder.join(BASE), Sharing::Linked, edited.mode()) {
                fs_err::remove_file(staged)?;
                self.keep_as_patches(blob, &patches)?;
            }
            Ok(())
        })
    }

    fn keep_as_patches(&self, blob: &Blob, patches: &Patches) -> Result<()> {
        files::write_unflushed(&self.patched_path(blob).join(PATCHES), &patches.encode())?;
        locked(&self.staged).remove(&blob.file_name());
        locked(&self.patched).insert(*blob);
        Ok(())
    }

    pub(crate) fn move_patched_in(&self) -> Result<()> {
        let store = self.store();
        for blob in std::mem::take(&mut *locked(&self.patched)) {
            let place = store.patched_path(&blob);
            let is_there = || Stored::Patched(place.clone()).sealed_inode(&blob).is_some();
            // The renaming fails where there is a folder, which another mlstore may just have made.
            let put = || {
                fs_err::rename(self.patched_path(&blob), &place)
                    .or_else(|error| if is_there() { Ok(()) } else { Err(error) })
            };
            files::create_folder(&store.folder(Folder::Patched))?;
            if put().is_err() {
                files::remove(&place)?;
                put()?;
            }
            // A damaged whole file would hide it.
            if !store.has_blob(&blob) {
                files::remove(&store.blob_path(&blob))?;
            }
        }
        Ok(())
    }
}
