//! Keeping packages from `gc` while a command or a program uses them.

use std::io::{self, ErrorKind, Write};
use std::os::fd::IntoRawFd;

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::{Digest, Folder, Lock, Result, Store};

/// Scripts use the low descriptors as they like. This one is under a Mac's limit of 256.
const HIGH_DESCRIPTOR: i32 = 150;

/// Keeps keys, and all that they refer to, from `gc`.
pub struct Hold {
    /// `None` in a home that cannot be written.
    root: Option<Lock>,
    /// Keeps all downloads, but only until `exec`.
    _downloads: Option<Lock>,
}

impl Hold {
    /// Lets the hold pass through `exec`, so that it lasts as long as the program run.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        let Some(Lock(file)) = &self.root else { return Ok(()) };
        let copy = fcntl_dupfd_cloexec(file, HIGH_DESCRIPTOR)
            .or_else(|_| fcntl_dupfd_cloexec(file, 10))?;
        fcntl_setfd(&copy, FdFlags::empty())?;
        // It stays open for the program.
        let _ = copy.into_raw_fd();
        Ok(())
    }
}

impl Store {
    /// Take this before looking the keys up. It also counts as their last use.
    pub fn hold(&self, keys: &[Digest]) -> Result<Hold> {
        let listing: String = keys.iter().map(|key| format!("{key}\n")).collect();
        let take = || -> io::Result<Hold> {
            let _no_gc = self.pause_gc()?;
            let mut root = Lock::shared(&self.file(Folder::Roots, Digest::of(&listing)))?;
            // Every holder writes the same bytes; the write renews the time.
            match root.0.write_all(listing.as_bytes()) {
                Err(_) if root.0.metadata()?.len() == listing.len() as u64 => {}
                outcome => outcome?,
            }
            let downloads = Lock::shared(&self.lock_path("downloads")).ok();
            Ok(Hold { root: Some(root), _downloads: downloads })
        };
        match take() {
            // What is in a read-only or full home can still be used.
            Err(error) if cannot_write(&error) => Ok(Hold { root: None, _downloads: None }),
            outcome => Ok(outcome?),
        }
    }
}

fn cannot_write(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | StorageFull | QuotaExceeded)
}
