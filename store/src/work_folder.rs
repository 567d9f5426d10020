//! The folder that a script works in. It belongs to a folder of the home, as its entry `top`.
//!
//! Tools look for their settings in every folder above the current one. A sandbox that cannot
//! hide `~/pyproject.toml` can only refuse to open it, and the tool then stops. So under such a
//! sandbox `top` is a link to a folder with nothing of the user's above it.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

use crate::files;

const NAME: &str = "top";
/// The file beside a detached folder that has its holder's name.
const OWNER: &str = "holder";
const SYSTEM_FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];
const DETACHED_START: &str = "mlstore-work-";
/// Another disk than the home's must have this much room, since few builds say what they need.
const LEAST_BYTES: u64 = 5_000_000_000;

/// Where the work folder of `holder` really lies.
pub fn of(holder: &Path) -> PathBuf {
    detached(holder).unwrap_or_else(|| holder.join(NAME))
}

/// Makes it inside `holder`.
pub fn create(holder: &Path) -> io::Result<PathBuf> {
    files::create_folder(&holder.join(NAME))?;
    Ok(of(holder))
}

/// Makes it in a temporary folder of the system's, if one has room for `bytes` and lets programs
/// run. It is named after `name` if that is free, because compilers' results depend on their paths.
pub fn create_detached(holder: &Path, name: Option<&str>, bytes: u64) -> io::Result<PathBuf> {
    let device = fs_err::metadata(holder)?.dev();
    let create_in = |parent: &str| {
        let parent = std::fs::canonicalize(parent).ok()?;
        let disk = rustix::fs::statvfs(&parent).ok()?;
        let has_room = parent.metadata().ok()?.dev() == device
            || disk.f_bavail.saturating_mul(disk.f_frsize) >= bytes.max(LEAST_BYTES);
        if !has_room || disk.f_flag.intersects(NO_PROGRAMS) {
            return None;
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(DETACHED_START).permissions(PermissionsExt::from_mode(0o700));
        let named = |name| builder.clone().suffix(name).rand_bytes(0).tempdir_in(&parent).ok();
        name.and_then(named).or_else(|| builder.tempdir_in(&parent).ok())
    };
    let Some(private) = SYSTEM_FOLDERS.into_iter().find_map(create_in) else {
        return create(holder);
    };
    // One level down, because a script may open its own folder to everyone.
    let folder = create(private.path())?;
    fs_err::write(private.path().join(OWNER), files::name(holder))?;
    fs_err::os::unix::fs::symlink(&folder, holder.join(NAME))?;
    let _ = private.keep();
    Ok(folder)
}

/// Deletes `holder` with its work folder, if it has one.
pub fn remove_holder(holder: &Path) -> io::Result<()> {
    if let Some(private) = detached(holder).as_deref().and_then(Path::parent) {
        files::remove(private)?;
    }
    files::remove(holder)
}

/// The system clears its temporary folders, and anyone may then take the name.
fn detached(holder: &Path) -> Option<PathBuf> {
    let folder = std::fs::read_link(holder.join(NAME)).ok()?;
    let private = folder.parent().filter(|path| files::name(path).starts_with(DETACHED_START))?;
    let found = private.symlink_metadata().ok()?;
    let owner = std::fs::read_to_string(private.join(OWNER)).ok();
    let is_ours = owner.is_none_or(|name| name == files::name(holder));
    (is_ours && found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
        .then_some(folder)
}

/// Whether the work folder is still there.
pub fn exists(holder: &Path) -> bool {
    of(holder).symlink_metadata().is_ok_and(|found| found.is_dir())
}

#[cfg(target_os = "linux")]
const NO_PROGRAMS: StatVfsMountFlags = StatVfsMountFlags::NOEXEC;
/// `statvfs` does not tell on macOS, whose temporary folders always let programs run.
#[cfg(not(target_os = "linux"))]
const NO_PROGRAMS: StatVfsMountFlags = StatVfsMountFlags::empty();

#[test]
fn a_detached_folder_goes_with_its_holder_and_no_other_link_is_followed() {
    let top = tempfile::tempdir().unwrap();
    let [holder, other] = ["holder", "other"].map(|name| top.path().join(name));
    files::create_folder(&holder).unwrap();
    let folder = create_detached(&holder, None, 0).unwrap();
    assert!(!folder.starts_with(top.path()) && exists(&holder) && of(&holder) == folder);
    remove_holder(&holder).unwrap();
    assert!(!folder.parent().unwrap().exists() && !holder.exists());

    files::create_folder(&holder).unwrap();
    std::os::unix::fs::symlink(create(&other).unwrap(), holder.join(NAME)).unwrap();
    assert!(!exists(&holder));
    remove_holder(&holder).unwrap();
    assert!(exists(&other));
}
