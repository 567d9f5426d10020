//! Names that are checked once, so that joining them to a folder never leaves it.

use std::borrow::Borrow;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, Result};

const MAX_PART_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;
const MAX_DEPTH: usize = 128;

/// A relative path with no empty, `.` or `..` part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RelPath(String);

impl RelPath {
    /// Drops empty and `.` parts. `None` is the root itself.
    pub fn normalise(text: &str) -> Result<Option<Self>> {
        let refuse =
            |reason| Err(Error::BadPath { path: text.chars().take(200).collect(), reason });
        let parts = || text.split('/').filter(|part| !matches!(*part, "" | "."));
        let mut depth = 0;
        let mut length = 0;
        let mut longest = 0;
        let mut leaves = false;
        for part in parts() {
            (depth, length, longest) =
                (depth + 1, length + part.len() + 1, longest.max(part.len()));
            leaves |= part == "..";
        }
        if text.starts_with('/') {
            refuse("is absolute")
        } else if leaves {
            refuse("leaves its folder through `..`")
        } else if text.contains('\0') {
            refuse("holds a NUL byte")
        } else if depth > MAX_DEPTH {
            refuse("is nested more than 128 deep")
        } else if text.len() > MAX_PATH_BYTES || longest > MAX_PART_BYTES {
            refuse("is too long: a name may have 255 bytes, and a path 2048")
        } else if length == text.len() + 1 {
            Ok(Some(Self(text.into())))
        } else {
            Ok((depth > 0).then(|| Self(parts().collect::<Vec<_>>().join("/"))))
        }
    }

    pub fn from_path(path: &Path) -> Result<Self> {
        utf8(path)?.parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn join(&self, rest: &str) -> Result<Self> {
        format!("{self}/{rest}").parse()
    }

    /// The rest of this path below `folder`.
    pub fn below(&self, folder: &str) -> Option<&str> {
        self.0.strip_prefix(folder)?.strip_prefix('/')
    }
}

pub(crate) fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::BadPath { path: path.display().to_string(), reason: "is not UTF-8" })
}

impl FromStr for RelPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::normalise(text)?
            .ok_or_else(|| Error::BadPath { path: text.into(), reason: "names no file" })
    }
}

impl Borrow<str> for RelPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// `<32 characters of the key>-<name>-<version>`: a prefix's identity without its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PrefixName(String);

impl PrefixName {
    pub fn new(key: &Digest, name: &str, version: &str) -> Result<Self> {
        format!("{}-{name}-{version}", key.short()).parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn belongs_to(&self, key: &Digest) -> bool {
        self.0.starts_with(&key.short())
    }
}

impl FromStr for PrefixName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |reason| Err(Error::BadPath { path: text.into(), reason });
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        match text.split_once('-') {
            Some((_, label)) if label.len() > 64 => {
                refuse("has a name and version of over 64 bytes")
            }
            Some((key, _)) if plain && key.len() == 32 && hex::decode(key).is_ok() => {
                Ok(Self(text.into()))
            }
            _ => refuse("is not the name of a prefix"),
        }
    }
}

macro_rules! path_like {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl AsRef<Path> for $type {
            fn as_ref(&self) -> &Path {
                Path::new(&self.0)
            }
        }

        crate::string_conversions!($type, Error);
    )*};
}

path_like!(RelPath, PrefixName);
