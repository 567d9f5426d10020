//! A cache as files under names, wherever they are kept.

mod address;
mod aws;
mod folder;
mod s3;
mod s3_errors;
mod web;

use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use mlstore_store::Digest;
use serde::{Deserialize, Serialize};

pub use address::Address;
pub use folder::Folder;
pub use s3::S3;
pub use web::Web;

use crate::error::{Error, Result};
use crate::net::http::Failure;

/// The folders of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shelf {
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

impl Shelf {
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
        format!("v1/{}/{name}", format!("{self:?}").to_lowercase())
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
    pub shelf: Shelf,
    pub name: &'a str,
    pub range: Option<Range<u64>>,
    /// For the whole answer. Without it, the server may only not stay silent for too long.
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

pub trait Backend: Send + Sync {
    /// Makes one attempt. The caller decides whether to make another.
    fn read(&self, query: &Query) -> Result<Answer<Content>, Failure>;
    /// The file appears whole or not at all. A record is never replaced: then this is false.
    fn write(&self, shelf: Shelf, name: &str, bytes: Bytes) -> Result<bool>;
    /// The files whose names the shelf accepts, in any order. Others are not mlstore's to touch.
    fn list(&self, shelf: Shelf) -> Result<Vec<Object>>;
    /// A file that is missing already is no error.
    fn delete(&self, shelf: Shelf, name: &str) -> Result<()>;
    /// Deletes what writers that died have left. A server does this for itself.
    fn clear_drafts(&self) -> Result<()> {
        Ok(())
    }
}
