//! Mending a damaged package where it lies, or deleting it.
//!
//! Each step replaces one wrong file by the right one in a single rename, and the record stays. So
//! a repair can be killed at any moment, and a running program never misses a file that was whole.

use std::io;
use std::path::{Path, PathBuf};

use crate::compare::{DifferenceKind, WholeBlobs};
use crate::layout::{Layout, Sharing};
use crate::{Blob, Damage, Digest, Entry, Folder, Record, RelPath, Result, Store, Tree, files};

impl Store {
    /// Mends the package from what is still whole in the store. False if that is not enough: the
    /// package must then be made again.
    pub fn repair(&self, damage: &Damage) -> Result<bool> {
        let _hold = self.hold(&[damage.key])?;
        let _lock = self.lock_key(&damage.key, || ())?;
        let record = match self.record(&damage.key) {
            Ok(Some(record)) => record,
            // `gc` has deleted the package since the damage was found.
            Ok(None) => return Ok(true),
            Err(crate::Error::Damaged { .. }) => return Ok(false),
            Err(error) => return Err(error),
        };
        let trees = || Ok((self.tree(record.installed())?, self.unlinked_tree(&record)?));
        let (tree, unlinked) = match trees() {
            Err(crate::Error::Damaged { .. }) => return Ok(false),
            outcome => outcome?,
        };
        let root = self.prefix(&record.prefix);
        let is_complete =
            self.restore_blobs(&tree, &root)? & self.restore_blobs(&unlinked, &root)?;
        if is_complete {
            self.mend_prefix(&self.laid_out(&record, &tree), &root)?;
        }
        Ok(is_complete && self.check_references(&record).is_ok())
    }

    /// Deletes a damaged package that is not worth making again, with those blobs that are wrong.
    pub fn discard_damaged(&self, record: &Record) -> Result<()> {
        let _lock = self.lock_key(&record.key, || ())?;
        if let Ok(tree) = self.tree(&record.tree) {
            self.restore_blobs(&tree, &self.prefix(&record.prefix))?;
        }
        self.remove(&record.key)
    }

    /// False if the bytes of some blob are lost. Its file is then deleted, so that no later package
    /// shares it.
    fn restore_blobs(&self, tree: &Tree, root: &Path) -> Result<bool> {
        let mut whole = WholeBlobs::new();
        self.hash_blobs(tree, &mut whole);
        let mut is_complete = true;
        for (path, blob) in tree.files().filter(|(_, blob)| !whole.contains_key(blob)) {
            let stored = self.stored(blob);
            if stored.file().symlink_metadata().is_ok_and(|found| found.is_file())
                && stored.digest(blob).is_ok_and(|found| found == blob.digest)
            {
                // Only the blob's mode or time was changed.
                files::seal(&fs_err::File::open(stored.file())?, blob.mode())?;
            } else if has_bytes_of(&root.join(path), blob) {
                self.replace_blob(blob, &root.join(path))?;
            } else {
                stored.discard()?;
                is_complete = false;
            }
        }
        Ok(is_complete)
    }

    fn replace_blob(&self, blob: &Blob, copy: &Path) -> Result<()> {
        let scratch = self.scratch()?;
        let mut draft = files::writable().open(scratch.path().join("blob"))?;
        io::copy(&mut fs_err::File::open(copy)?, &mut draft)?;
        files::seal(&draft, blob.mode())?;
        files::flush(draft.file())?;
        let stored = self.blob_path(blob);
        files::create_folder(&stored.with_file_name(""))?;
        Ok(replace(draft.path(), &stored)?)
    }

    /// Makes `root` what laying out `tree` gives. All its blobs must be whole, and in the store.
    pub(crate) fn mend_prefix(&self, tree: &Tree, root: &Path) -> Result<()> {
        let disk = self.disk()?;
        let scratch = self.scratch()?;
        self.with_layout(self.path(), Sharing::Linked, |layout| {
            if root.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                return layout.mend(tree, root, scratch.path());
            }
            // A prefix counts as there once it exists, so it must appear whole.
            let draft = scratch.path().join("prefix");
            layout.write_tree(tree, &draft)?;
            files::set_mode(&draft, 0o755)?;
            disk.flush()?;
            files::create_folder(Path::new(self.path()))?;
            replace(&draft, root)?;
            Ok(seal_folder(root)?)
        })?;
        Ok(disk.flush()?)
    }

    /// Deletes a package, record first. The caller holds the key's lock.
    pub fn remove(&self, key: &Digest) -> Result<()> {
        self.remove_record(key)?;
        self.remove_views(|name| name.belongs_to(key))?;
        for path in self.entries(Folder::Prefixes)? {
            if files::name(&path).starts_with(&key.short()) {
                files::remove(&path)?;
            }
        }
        Ok(())
    }
}

impl Layout<'_> {
    fn mend(&self, tree: &Tree, root: &Path, scratch: &Path) -> Result<()> {
        // Folders are repaired first, from the top, so that nothing is read or written through a
        // stray link.
        let folders = tree.iter().filter(|(_, entry)| **entry == Entry::Folder);
        let folders: Vec<PathBuf> =
            [root.into()].into_iter().chain(folders.map(|(path, _)| root.join(path))).collect();
        for folder in &folders {
            if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                files::remove(folder)?;
                fs_err::create_dir(folder)?;
            }
            files::set_mode(folder, 0o755)?;
        }
        let draft: RelPath = "draft".parse()?;
        for difference in self.differences(tree, root, &mut WholeBlobs::new()) {
            let place = root.join(&difference.path);
            match (difference.kind, difference.path.to_str().and_then(|path| tree.get(path))) {
                (DifferenceKind::DamagedBlob, Some(Entry::File(blob))) => {
                    return Err(crate::Error::MissingBlob(blob.digest));
                }
                (_, Some(Entry::Folder)) => {}
                (_, Some(entry)) => {
                    self.write_entry(scratch, &draft, entry)?;
                    replace(&scratch.join(&draft), &place)?;
                    // A rename between two names of one file leaves both.
                    files::remove(&scratch.join(&draft))?;
                }
                (_, None) => files::remove(&place)?,
            }
        }
        Ok(folders.iter().try_for_each(|folder| seal_folder(folder))?)
    }
}

fn has_bytes_of(path: &Path, blob: &Blob) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
        && Digest::of_file(path).is_ok_and(|found| found == blob.digest)
}

fn seal_folder(path: &Path) -> io::Result<()> {
    files::seal(&fs_err::File::open(path)?, 0o555)
}

/// Renames `new` to `place`. Only if one is a folder is the place empty for a moment.
fn replace(new: &Path, place: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if is_folder(new) || is_folder(place) {
        files::remove(place)?;
    }
    fs_err::rename(new, place)
}
