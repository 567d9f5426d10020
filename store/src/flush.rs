//! Getting data onto the disk: for a whole package at once, and while it is still being written.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::locked;

/// A background flush starts after this many bytes, so that little is left for the final one.
const START_BYTES: u64 = 16 << 20;

/// A file system, opened before the writing starts: Linux reports a failed write only to those who
/// had it open by then, and only once. All threads share one, and so they share its flushes.
pub(crate) struct Disk {
    folder: fs_err::File,
    rounds: Mutex<Rounds>,
    round_ended: Condvar,
    unflushed_bytes: AtomicU64,
    is_flushing_in_background: AtomicBool,
}

#[derive(Default)]
struct Rounds {
    started: u64,
    ended: u64,
    /// Nothing tells whose write was lost, so every later flush fails too.
    failure: Option<(io::ErrorKind, String)>,
}

impl Disk {
    pub fn holding(path: &Path) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            folder: fs_err::File::open(path)?,
            rounds: Mutex::default(),
            round_ended: Condvar::new(),
            unflushed_bytes: 0.into(),
            is_flushing_in_background: false.into(),
        }))
    }

    /// Flushes the whole file system, which costs less than flushing each file of a package. All
    /// who ask while one flush runs are served by the next.
    pub fn flush(&self) -> io::Result<()> {
        let mut rounds = locked(&self.rounds);
        let needed = rounds.started + 1;
        while rounds.ended < needed {
            if rounds.started > rounds.ended {
                rounds = self.round_ended.wait(rounds).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            rounds.started += 1;
            drop(rounds);
            self.unflushed_bytes.store(0, SeqCst);
            let outcome = flush_volume(&self.folder);
            rounds = locked(&self.rounds);
            if let Err(error) = outcome.map_err(crate::files::naming("flush", self.folder.path())) {
                rounds.failure = Some((error.kind(), error.to_string()));
            }
            rounds.ended += 1;
            self.round_ended.notify_all();
        }
        rounds.failure.clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }

    /// Counts bytes that were written, and now and then starts a flush that nobody waits for.
    pub fn wrote(self: &Arc<Self>, bytes: u64) {
        let is_due = self.unflushed_bytes.fetch_add(bytes, SeqCst) + bytes >= START_BYTES;
        if cfg!(target_os = "linux") && is_due && !self.is_flushing_in_background.swap(true, SeqCst)
        {
            let disk = self.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                while disk.unflushed_bytes.load(SeqCst) >= START_BYTES {
                    // The final flush reports what goes wrong.
                    let _ = disk.flush();
                }
                disk.is_flushing_in_background.store(false, SeqCst);
            });
        }
    }

    /// Starts a flush now, for the disk to do beside other work.
    pub fn start_flush(self: &Arc<Self>) {
        self.wrote(START_BYTES);
    }
}

#[cfg(target_os = "linux")]
fn flush_volume(file: &fs_err::File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// On macOS, `sync` only starts the writes. This waits for them, and empties the drive's own cache.
#[cfg(target_os = "macos")]
fn flush_volume(file: &fs_err::File) -> io::Result<()> {
    use std::ffi::c_int;

    const SYNC_VOLUME_FULLSYNC: c_int = 1;
    const SYNC_VOLUME_WAIT: c_int = 2;
    unsafe extern "C" {
        safe fn fsync_volume_np(descriptor: c_int, flags: c_int) -> c_int;
    }
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    match fsync_volume_np(descriptor, SYNC_VOLUME_FULLSYNC | SYNC_VOLUME_WAIT) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
