//! Getting data onto the disk: for a whole package at once, and while it is still being written.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// After this much the disk is set to work, so that little is left for the flush that counts.
const START_BYTES: u64 = 16 << 20;

/// Flushes the file system that holds `path`: once for a package costs less than once a file.
pub(crate) fn flush_disk(path: &Path) -> io::Result<()> {
    let folder = fs_err::File::open(path)?;
    #[cfg(target_os = "linux")]
    return rustix::fs::syncfs(&folder)
        .map_err(|errno| crate::files::naming("flush", path)(errno.into()));
    #[cfg(not(target_os = "linux"))]
    {
        rustix::fs::sync();
        // On macOS this also empties the drive's own cache.
        folder.sync_all()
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
                // The flush that counts reports what goes wrong.
                let _ = flush_disk(&folder);
            }
            RUNNING.store(false, SeqCst);
        });
    }
}

/// Starts a flush now, for the disk to do beside other work.
pub(crate) fn start(folder: &Path) {
    wrote(folder, START_BYTES);
}
