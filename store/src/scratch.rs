//! Temporary folders on the store's file system.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::folders::SCRATCH_START;
use crate::{Folder, Lock, Result, Store, files, work_folder};

/// A folder that is deleted when it is dropped, or after its process died.
pub struct Scratch {
    path: PathBuf,
    _locks: [Lock; 2],
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot go now is cleared by the next sweep.
        if work_folder::remove_holder(&self.path).is_ok() {
            let _ = files::remove(&lock_file(&self.path));
        }
    }
}

/// It is locked as well as the folder, because NFS shows a folder's lock to no other machine.
fn lock_file(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

impl Store {
    pub fn scratch(&self) -> Result<Scratch> {
        let parent = self.folder(Folder::Scratch);
        files::create_folder(&parent)?;
        let _no_sweep = Lock::shared(&self.lock_path("scratch"))?;
        let path = tempfile::Builder::new().prefix(SCRATCH_START).tempdir_in(&parent)?.keep();
        files::set_mode(&path, 0o700)?;
        Ok(Scratch { _locks: [Lock::shared(&path)?, Lock::shared(&lock_file(&path))?], path })
    }

    /// Deletes the scratch folders of processes that died.
    pub fn sweep_scratch(&self) -> Result<()> {
        files::create_folder(&self.folder(Folder::Scratch))?;
        let no_new_scratch = Lock::exclusive(&self.lock_path("scratch"), || ())?;
        let entries = self.entries(Folder::Scratch)?;
        let paths = BTreeSet::from_iter(entries.iter().map(|path| path.with_extension("")));
        let claim = |path: PathBuf| {
            let file = Lock::try_exclusive(&lock_file(&path)).ok()??;
            // `Lock::try_exclusive` would make a file where the folder has gone.
            let Ok(folder) = fs_err::File::open(&path) else {
                let _ = files::remove(&lock_file(&path));
                return None;
            };
            folder.file().try_lock().ok()?;
            Some(Scratch { path, _locks: [Lock(folder), file] })
        };
        let abandoned: Vec<_> = paths.into_iter().filter_map(claim).collect();
        drop(no_new_scratch);
        drop(abandoned);
        Ok(())
    }
}
