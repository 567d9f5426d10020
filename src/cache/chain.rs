//! The caches of one run, asked in order. One that fails costs a warning, and the next is tried.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mlstore_store::{Digest, PrefixName, Record, Store};

use super::access::{Cache, Damage};
use super::backend::{Address, Answer, ObjectKind, Query};
use super::keys::PublicKey;
use super::pull::{self, Admit, Source};
use super::resume;
use super::signed::Signed;
use super::trust::Trust;
use crate::error::{Error, Result, bail};
use crate::model::Id;
use crate::net::Fallback;
use crate::parallel::locked;
use crate::report::Reporter;
use crate::settings::{CacheEntry, Settings};

struct Member {
    cache: Cache,
    keys: Vec<PublicKey>,
    /// What the project would have the user trust.
    proposed: Vec<String>,
    is_dead: AtomicBool,
}

impl Member {
    fn is_living(&self) -> bool {
        !self.is_dead.load(Relaxed) && !self.cache.is_down()
    }

    /// Says why no login was sent, if none was.
    fn explain_login(&self, error: Error) -> Error {
        if !self.cache.is_anonymous {
            return error;
        }
        error.hint(format!(
            "only the project names this cache, so it got no login; to send yours, name it in \
             `MLSTORE_CACHES`, or run `mlstore cache trust KEY --for {}`",
            self.cache.address.quoted()
        ))
    }
}

pub struct Caches<'a> {
    members: Vec<Member>,
    reporter: &'a dyn Reporter,
    warned: Mutex<HashSet<String>>,
}

/// A package that a cache has, signed by a key that is trusted there.
#[derive(Clone)]
pub struct Offer {
    member: usize,
    signed: Signed,
}

impl Offer {
    pub fn record(&self) -> &Record {
        self.signed.record()
    }

    pub fn download_bytes(&self) -> u64 {
        self.signed.statement.download
    }
}

impl<'a> Caches<'a> {
    /// `proposed` are the caches of a project, whose folder is `base`.
    pub fn open(
        store: &Store,
        settings: &Settings,
        proposed: &[CacheEntry],
        base: &Path,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let of_project = proposed
            .iter()
            .map(|cache| Ok((Address::parse(&cache.url, base)?, &cache.public_keys)))
            .collect::<Result<Vec<_>>>()?;
        let is_users_choice = settings.caches.is_some() || of_project.is_empty();
        let mut addresses: Vec<Address> = match &settings.caches {
            Some(named) => named.iter().map(|text| text.parse()).collect::<Result<_>>()?,
            None if of_project.is_empty() => {
                let configured = settings.configured_caches.iter();
                configured.map(|cache| cache.url.parse()).collect::<Result<_>>()?
            }
            None => of_project.iter().map(|(address, _)| address.clone()).collect(),
        };
        let mut members = Vec::new();
        if !addresses.is_empty() {
            let trust = Trust::load(store, settings)?;
            addresses.retain(|address| address.is_local() || !settings.offline);
            for address in addresses {
                let same = of_project.iter().filter(|(other, _)| other.is_same(&address));
                let proposed = same.flat_map(|(_, keys)| keys.to_vec()).collect();
                let keys = trust.keys_for(&address);
                let is_known = is_users_choice || !trust.accepted_for(&address).is_empty();
                let cache = Cache::open(address, settings, is_known);
                members.push(Member { cache, keys, proposed, is_dead: false.into() });
            }
        }
        Ok(Self { members, reporter, warned: Mutex::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn only_address(&self) -> Option<&Address> {
        self.members.first().filter(|_| self.members.len() == 1).map(|member| &member.cache.address)
    }

    /// Each cache, with the number of keys that are trusted for it, or what is wrong.
    pub fn health(&self) -> Vec<(&Address, Result<usize>)> {
        let check = |member: &Member| {
            let answer =
                member.cache.look_up(ObjectKind::Records, Digest([0; 32])).map_err(|error| {
                    member.explain_login(error.hint("check its address, and that its server is up"))
                })?;
            if let Answer::Forbidden(error) = answer {
                self.note_forbidden(member, error);
            }
            if member.keys.is_empty() {
                bail!(
                    "no key is trusted for it";
                    "run `mlstore cache trust KEY --for {}`", member.cache.address.quoted()
                );
            }
            Ok(member.keys.len())
        };
        self.members.iter().map(|member| (&member.cache.address, check(member))).collect()
    }

    /// The message for `error`, once a run for each cache and `topic`.
    fn once(&self, member: &Member, topic: &str, error: &Error) -> Option<String> {
        let is_new = locked(&self.warned).insert(format!("{} {topic}", member.cache.address));
        let hints: String = error.hints().iter().map(|hint| format!("\nhint: {hint}")).collect();
        is_new.then(|| format!("the cache `{}` {error}{hints}", member.cache.address))
    }

    fn warn(&self, member: &Member, topic: &str, error: &Error) {
        self.once(member, topic, error).inspect(|message| self.reporter.warn(message));
    }

    fn leave_out(&self, member: &Member, error: Error) {
        member.is_dead.store(true, Relaxed);
        self.warn(member, "dead", &member.explain_login(error.context("is left out of this run")));
    }

    /// A 403 is usually a miss, but a wrong login looks the same, so the user hears of it.
    fn note_forbidden(&self, member: &Member, cause: Error) {
        let error = Error::new("answered 403 for a package, which is taken as a miss");
        let hints = cause.hints().into_iter().map(|hint| format!("if it should be there: {hint}"));
        let error = member.explain_login(hints.fold(error, Error::hint));
        self.once(member, "forbidden", &error).inspect(|message| self.reporter.note(message));
    }

    fn living(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| member.is_living())
    }

    /// The first offer of the package `id` under `key`. If an offer has failed, `after` names it,
    /// and only the later caches are asked.
    pub fn find(&self, id: &Id, key: &Digest, after: Option<&Offer>) -> Option<Offer> {
        let mut members =
            self.living().filter(|(at, _)| after.is_none_or(|offer| *at > offer.member));
        members
            .find_map(|(at, member)| Some(Offer { member: at, signed: self.ask(member, id, key)? }))
    }

    fn ask(&self, member: &Member, id: &Id, key: &Digest) -> Option<Signed> {
        let accept = |key: &dyn std::fmt::Display| {
            format!(
                "if the key is your team's: mlstore cache trust {key} --for {}",
                member.cache.address.quoted()
            )
        };
        if member.keys.is_empty() && !member.proposed.is_empty() {
            let error = Error::new(
                "is not used: for this address, you have accepted none of the keys that the \
                 project proposes",
            );
            let error = member.proposed.iter().fold(error, |error, key| error.hint(accept(key)));
            self.warn(member, "keys", &error);
            return None;
        }
        let bytes = match member.cache.look_up(ObjectKind::Records, key) {
            Ok(Answer::Found(bytes)) => bytes,
            Ok(Answer::Missing) => return None,
            Ok(Answer::Forbidden(error)) => {
                self.note_forbidden(member, error);
                return None;
            }
            Err(error) if error.find::<Damage>().is_some() => {
                self.warn(
                    member,
                    &key.to_string(),
                    &error.context(format!("is refused for `{id}`")),
                );
                return None;
            }
            Err(error) => {
                self.leave_out(member, error);
                return None;
            }
        };
        let refusal = format!("is refused for `{id}`");
        let checked = Signed::decode(&bytes, key)
            .and_then(|signed| check_identity(signed.record(), id, key).map(|()| signed));
        match checked {
            Ok(signed) if member.keys.contains(&signed.signer) => return Some(signed),
            Ok(Signed { signer, .. }) => {
                let error = Error::new(format!(
                    "its signature is by {signer}, a key that is not trusted there"
                ));
                let error = error.context(refusal).hint(accept(&signer));
                self.warn(member, &signer.to_string(), &error);
            }
            Err(error) => self.warn(member, "damage", &error.context(refusal)),
        }
        None
    }

    /// `None` if the cache is at fault. The caller holds the key's lock.
    pub fn pull(&self, offer: &Offer, store: &Store, admit: &Admit) -> Result<Option<Record>> {
        let member = &self.members[offer.member];
        let source = Source { name: member.cache.address.to_string(), is_by_key: true };
        if !member.is_living() {
            return Ok(None);
        }
        let pulled = pull::pull(&member.cache, &offer.signed, source, store, self.reporter);
        // After an outage the chunks that came are still good, and the next run needs them.
        let is_cut_off = pulled.is_err() && member.cache.is_down();
        let outcome = pulled.and_then(admit);
        if !is_cut_off {
            resume::discard(store, &offer.record().key);
        }
        match outcome {
            Ok(record) => return Ok(Some(record)),
            Err(error) if error.is_local() => return Err(error),
            Err(error) if is_cut_off => self.leave_out(member, error),
            Err(error) => {
                let refusal = format!("is refused for `{}`", offer.record().spec);
                self.warn(member, "damage", &error.context(refusal));
            }
        }
        Ok(None)
    }

    /// The first cache whose last push of the package has another key than `key`, and that key.
    pub fn other_key(&self, id: &Id, key: &Digest) -> Option<(&Cache, Digest)> {
        let mut trusted = self.living().filter(|(_, member)| !member.keys.is_empty());
        trusted.find_map(|(_, Member { cache, .. })| {
            let other = cache.latest(id).filter(|other| other != key)?;
            Some((cache, other))
        })
    }
}

fn check_identity(record: &Record, id: &Id, key: &Digest) -> Result<()> {
    if record.spec != id.to_string()
        || record.prefix != PrefixName::new(key, &id.name, &id.version)?
    {
        bail!("its record is that of `{}`", record.spec);
    }
    Ok(())
}

impl Fallback for Caches<'_> {
    fn open(&self, sha256: &Digest) -> Option<Box<dyn Read>> {
        let name = &sha256.to_string();
        let query = Query { kind: ObjectKind::Files, name, range: None, time_limit: None };
        let read = |(_, member): (_, &Member)| {
            // A large file can have no time limit, so a look-up first finds out who is there.
            let answer = (member.cache.look_up(ObjectKind::Records, Digest([0; 32])))
                .and_then(|_| member.cache.retrying(|_| member.cache.backend.read(&query)));
            answer.map_err(|error| self.leave_out(member, error)).ok()?.allowed().ok()?
        };
        let content = self.living().find_map(read)?;
        Some(Box::new(content.bytes.take(ObjectKind::Files.max_bytes())))
    }
}
