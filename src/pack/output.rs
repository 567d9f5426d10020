//! A large file that has no name until it is whole, so that Ctrl-C leaves nothing of it behind.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mlstore_store::files;
use rustix::fs::{AtFlags, CWD, linkat};

use crate::error::Result;

/// Replaces the file at `path`, which is absolute, with what `write` gives.
pub fn replace(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    files::create_folder(folder)?;
    let mut file = tempfile::tempfile_in(folder)?;
    write(&file)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    files::flush(&file)?;

    let open_file = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &open_file, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    if let Ok(named) = tempfile::Builder::new().make_in(folder, link) {
        return Ok(named.into_temp_path().persist(path)?);
    }
    // Only Linux can name such a file, and only on a local disk.
    let mut draft = files::draft(path, &[], 0o644)?;
    file.rewind()?;
    io::copy(&mut file, draft.as_file_mut())?;
    files::flush(draft.as_file())?;
    Ok(draft.persist(path).map(drop)?)
}
