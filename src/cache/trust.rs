//! Which keys the user has accepted, and for which cache.

use std::path::PathBuf;

use mlstore_store::{Lock, Store, files};
use serde::{Deserialize, Serialize};

use super::{Address, PublicKey};
use crate::error::{Context, Result, bail};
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
                accepted.push(Accepted {
                    key: key.parse().context(|| "`config.toml`")?,
                    cache: cache.url.parse::<Address>()?.to_string(),
                });
            }
        }
        Ok(Self { accepted, everywhere: everywhere.context(|| "`MLSTORE_TRUSTED_KEYS`")? })
    }

    pub fn accepted_for(&self, cache: &Address) -> Vec<PublicKey> {
        let name = cache.to_string();
        self.accepted
            .iter()
            .filter(|accepted| accepted.cache == name)
            .map(|accepted| accepted.key)
            .collect()
    }

    pub fn keys_for(&self, cache: &Address) -> Vec<PublicKey> {
        [self.accepted_for(cache), self.everywhere.clone()].concat()
    }

    pub fn names(&self, key: &PublicKey) -> bool {
        self.everywhere.contains(key) || self.accepted.iter().any(|accepted| accepted.key == *key)
    }

    pub fn accept(store: &Store, key: PublicKey, cache: &Address) -> Result<()> {
        let new = Accepted { key, cache: cache.to_string() };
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
    match serde_json::from_slice(&bytes) {
        Ok(File { version: VERSION, accepted }) => Ok(accepted),
        _ => {
            bail!("`{}` is damaged, or of a newer mlstore", path(store).display(); "upgrade, or delete it and run `mlstore cache trust` again")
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
