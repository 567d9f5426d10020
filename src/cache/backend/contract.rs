//! What every back end offers: files of a few kinds, each under a name.

use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use mlstore_store::Digest;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::net::http::Failure;

/// The kinds of file in a cache. Each has a folder, which is named after its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectKind {
    Records,
    Indexes,
    Packs,
    Inputs,
    Files,
    Sources,
    Latest,
    Pins,
    Leases,
}

impl ObjectKind {
    pub const ALL: [Self; 9] = [
        Self::Records,
        Self::Indexes,
        Self::Packs,
        Self::Inputs,
        Self::Files,
        Self::Sources,
        Self::Latest,
        Self::Pins,
        Self::Leases,
    ];

    pub fn path(self, name: &str) -> String {
        let folder = format!("{self:?}").to_lowercase();
        format!("v1/{folder}/{name}")
    }

    /// Whether a file's name is the hash of its bytes.
    pub fn is_hashed(self) -> bool {
        matches!(self, Self::Indexes | Self::Packs | Self::Inputs | Self::Files)
    }

    pub fn max_bytes(self) -> u64 {
        match self {
            Self::Files => 4 << 30,
            Self::Indexes | Self::Packs => 128 << 20,
            _ => 4 << 20,
        }
    }

    /// Whether a file of this kind may have this name.
    pub fn accepts(self, name: &str) -> bool {
        match self {
            Self::Latest | Self::Pins | Self::Leases => {
                name.len() <= 200 && name.split('@').all(crate::model::is_word)
            }
            _ => name.parse::<Digest>().is_ok_and(|digest| digest.to_string() == name),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    pub size: u64,
    /// Seconds since 1970, by the cache's own clock.
    pub modified: u64,
}

pub struct Content {
    pub bytes: Box<dyn Read>,
    /// A range was asked for, and the whole file came.
    pub ignores_range: bool,
}

/// A request for a file.
pub struct Query<'a> {
    pub kind: ObjectKind,
    pub name: &'a str,
    pub range: Option<Range<u64>>,
    /// The time that the whole answer may take. Without it, only a long silence is a failure.
    pub time_limit: Option<Duration>,
}

pub enum Answer<T> {
    Found(T),
    /// There is no such file, or it ends before the range starts.
    Missing,
    /// A 403. It is also what S3 and CloudFront say of a missing file to one who may not list.
    Forbidden(Error),
}

impl<T> Answer<T> {
    /// For a caller who must know that a file is missing, and cannot take a 403 for that.
    pub fn allowed(self) -> Result<Option<T>> {
        match self {
            Self::Found(content) => Ok(Some(content)),
            Self::Missing => Ok(None),
            Self::Forbidden(error) => Err(error),
        }
    }
}

/// Stores bytes under names, for many threads and processes at once. Hashes, signatures and size
/// limits are checked by the caller.
pub trait Backend: Send + Sync {
    /// Opens a file, or a range of it. It makes one attempt: a `Failure` says whether another may
    /// go better, and the caller decides. A cache that cannot be reached is never `Missing`.
    fn read(&self, query: &Query) -> Result<Answer<Content>, Failure>;

    /// Stores a file, which readers see whole or not at all, and returns true. A file of that name
    /// is replaced, unless it is a record: a record stays, and the result is false.
    fn write(&self, kind: ObjectKind, name: &str, bytes: Bytes) -> Result<bool>;

    /// Lists the files whose names `kind` accepts, in any order. Others are not mlstore's to touch.
    /// Every write that has returned must show, because leases count on that.
    fn list(&self, kind: ObjectKind) -> Result<Vec<Object>>;

    /// The names that are hashes. The newest come first, if the back end can tell that cheaply.
    fn hashes(&self, kind: ObjectKind) -> Result<Vec<Digest>> {
        let mut objects = self.list(kind)?;
        objects.sort_by_key(|object| std::cmp::Reverse(object.modified));
        Ok(objects.iter().filter_map(|object| object.name.parse().ok()).collect())
    }

    /// Deletes a file. One that is missing already is no error.
    fn delete(&self, kind: ObjectKind, name: &str) -> Result<()>;

    /// Deletes the unfinished files of writers that died, and leaves those of running ones.
    /// A back end whose server does this for itself need not implement it.
    fn clear_drafts(&self) -> Result<()> {
        Ok(())
    }
}
