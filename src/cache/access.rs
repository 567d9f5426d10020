//! One cache, whichever back end holds it. What is read is held to its size limit and its hash.

use std::fmt;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use mlstore_store::Digest;

use super::backend::{Address, Answer, Backend, Folder, Object, ObjectKind, Oci, Query, S3, Web};
use super::index::Index;
use super::retry::Retry;
use super::signed::Signed;
use crate::error::{Error, Result, WithContext};
use crate::model::Id;
use crate::net::http::Failure;
use crate::settings::Settings;

/// A file that a record needs is missing or wrong. A failure to reach the cache is not this.
#[derive(Debug)]
pub(super) struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

pub struct Cache {
    pub address: Address,
    pub(super) backend: Box<dyn Backend>,
    /// Whether it is asked without the user's credentials.
    pub(super) is_anonymous: bool,
    /// A folder has none: it gives the same answer each time.
    retry: Option<Retry>,
    /// The key of a record that it has given, to tell an outage from damage.
    known_record: OnceLock<Digest>,
}

impl Cache {
    /// Opens no connection. Credentials go only to an address that the user chose, here or in
    /// the settings.
    pub fn open(address: Address, settings: &Settings, is_users_choice: bool) -> Self {
        let configured = settings.configured_caches.iter().map(|cache| &cache.url);
        let mut named = configured.chain(&settings.push_to).filter_map(|text| text.parse().ok());
        let is_anonymous = !is_users_choice && !named.any(|other| address.is_same(&other));
        let timeout = settings.timeout;
        let backend: Box<dyn Backend> = match address.clone() {
            Address::Folder(path) => return Self::in_folder(&path),
            Address::Web(url) if is_anonymous => Box::new(Web::anonymous(url, timeout)),
            Address::Web(url) => Box::new(Web::new(url, settings.cache_token.clone(), timeout)),
            Address::S3(url) if is_anonymous => Box::new(S3::anonymous(url, timeout)),
            Address::S3(url) => Box::new(S3::new(url, timeout)),
            Address::Registry(address) => Box::new(Oci::new(address, timeout, is_anonymous)),
        };
        let retry = Some(Retry::new(timeout));
        Self { address, backend, is_anonymous, retry, known_record: OnceLock::new() }
    }

    pub(super) fn in_folder(path: &std::path::Path) -> Self {
        Self {
            address: Address::Folder(path.into()),
            backend: Box::new(Folder { top: path.into(), is_scratch: true }),
            is_anonymous: false,
            retry: None,
            known_record: OnceLock::new(),
        }
    }

    /// Whether it has stopped answering, and was waited for in vain.
    pub(super) fn is_down(&self) -> bool {
        self.retry.as_ref().is_some_and(Retry::has_given_up)
    }

    /// Every read of a record, an index or a pack goes through this, with the checks on it.
    pub(super) fn retrying<T>(
        &self,
        mut attempt: impl FnMut(Option<Duration>) -> Result<T, Failure>,
    ) -> Result<T> {
        let outcome = match &self.retry {
            Some(retry) => retry.run(|| self.is_well(), attempt),
            None => attempt(None).map_err(|failure| failure.error),
        };
        outcome.map_err(Error::in_cache)
    }

    fn is_well(&self) -> bool {
        self.known_record.get().is_none_or(|key| {
            let answer = self.read_once(ObjectKind::Records, &key.to_string(), None);
            matches!(answer, Ok(Answer::Found(bytes)) if Signed::decode(&bytes, key).is_ok())
        })
    }

    fn read_once(
        &self,
        kind: ObjectKind,
        name: &str,
        time_limit: Option<Duration>,
    ) -> Result<Answer<Vec<u8>>, Failure> {
        let content = match self.backend.read(&Query { kind, name, range: None, time_limit })? {
            Answer::Found(content) => content,
            Answer::Missing => return Ok(Answer::Missing),
            Answer::Forbidden(error) => return Ok(Answer::Forbidden(error)),
        };
        let mut bytes = Vec::new();
        let mut limited = content.bytes.take(kind.max_bytes() + 1);
        limited.read_to_end(&mut bytes).map_err(Failure::passing)?;
        let fault = if bytes.len() as u64 > kind.max_bytes() {
            "is larger than such a file can be"
        } else if kind.is_hashed() && Digest::of(&bytes).to_string() != name {
            "is damaged: its hash is wrong"
        } else {
            return Ok(Answer::Found(bytes));
        };
        Err(Damage(format!("`{}` {fault}", kind.path(name))).into())
    }

    pub(super) fn look_up(&self, kind: ObjectKind, name: impl ToString) -> Result<Answer<Vec<u8>>> {
        let name = name.to_string();
        let answer = self.retrying(|time_limit| self.read_once(kind, &name, time_limit));
        let outcome = match &answer {
            Ok(Answer::Found(_)) => "found",
            Ok(Answer::Missing) => "missing",
            Ok(Answer::Forbidden(_)) => "forbidden",
            Err(_) => "failed",
        };
        tracing::debug!("looked up `{}` in `{}`: {outcome}", kind.path(&name), self.address);
        answer
    }

    pub(super) fn get(&self, kind: ObjectKind, name: impl ToString) -> Result<Option<Vec<u8>>> {
        self.look_up(kind, name)?.allowed()
    }

    /// A file that a record names, so that its absence is `Damage`.
    pub(super) fn get_needed(&self, kind: ObjectKind, name: impl ToString) -> Result<Vec<u8>> {
        let name = name.to_string();
        self.retrying(|time_limit| {
            let bytes = self.read_once(kind, &name, time_limit)?.allowed()?;
            Ok(bytes.ok_or_else(|| Damage(format!("`{}` is missing", kind.path(&name))))?)
        })
    }

    pub(super) fn put(
        &self,
        kind: ObjectKind,
        name: impl ToString,
        bytes: impl Into<Bytes>,
    ) -> Result<bool> {
        self.backend.write(kind, &name.to_string(), bytes.into()).map_err(Error::in_cache)
    }

    /// The files whose names are hashes, newest first.
    pub(super) fn hashes(&self, kind: ObjectKind) -> Result<Vec<(Digest, Object)>> {
        let with_hash = |object: Object| Some((object.name.parse().ok()?, object));
        let objects = self.backend.list(kind)?;
        let mut found: Vec<_> = objects.into_iter().filter_map(with_hash).collect();
        found.sort_by_key(|(_, object)| std::cmp::Reverse(object.modified));
        Ok(found)
    }

    pub(super) fn record(&self, key: &Digest) -> Result<Option<Signed>> {
        self.get(ObjectKind::Records, key)?.map(|bytes| Signed::decode(&bytes, key)).transpose()
    }

    pub(super) fn index(&self, signed: &Signed) -> Result<Index> {
        self.known_record.get_or_init(|| signed.record().key);
        let name = signed.statement.index.to_string();
        let bytes = self.get_needed(ObjectKind::Indexes, &name)?;
        let index = Index::decode(&bytes, &signed.record().tree).map_err(|error| {
            if error.is_newer_format() { error } else { Damage(error.to_string()).into() }
        });
        index.context(|| format!("`{}` cannot be used", ObjectKind::Indexes.path(&name)))
    }

    /// The key that this version of a package was last pushed under, with any variants.
    pub(super) fn latest(&self, id: &Id) -> Option<Digest> {
        let bytes = self.get(ObjectKind::Latest, latest_name(id)).ok()??;
        str::from_utf8(&bytes).ok()?.parse().ok()
    }

    pub(super) fn set_latest(&self, id: &Id, key: &Digest) -> Result<()> {
        self.put(ObjectKind::Latest, latest_name(id), key.to_string()).map(drop)
    }

    /// The bytes that `key` is the hash of, if they can be had.
    pub fn inputs(&self, key: &Digest) -> Option<Vec<u8>> {
        self.get(ObjectKind::Inputs, key).ok()?
    }
}

fn latest_name(id: &Id) -> String {
    Id { variants: Default::default(), ..id.clone() }.to_string()
}

/// Turns `Damage` into `None`. Any other failure proves nothing, so it stays an error.
pub(super) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.find::<Damage>().is_some() => Ok(None),
        other => other.map(Some),
    }
}
