//! File locks. The kernel drops them when their process dies, so a crash strands nobody.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, FdFlags, retry_on_intr};

use crate::{Digest, Result, Store, files};

pub struct Lock(fs_err::File);

impl Lock {
    /// Calls `waiting` before it blocks.
    pub fn exclusive(path: &Path, waiting: impl FnOnce()) -> io::Result<Self> {
        if let Some(lock) = Self::try_exclusive(path)? {
            return Ok(lock);
        }
        waiting();
        Self::take(path, FlockOperation::LockExclusive)
    }

    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::take(path, FlockOperation::LockShared)
    }

    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        match Self::take(path, FlockOperation::NonBlockingLockExclusive) {
            Err(error) if error.kind() == Errno::WOULDBLOCK.kind() => Ok(None),
            other => other.map(Some),
        }
    }

    fn take(path: &Path, operation: FlockOperation) -> io::Result<Self> {
        let file = files::writable().open(path).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                files::create_folder(path.parent().unwrap_or(path))?;
                files::writable().open(path)
            }
            // A folder, or a lock in a read-only home, can still be locked.
            _ => fs_err::File::open(path).map_err(|_| error),
        })?;
        retry_on_intr(|| flock(&file, operation))?;
        Ok(Self(file))
    }
}

/// Keeps keys, and all that they refer to, from `gc`.
pub struct Hold(Option<Lock>);

impl Hold {
    /// Lets the hold pass through `exec`, so that it lasts as long as the program run.
    pub fn bequeath(&self) -> io::Result<()> {
        let inherit = |lock: &Lock| rustix::io::fcntl_setfd(&lock.0, FdFlags::empty());
        Ok(self.0.as_ref().map_or(Ok(()), inherit)?)
    }
}

/// A folder on the store's file system, deleted when dropped or after its process died.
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
        let _ = files::remove(&self.path);
    }
}

impl Store {
    pub fn lock_path(&self, name: impl std::fmt::Display) -> PathBuf {
        self.home().join(format!("locks/{name}"))
    }

    /// Whoever makes or deletes a key's prefix holds this.
    pub fn lock_key(&self, key: &Digest, waiting: impl FnOnce()) -> Result<Lock> {
        Ok(Lock::exclusive(&self.lock_path(key), waiting)?)
    }

    /// Take this before looking the keys up. It also counts as their last use.
    pub fn hold(&self, keys: &[Digest]) -> Result<Hold> {
        let listing: String = keys.iter().map(|key| format!("{key}\n")).collect();
        let path = self.home().join(format!("roots/{}", Digest::of(&listing)));
        let held = Lock::shared(&self.lock_path("gc")).and_then(|_no_gc| {
            let mut lock = Lock::shared(&path)?;
            // Every holder writes the same bytes; the write renews the time.
            match lock.0.write_all(listing.as_bytes()) {
                Err(_) if lock.0.metadata()?.len() == listing.len() as u64 => Ok(lock),
                outcome => outcome.map(|()| lock),
            }
        });
        match held {
            Ok(lock) => Ok(Hold(Some(lock))),
            // A home that cannot be written can still be used.
            Err(error) if is_read_only(&error) => Ok(Hold(None)),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a process is making a package at this moment.
    pub fn is_in_use(&self) -> Result<bool> {
        Ok(Lock::try_exclusive(&self.lock_path("blobs"))?.is_none())
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let parent = self.home().join("tmp");
        files::create_folder(&parent)?;
        let _no_sweep = Lock::shared(&parent)?;
        let path = tempfile::Builder::new().prefix("s").tempdir_in(&parent)?.keep();
        files::set_mode(&path, 0o700)?;
        Ok(Scratch { _lock: Lock::shared(&path)?, path })
    }

    /// Deletes the scratch folders of processes that died.
    pub fn sweep_scratch(&self) -> Result<()> {
        let parent = self.home().join("tmp");
        files::create_folder(&parent)?;
        let no_new_scratch = Lock::exclusive(&parent, || ())?;
        let abandoned: Vec<_> = (files::list(&parent)?.into_iter())
            .filter_map(|path| Some(Scratch { _lock: Lock::try_exclusive(&path).ok()??, path }))
            .collect();
        drop(no_new_scratch);
        drop(abandoned);
        Ok(())
    }
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}
