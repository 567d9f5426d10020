//! File operations that behave the same under any umask and after any crash.

use std::collections::BTreeSet;
use std::fs::{FileTimes, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use fs_err::os::unix::fs::OpenOptionsExt;
use rustix::io::Errno;

use crate::FIXED_TIME;

const DRAFT_START: &str = ".mlstore-draft-";

pub(crate) fn naming(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        io::Error::new(error.kind(), format!("cannot {action} `{}`: {error}", path.display()))
    }
}

/// Creates a folder and its parents, writable by their owner alone.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    builder.recursive(true).mode(0o755).create(path).map_err(naming("create", path))
}

/// Options that read and write, and create a missing file writable by its owner alone.
pub fn writable() -> fs_err::OpenOptions {
    let mut options = fs_err::OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o644);
    options
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The sorted entries of a folder; none if it is missing.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = optional(fs_err::read_dir(folder))?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The last part of `path`, or nothing if that is not UTF-8.
pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A flushed file beside `path` that holds `bytes`, ready to be renamed.
///
/// It is locked while it is open. So a draft whose process died can be told from a live one, and
/// the next process that makes a draft in that folder deletes it.
pub fn draft(path: &Path, bytes: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    static CLEARED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    create_folder(folder)?;
    if CLEARED.lock().is_ok_and(|mut cleared| cleared.insert(folder.into())) {
        clear_drafts(folder);
    }
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_START).permissions(Permissions::from_mode(mode));
    let mut file = loop {
        let file = builder.tempfile_in(folder)?;
        // Where files cannot be locked, no draft is ever taken for dead.
        let _ = file.as_file().lock();
        // Before it was locked, another process may have taken it for dead.
        if file.path().exists() {
            break file;
        }
    };
    file.write_all(bytes)?;
    flush(file.as_file()).map_err(naming("flush", path))?;
    Ok(file)
}

/// Waits until the file is on the disk.
pub fn flush(file: &std::fs::File) -> io::Result<()> {
    or_plain_fsync(file.sync_all(), file)
}

/// On macOS `sync_all` also empties the drive's own cache, which a network volume refuses to do.
fn or_plain_fsync(outcome: io::Result<()>, file: &std::fs::File) -> io::Result<()> {
    match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) => Ok(rustix::fs::fsync(file)?),
        _ => outcome,
    }
}

pub(crate) fn is_draft(path: &Path) -> bool {
    name(path).starts_with(DRAFT_START)
}

/// Deletes the drafts in `folder` that no process is writing. What cannot go now waits for next
/// time.
pub fn clear_drafts(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let plain = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    for path in plain.map(|entry| entry.path()).filter(|path| is_draft(path)) {
        if let Ok(file) = std::fs::File::open(&path)
            && file.try_lock().is_ok()
        {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Replaces `path`: a reader, or a crash, sees the old content or the new.
pub fn write_atomically(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let file = draft(path, bytes.as_ref(), 0o644)?;
    file.persist(path).map(drop).map_err(|failure| naming("write", path)(failure.error))
}

/// For a file whose readers can tell whether it is whole. Two writers of the same bytes do no harm.
pub fn write_unflushed(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_folder(path.parent().unwrap_or(path))?;
    let mut file = writable().open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::set_permissions(path, Permissions::from_mode(mode))
}

/// Gives an open file or folder its mode and the fixed time.
pub(crate) fn seal(file: &fs_err::File, mode: u32) -> io::Result<()> {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(FIXED_TIME);
    // Files are written anew, so they are marked only if the application that started us asks for
    // it.
    #[cfg(target_os = "macos")]
    let _ = rustix::fs::fremovexattr(file, "com.apple.quarantine");
    file.set_permissions(Permissions::from_mode(mode))?;
    let times = FileTimes::new().set_accessed(time).set_modified(time);
    file.file().set_times(times).map_err(naming("set the time of", file.path()))
}

/// Lets the owner read all under `path` and change its folders, following no link.
pub fn make_accessible(path: &Path) -> io::Result<()> {
    let metadata = fs_err::symlink_metadata(path)?;
    let mode = metadata.permissions().mode();
    let wanted = if metadata.is_dir() { 0o700 } else { 0o400 };
    if !metadata.is_symlink() && mode & wanted != wanted {
        set_mode(path, mode | wanted)?;
    }
    if metadata.is_dir() {
        list(path)?.iter().try_for_each(|child| make_accessible(child))?;
    }
    Ok(())
}

/// Deletes a file or a folder, read-only or not, following no link. A missing one is fine.
pub fn remove(path: &Path) -> io::Result<()> {
    let Some(metadata) = optional(fs_err::symlink_metadata(path))? else { return Ok(()) };
    if !metadata.is_dir() {
        return optional(fs_err::remove_file(path)).map(drop);
    }
    if fs_err::remove_dir_all(path).is_err() && path.exists() {
        open_folders(path)?;
        fs_err::remove_dir_all(path)?;
    }
    Ok(())
}

/// Unlike `make_accessible`, it looks at no file, and so changes none that has other links.
fn open_folders(path: &Path) -> io::Result<()> {
    let mode = fs_err::symlink_metadata(path)?.permissions().mode();
    if mode & 0o700 != 0o700 {
        set_mode(path, mode | 0o700)?;
    }
    for entry in fs_err::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
        if entry.file_type()?.is_dir() {
            open_folders(&entry.path())?;
        }
    }
    Ok(())
}

#[test]
fn a_flush_that_the_volume_does_not_know_falls_back_and_one_that_failed_does_not() {
    let file = tempfile::tempfile().unwrap();
    assert!(or_plain_fsync(Err(Errno::NOTSUP.into()), &file).is_ok());
    assert!(or_plain_fsync(Err(Errno::IO.into()), &file).is_err());
}
