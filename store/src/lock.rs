//! File locks. The kernel drops them when their process dies, so a crash strands nobody.
//!
//! # The order of the locks
//!
//! This is the one list of the file locks in mlstore. Paths are relative to the home. A process
//! that needs several of the following takes them in this order, so none can deadlock:
//!
//! 1. The project's edit lock, on the project's folder, while its files are read and rewritten
//!    (`ProjectEdit` in mlstore). Solving may install tools, so all the others can follow it.
//! 2. The key lock, `locks/KEY`, while that package is made, repaired or deleted
//!    ([`Store::lock_key`]). The package's dependencies are finished before it is taken.
//! 3. The work folder's lock, `locks/work-PREFIX`, while a build uses the folder.
//! 4. The locks of the views that the build sees: `locks/make-PREFIX` while a view is made, and
//!    then `locks/KIND-PREFIX`, exclusive to write the view and shared to use it.
//! 5. A download's lock, `.locks/SHA256` among the downloads, while that one file is fetched.
//!
//! Two locks come last wherever they are taken: `locks/trust`, while the list of trusted keys is
//! edited, and then the lock on a draft of a file, while it is written ([`files`]).
//!
//! # The locks that keep `gc` away
//!
//! Every process but `gc` takes these shared, so they may be taken at any point of that order:
//!
//! - `locks/gc`, for a moment, to start a hold or to register a project ([`Store::pause_gc`]);
//! - a file in `roots/`, and `locks/downloads`, for as long as a hold lasts ([`Store::hold`]);
//! - `locks/blobs`, while new files are staged ([`Store::stage`]);
//! - each scratch folder while it is used, and `locks/scratch` for a moment while one is made.
//!
//! `gc` first waits until it has `locks/gc` exclusively ([`Store::start_gc`]). After that it only
//! tries the other locks, and leaves alone whatever a busy one guards. The exception is
//! `locks/scratch`, which any sweep waits to have exclusively. Its holders wait for nothing.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, retry_on_intr};

use crate::{Digest, Folder, Result, Store, files, processes};

/// A shorter wait is not worth a message.
const PATIENCE: Duration = Duration::from_millis(500);

static ON_WAIT: OnceLock<fn(Wait)> = OnceLock::new();

/// A lock that another process is slow to give up.
pub struct Wait<'a> {
    pub path: &'a Path,
    /// The holder's process id and command, where the system tells them.
    pub holder: Option<(u32, String)>,
}

/// Has every lock of this process call `tell` when it has to wait. Only the first call counts.
pub fn on_wait(tell: fn(Wait)) {
    let _ = ON_WAIT.set(tell);
}

pub struct Lock(pub(crate) fs_err::File);

impl Lock {
    /// Calls `waiting` before it blocks.
    pub fn exclusive(path: &Path, waiting: impl FnOnce()) -> io::Result<Self> {
        Self::wait_for(path, FlockOperation::NonBlockingLockExclusive, waiting)
    }

    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::wait_for(path, FlockOperation::NonBlockingLockShared, || ())
    }

    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        let lock = Self::open(path)?;
        Ok(lock.attempt(FlockOperation::NonBlockingLockExclusive)?.then_some(lock))
    }

    fn wait_for(path: &Path, attempt: FlockOperation, waiting: impl FnOnce()) -> io::Result<Self> {
        let lock = Self::open(path)?;
        if lock.attempt(attempt)? {
            return Ok(lock);
        }
        waiting();
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
            if lock.attempt(attempt)? {
                return Ok(lock);
            }
        }
        let holder = processes::lock_holder(&lock.0.metadata()?);
        let is_own_thread = holder.as_ref().is_some_and(|(id, _)| *id == std::process::id());
        if let Some(tell) = ON_WAIT.get().filter(|_| !is_own_thread) {
            tell(Wait { path, holder });
        }
        lock.attempt(match attempt {
            FlockOperation::NonBlockingLockShared => FlockOperation::LockShared,
            _ => FlockOperation::LockExclusive,
        })?;
        Ok(lock)
    }

    /// Returns false if another holder has the lock.
    fn attempt(&self, operation: FlockOperation) -> io::Result<bool> {
        match retry_on_intr(|| flock(&self.0, operation)) {
            Err(Errno::WOULDBLOCK) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    fn open(path: &Path) -> io::Result<Self> {
        let file = files::writable().open(path).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                files::create_folder(path.parent().unwrap_or(path))?;
                files::writable().open(path)
            }
            // A folder, or a lock in a read-only home, can still be locked.
            _ => fs_err::File::open(path).map_err(|_| error),
        });
        file.map(Self)
    }
}

impl Store {
    pub fn lock_path(&self, name: impl std::fmt::Display) -> PathBuf {
        self.file(Folder::Locks, name)
    }

    /// Whoever makes or deletes a key's prefix holds this.
    pub fn lock_key(&self, key: &Digest, waiting: impl FnOnce()) -> Result<Lock> {
        Ok(Lock::exclusive(&self.lock_path(key), waiting)?)
    }

    /// Waits for a `gc` that is running, and keeps the next from starting.
    pub fn pause_gc(&self) -> io::Result<Lock> {
        Lock::shared(&self.lock_path("gc"))
    }

    /// Whether a process is making a package at this moment.
    pub fn is_in_use(&self) -> Result<bool> {
        Ok(Lock::try_exclusive(&self.lock_path("blobs"))?.is_none())
    }
}
