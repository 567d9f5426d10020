use std::path::PathBuf;

use crate::Digest;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("`{0}` is not a SHA-256: that is 64 hexadecimal digits")]
    BadDigest(String),
    #[error("the path `{}` {reason}", path.escape_debug())]
    BadPath { path: String, reason: &'static str },
    #[error("`{path}` lies under `{parent}`, which is a file or a link, not a folder")]
    NotUnderFolder { path: String, parent: String },
    #[error("`{0}` is both a folder and a file")]
    FolderAndFile(String),
    #[error("`{0}` is a device, socket or pipe; a package holds files, folders and links only")]
    SpecialFile(PathBuf),
    #[error("`{0}` differs only in case from another name, and this disk cannot hold both")]
    CaseCollision(String),
    #[error("the store cannot be at `{path}`: {reason}")]
    BadHome { path: PathBuf, reason: String },
    #[error("`{home}` cannot be mlstore's home: it has other files, such as `{file}`")]
    UsedFolder { home: PathBuf, file: PathBuf },
    #[error("the store at `{now}` was made at `{was}`, and its files still name that place")]
    Moved { was: String, now: String },
    #[error("{what} has format version {found}; this mlstore reads version {known}")]
    NewerFormat { what: String, found: u32, known: u32 },
    #[error("{what} is damaged: {reason}")]
    Damaged { what: String, reason: String },
    #[error("it was made with another tree of `{spec}` than this store has")]
    StaleReference { spec: String },
    #[error("it needs `{spec}`, which is not in the store")]
    MissingReference { spec: String },
    #[error("the blob {0} is missing from the store, or was changed")]
    MissingBlob(Digest),
}

impl Error {
    /// What the user can do about it.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::BadHome { .. } => Some("set `MLSTORE_HOME` to a short, plain path"),
            Self::UsedFolder { .. } => Some("set `MLSTORE_HOME` to an empty or a new folder"),
            Self::CaseCollision(_) => Some(
                "drop one with `layout.remove`, or put `MLSTORE_HOME` on a case-sensitive volume",
            ),
            Self::Moved { .. } | Self::Damaged { .. } | Self::MissingBlob(_) => {
                Some("run `mlstore verify --repair`")
            }
            Self::NewerFormat { .. } => Some("upgrade mlstore"),
            _ => None,
        }
    }

    pub(crate) fn damaged(what: impl ToString, reason: impl ToString) -> Self {
        Self::Damaged { what: what.to_string(), reason: reason.to_string() }
    }
}

impl From<walkdir::Error> for Error {
    fn from(error: walkdir::Error) -> Self {
        Self::Io(error.into())
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}
