//! Which keys the user has accepted, and for which cache.

use std::path::PathBuf;

use mlstore_store::{Lock, Store, files};
use serde::{Deserialize, Serialize};

use super::backend::Address;
use super::format;
use super::keys::PublicKey;
use crate::error::{Result, WithContext, bail};
use crate::settings::Settings;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    accepted: Vec<Accepted>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Accepted {
    key: PublicKey,
    cache: String,
    /// For S3: the address's `endpoint`, or empty if it has none. Earlier releases left this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    endpoint: Option<String>,
}

impl Accepted {
    fn new(key: PublicKey, cache: &Address) -> Self {
        let is_s3 = matches!(cache, Address::S3(_));
        let endpoint = is_s3.then(|| cache.endpoint().unwrap_or_default());
        Self { key, cache: cache.name(), endpoint }
    }

    fn is_for(&self, cache: &Address) -> bool {
        self.cache == cache.name()
            && self.endpoint.clone().unwrap_or_default() == cache.endpoint().unwrap_or_default()
    }

    /// An entry that does not say which endpoint was meant still vouches for signatures.
    fn may_be_for(&self, cache: &Address) -> bool {
        self.is_for(cache) || self.endpoint.is_none() && self.cache == cache.name()
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub struct Trust {
    accepted: Vec<Accepted>,
    /// Those of `MLSTORE_TRUSTED_KEYS`.
    pub everywhere: Vec<PublicKey>,
}

impl Trust {
    pub fn load(store: &Store, settings: &Settings) -> Result<Self> {
        let everywhere = settings.trusted_keys.iter().map(|key| key.parse()).collect::<Result<_>>();
        let mut accepted = read(store)?;
        for cache in &settings.configured_caches {
            for key in &cache.public_keys {
                let key = key.parse().context(|| "`config.toml`")?;
                accepted.push(Accepted::new(key, &cache.url.parse()?));
            }
        }
        Ok(Self { accepted, everywhere: everywhere.context(|| "`MLSTORE_TRUSTED_KEYS`")? })
    }

    /// The keys accepted for exactly this address. With any, it may get the user's credentials.
    pub fn accepted_for(&self, cache: &Address) -> Vec<PublicKey> {
        let exact = self.accepted.iter().filter(|accepted| accepted.is_for(cache));
        exact.map(|accepted| accepted.key).collect()
    }

    /// The keys whose signatures count at this address.
    pub fn keys_for(&self, cache: &Address) -> Vec<PublicKey> {
        let own = self.accepted.iter().filter(|accepted| accepted.may_be_for(cache));
        own.map(|accepted| accepted.key).chain(self.everywhere.iter().copied()).collect()
    }

    pub fn names(&self, key: &PublicKey) -> bool {
        self.everywhere.contains(key) || self.accepted.iter().any(|accepted| accepted.key == *key)
    }

    pub fn accept(store: &Store, key: PublicKey, cache: &Address) -> Result<()> {
        let new = Accepted::new(key, cache);
        change(store, |accepted| {
            accepted.retain(|old| *old != new);
            accepted.push(new);
        })
    }

    pub fn forget(store: &Store, key: PublicKey) -> Result<()> {
        change(store, |accepted| accepted.retain(|old| old.key != key))
    }
}

fn path(store: &Store) -> PathBuf {
    store.home().join("trust.json")
}

fn read(store: &Store) -> Result<Vec<Accepted>> {
    let Some(bytes) = files::optional(fs_err::read(path(store)))? else { return Ok(Vec::new()) };
    let name = format!("`{}`", path(store).display());
    if let Ok(Versioned { version }) = serde_json::from_slice(&bytes) {
        format::refuse_newer_version(version, &name)?;
    }
    match serde_json::from_slice(&bytes) {
        Ok(File { version: VERSION, accepted }) => Ok(accepted),
        _ => {
            bail!(
                "{name} is damaged";
                "delete it, and run `mlstore cache trust KEY --for URL` again"
            )
        }
    }
}

fn change(store: &Store, edit: impl FnOnce(&mut Vec<Accepted>)) -> Result<()> {
    let _alone = Lock::exclusive(&store.lock_path("trust"), || ())?;
    let mut accepted = read(store)?;
    edit(&mut accepted);
    Ok(files::write_atomically(
        &path(store),
        serde_json::to_vec_pretty(&File { version: VERSION, accepted })?,
    )?)
}
