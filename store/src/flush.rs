//! Getting data onto the disk: for a whole package at once, and while it is still being written.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// A background flush starts after this many bytes, so that little is left for the final one.
const START_BYTES: u64 = 16 << 20;

/// A file system, opened before the writing starts: Linux reports a failed write only to those who
/// had it open by then, and to the first who asks.
pub(crate) struct Disk(fs_err::File);

impl Disk {
    pub fn holding(path: &Path) -> io::Result<Self> {
        fs_err::File::open(path).map(Self)
    }

    /// Flushes the whole file system, which costs less than flushing each file of a package.
    pub fn flush(&self) -> io::Result<()> {
        flush_volume(&self.0).map_err(crate::files::naming("flush", self.0.path()))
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

/// Counts bytes written under `folder`, and now and then starts a flush that nobody waits for.
pub(crate) fn wrote(folder: &Path, bytes: u64) {
    static WAITING: AtomicU64 = AtomicU64::new(0);
    static RUNNING: AtomicBool = AtomicBool::new(false);
    let is_due = WAITING.fetch_add(bytes, SeqCst) + bytes >= START_BYTES;
    if cfg!(target_os = "linux") && is_due && !RUNNING.swap(true, SeqCst) {
        let folder = folder.to_path_buf();
        let _ = std::thread::Builder::new().spawn(move || {
            while WAITING.load(SeqCst) >= START_BYTES {
                WAITING.store(0, SeqCst);
                // The final flush reports what goes wrong.
                let _ = Disk::holding(&folder).and_then(|disk| disk.flush());
            }
            RUNNING.store(false, SeqCst);
        });
    }
}

/// Starts a flush now, for the disk to do beside other work.
pub(crate) fn start(folder: &Path) {
    wrote(folder, START_BYTES);
}
