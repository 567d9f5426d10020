//! Finding and reading the settings files of conda, pip and uv.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::settings;
use crate::text::Text;

/// `None` if there is no such file. One that cannot be read is an error, because going on without
/// it would ask a public host for a team's private packages.
pub fn read(path: &Path) -> Result<Option<Text>> {
    match Text::read(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) => match error.io_kind() {
            Some(ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            // A folder on the way is closed, as another user's home is.
            Some(ErrorKind::PermissionDenied) if !path.exists() => Ok(None),
            _ => Err(error),
        },
    }
}

/// Where settings for all users are kept, by the XDG convention.
pub fn system_folders() -> impl Iterator<Item = PathBuf> {
    let list = settings::variable("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".into());
    std::env::split_paths(&list).collect::<Vec<_>>().into_iter()
}
