//! Making things in a folder that several users share, whatever their umasks are.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mlstore_store::files;

/// Gives `path` the group of `folder`, and those of its permissions that are in `mask`.
pub fn inherit(path: &Path, folder: &Path, mask: u32) -> io::Result<()> {
    let folder = fs_err::metadata(folder)?;
    // This fails for a user outside the group, who then relies on the permissions of others.
    let _ = std::os::unix::fs::chown(path, None, Some(folder.gid()));
    files::set_mode(path, folder.mode() & mask)
}

/// Makes a folder that is open to the same users as its parent, unless it exists.
pub fn create_subfolder(path: &Path) -> io::Result<()> {
    match fs_err::create_dir(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome.and_then(|()| inherit(path, &path.join(".."), 0o2777)),
    }
}

/// Makes an empty file that all who may write in its folder can lock, unless it exists.
pub fn create_lock_file(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    // It gets its name last, so that nobody finds it with the mode that the umask gave it.
    let folder = path.with_file_name("");
    let draft = tempfile::NamedTempFile::new_in(&folder)?;
    inherit(draft.path(), &folder, 0o666)?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

pub fn is_another_users(path: &Path) -> bool {
    std::fs::symlink_metadata(path).is_ok_and(|found| found.uid() != user())
}

/// `path`, or a name of this user's beside it if another user has taken that one.
pub fn own_name(path: PathBuf) -> PathBuf {
    if is_another_users(&path) { path.with_added_extension(user().to_string()) } else { path }
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}
