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

use super::index::Index;
use super::signed::Signed;
use crate::error::{Context, Result, bail};
use crate::settings::Settings;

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

pub struct Cache {
    pub address: Address,
    pub(super) backend: Box<dyn Backend>,
}

impl Cache {
    /// Opens no connection. The token goes only to an address that the user chose.
    pub fn open(address: Address, settings: &Settings, is_users_choice: bool) -> Self {
        let token = settings.cache_token.clone().filter(|_| is_users_choice);
        let backend: Box<dyn Backend> = match &address {
            Address::Folder(path) => Box::new(Folder(path.clone())),
            Address::Web(url) => Box::new(web::Web::new(url.clone(), token, settings.timeout)),
            Address::S3(url) => Box::new(s3::S3::new(url.clone(), settings.timeout)),
        };
        Self { address, backend }
    }

    pub(super) fn in_folder(path: &std::path::Path) -> Self {
        Self { address: Address::Folder(path.into()), backend: Box::new(Folder(path.into())) }
    }

    pub(super) fn get(&self, shelf: Shelf, name: impl ToString) -> Result<Option<Vec<u8>>> {
        let name = name.to_string();
        match self.get_unchecked(shelf, &name)? {
            Some(bytes) if shelf.is_hashed() && Digest::of(&bytes).to_string() != name => {
                bail!("`{}` is damaged: its hash is wrong", shelf.path(&name))
            }
            found => Ok(found),
        }
    }

    pub(super) fn get_unchecked(&self, shelf: Shelf, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(content) = self.backend.read(shelf, name, None)? else { return Ok(None) };
        let mut bytes = Vec::new();
        if content.bytes.take(shelf.max_bytes() + 1).read_to_end(&mut bytes)? as u64
            > shelf.max_bytes()
        {
            bail!("`{}` is larger than such a file can be", shelf.path(name));
        }
        Ok(Some(bytes))
    }

    pub(super) fn put(
        &self,
        shelf: Shelf,
        name: impl ToString,
        bytes: impl Into<Bytes>,
    ) -> Result<bool> {
        self.backend.write(shelf, &name.to_string(), bytes.into())
    }

    /// The files whose names are hashes, newest first.
    pub(super) fn hashes(&self, shelf: Shelf) -> Result<Vec<(Digest, Object)>> {
        let mut found: Vec<_> = self
            .backend
            .list(shelf)?
            .into_iter()
            .filter_map(|object| Some((object.name.parse().ok()?, object)))
            .collect();
        found.sort_by_key(|(_, object)| std::cmp::Reverse(object.modified));
        Ok(found)
    }

    pub(super) fn record(&self, key: &Digest) -> Result<Option<Signed>> {
        self.get(Shelf::Records, key)?.map(|bytes| Signed::decode(&bytes, key)).transpose()
    }

    pub(super) fn index(&self, signed: &Signed) -> Result<Index> {
        let name = signed.statement.index.to_string();
        let bytes = self
            .get(Shelf::Indexes, &name)?
            .context(|| format!("`{}` is missing", Shelf::Indexes.path(&name)))?;
        Index::decode(&bytes, &signed.record().tree)
            .context(|| format!("`{}` cannot be used", Shelf::Indexes.path(&name)))
    }

    /// The key that this version of a package was last pushed under.
    pub(super) fn latest(&self, spec: &str) -> Option<Digest> {
        String::from_utf8(self.get(Shelf::Latest, spec.split('+').next()?).ok()??)
            .ok()?
            .parse()
            .ok()
    }
}
