//! Mending a damaged package from what is still whole, or deleting it.

use std::path::{Path, PathBuf};

use crate::{Damage, Digest, Result, Store, files};

impl Store {
    /// Lays the package out again. False if the store lacks what that takes: the package
    /// must then be made again. Damaged blobs are deleted, so that no later package shares them.
    pub fn repair(&self, damage: &Damage) -> Result<bool> {
        let _lock = self.lock_key(&damage.key, || ())?;
        let Some(record) = &damage.record else { return Ok(false) };
        self.remove_views(|name| *name == record.prefix)?;
        let staging = self.stage()?;
        let Ok(tree) = self.tree(&record.tree) else { return Ok(false) };
        let root = self.prefix(&record.prefix);
        let mut complete = true;
        for (path, blob) in tree.files().filter(|(_, blob)| damage.bad_blobs.contains(blob)) {
            // A change of mode or time leaves the bytes whole, as does damage to one of two copies.
            let stored = self.blob_path(blob);
            let is_whole =
                |path: &PathBuf| Digest::of_file(path).is_ok_and(|found| found == blob.digest);
            match [stored.clone(), root.join(path)].into_iter().find(is_whole) {
                Some(copy) => {
                    let copy = fs_err::File::open(copy)?;
                    files::remove(&stored)?;
                    staging.add(copy, blob.executable)?;
                }
                None => {
                    files::remove(&stored)?;
                    complete = false;
                }
            }
        }
        if complete {
            // A prefix that is being rewritten must not count as there.
            self.remove_record(&damage.key)?;
            staging.lay_out(tree, &record.prefix)?.admit(record)?;
        }
        Ok(complete)
    }

    /// Deletes a package, record first. The caller holds the key's lock.
    pub fn remove(&self, key: &Digest) -> Result<()> {
        files::remove(&self.record_path(key))?;
        self.remove_views(|name| name.belongs_to(key))?;
        for path in files::list(Path::new(self.path()))? {
            if files::name(&path).starts_with(&key.short()) {
                files::remove(&path)?;
            }
        }
        Ok(())
    }
}
