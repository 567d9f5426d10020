//! One cache, whichever back end holds it. What is read is held to its size limit and its hash.

use std::io::Read;

use bytes::Bytes;
use mlstore_store::Digest;

use super::backend::{Address, Backend, Folder, Object, S3, Shelf, Web};
use super::index::Index;
use super::signed::Signed;
use crate::error::{Context, Result, bail};
use crate::settings::Settings;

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
            Address::Web(url) => Box::new(Web::new(url.clone(), token, settings.timeout)),
            Address::S3(url) => Box::new(S3::new(url.clone(), settings.timeout)),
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
