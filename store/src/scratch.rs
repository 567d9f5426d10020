//! Temporary folders on the store's file system.

use std::path::{Path, PathBuf};

use crate::folders::SCRATCH_START;
use crate::{Folder, Lock, Result, Store, files, work_folder};

/// A folder that is deleted when it is dropped, or after its process died.
pub struct Scratch {
    path: PathBuf,
    _lock: Lock,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot go now is cleared by the next sweep.
        let _ = work_folder::remove_holder(&self.path);
    }
}

impl Store {
    pub fn scratch(&self) -> Result<Scratch> {
        let parent = self.folder(Folder::Scratch);
        files::create_folder(&parent)?;
        let _no_sweep = Lock::shared(&parent)?;
        let path = tempfile::Builder::new().prefix(SCRATCH_START).tempdir_in(&parent)?.keep();
        files::set_mode(&path, 0o700)?;
        Ok(Scratch { _lock: Lock::shared(&path)?, path })
    }

    /// Deletes the scratch folders of processes that died.
    pub fn sweep_scratch(&self) -> Result<()> {
        let parent = self.folder(Folder::Scratch);
        files::create_folder(&parent)?;
        let no_new_scratch = Lock::exclusive(&parent, || ())?;
        let claim = |path: PathBuf| {
            // `Lock::try_exclusive` is not used, because it would make a file where the folder has
            // just gone.
            let folder = fs_err::File::open(&path).ok()?;
            folder.file().try_lock().ok()?;
            Some(Scratch { path, _lock: Lock(folder) })
        };
        let abandoned: Vec<_> =
            self.entries(Folder::Scratch)?.into_iter().filter_map(claim).collect();
        drop(no_new_scratch);
        drop(abandoned);
        Ok(())
    }
}
