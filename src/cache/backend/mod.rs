//! A cache as files under names, wherever they are kept.

mod address;
mod aws;
mod folder;
mod s3;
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

use crate::error::Result;

/// How long a server has to say whether it has a record. A dead cache costs no more.
const LOOKUP_TIME: Duration = Duration::from_secs(5);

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
                name.len() <= 200 && name.split('@').all(crate::manifest::is_word)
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

pub trait Backend: Send + Sync {
    fn read(&self, shelf: Shelf, name: &str, range: Option<Range<u64>>) -> Result<Option<Content>>;
    /// The file appears whole or not at all. A record is never replaced: then this is false.
    fn write(&self, shelf: Shelf, name: &str, bytes: Bytes) -> Result<bool>;
    fn list(&self, shelf: Shelf) -> Result<Vec<Object>>;
    fn delete(&self, shelf: Shelf, name: &str) -> Result<()>;
}
