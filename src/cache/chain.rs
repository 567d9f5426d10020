//! The caches of one run, asked in order. One that fails costs a warning, and the next is tried.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mlstore_store::{Digest, Record, Store};

use super::backend::Shelf;
use super::pull::{self, Admit, Source};
use super::signed::Signed;
use super::{Address, Cache, PublicKey, Trust};
use crate::error::{Error, Result, bail};
use crate::fetch::Spare;
use crate::manifest::Project;
use crate::parallel::locked;
use crate::plan::{self, Node, Plan};
use crate::report::Reporter;
use crate::settings::Settings;

struct Member {
    cache: Cache,
    keys: Vec<PublicKey>,
    /// What the project would have the user trust.
    proposed: Vec<String>,
    is_dead: AtomicBool,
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
    pub fn open(
        store: &Store,
        settings: &Settings,
        project: Option<&Project>,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let of_project = project
            .iter()
            .flat_map(|project| project.file.cache.iter().map(|cache| (cache, &project.folder)));
        let of_project = of_project
            .map(|(cache, base)| Ok((Address::parse(&cache.url, base)?, &cache.public_keys)))
            .collect::<Result<Vec<_>>>()?;
        let (addresses, is_users_choice) = match &settings.caches {
            Some(named) => {
                (named.iter().map(|text| text.parse()).collect::<Result<Vec<Address>>>()?, true)
            }
            None if !of_project.is_empty() => {
                (of_project.iter().map(|(address, _)| address.clone()).collect(), false)
            }
            None => (
                settings
                    .configured_caches
                    .iter()
                    .map(|cache| cache.url.parse())
                    .collect::<Result<_>>()?,
                true,
            ),
        };
        let mut members = Vec::new();
        if !addresses.is_empty() {
            let trust = Trust::load(store, settings)?;
            for address in
                addresses.into_iter().filter(|address| address.is_local() || !settings.offline)
            {
                let same =
                    of_project.iter().filter(|(other, _)| other.to_string() == address.to_string());
                let (keys, proposed) =
                    (trust.keys_for(&address), same.flat_map(|(_, keys)| keys.to_vec()).collect());
                let is_known = is_users_choice || !trust.accepted_for(&address).is_empty();
                members.push(Member {
                    cache: Cache::open(address, settings, is_known),
                    keys,
                    proposed,
                    is_dead: false.into(),
                });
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
            member
                .cache
                .get(Shelf::Records, Digest([0; 32]))
                .map_err(|error| error.hint("check its address, and that its server is up"))?;
            if member.keys.is_empty() {
                bail!("no key is trusted for it"; "run `mlstore cache trust KEY --for {}`", member.cache.address);
            }
            Ok(member.keys.len())
        };
        self.members.iter().map(|member| (&member.cache.address, check(member))).collect()
    }

    /// Once a run for each cache and `topic`.
    fn warn(&self, member: &Member, topic: &str, error: &Error) {
        if locked(&self.warned).insert(format!("{} {topic}", member.cache.address)) {
            let hints: String =
                error.hints().iter().map(|hint| format!("\nhint: {hint}")).collect();
            self.reporter.warn(&format!("the cache `{}` {error}{hints}", member.cache.address));
        }
    }

    fn living(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| !member.is_dead.load(Relaxed))
    }

    /// The first offer of `node`, from the caches that come `after` an offer that failed.
    pub fn find(&self, node: &Node, after: Option<&Offer>) -> Option<Offer> {
        let mut members =
            self.living().filter(|(at, _)| after.is_none_or(|offer| *at > offer.member));
        members.find_map(|(at, member)| Some(Offer { member: at, signed: self.ask(member, node)? }))
    }

    fn ask(&self, member: &Member, node: &Node) -> Option<Signed> {
        let accept = |key: &dyn std::fmt::Display| {
            format!(
                "if the key is your team's: mlstore cache trust {key} --for {}",
                member.cache.address
            )
        };
        if member.keys.is_empty() && !member.proposed.is_empty() {
            let error = Error::new(
                "is not used: for this address, you have accepted none of the keys that the project proposes",
            );
            self.warn(
                member,
                "keys",
                &member.proposed.iter().fold(error, |error, key| error.hint(accept(key))),
            );
            return None;
        }
        let bytes = member.cache.get(Shelf::Records, node.key).map_err(|error| {
            member.is_dead.store(true, Relaxed);
            self.warn(member, "dead", &error.context("is left out of this run"));
        });
        let refusal = format!("is refused for `{}`", node.id());
        match Signed::decode(&bytes.ok()??, &node.key)
            .and_then(|signed| agrees(signed.record(), node).map(|()| signed))
        {
            Ok(signed) if member.keys.contains(&signed.signer) => return Some(signed),
            Ok(Signed { signer, .. }) => {
                let error = Error::new(format!(
                    "its signature is by {signer}, a key that is not trusted there"
                ));
                self.warn(
                    member,
                    &signer.to_string(),
                    &error.context(refusal).hint(accept(&signer)),
                );
            }
            Err(error) => self.warn(member, "damage", &error.context(refusal)),
        }
        None
    }

    /// `None` if the cache is at fault. The caller holds the key's lock.
    pub fn pull(&self, offer: &Offer, store: &Store, admit: &Admit) -> Result<Option<Record>> {
        let member = &self.members[offer.member];
        let source = Source { name: member.cache.address.to_string(), is_by_key: true };
        if member.is_dead.load(Relaxed) {
            return Ok(None);
        }
        match pull::pull(&member.cache, &offer.signed, source, store, self.reporter).and_then(admit)
        {
            Err(error)
                if error.is_local()
                    && !error.to_string().contains(&member.cache.address.to_string()) =>
            {
                Err(error)
            }
            Err(error) => {
                member.is_dead.fetch_or(error.is_timeout(), Relaxed);
                self.warn(
                    member,
                    "damage",
                    &error.context(format!("is refused for `{}`", offer.record().spec)),
                );
                Ok(None)
            }
            Ok(record) => Ok(Some(record)),
        }
    }

    /// Says how `node` differs from the same package in a cache.
    pub fn explain_miss(&self, node: &Node, plan: &Plan) {
        for (_, Member { cache, .. }) in self.living().filter(|(_, member)| !member.keys.is_empty())
        {
            if let Some(other) =
                cache.latest(&node.id().to_string()).filter(|other| *other != node.key)
            {
                let own = |key: &Digest| {
                    plan.nodes.iter().find(|node| node.key == *key).map(|node| node.inputs.clone())
                };
                let lines = plan::explain(&other, &node.key, &|key| {
                    own(key).or_else(|| cache.get(Shelf::Inputs, key).ok()?)
                });
                let lines: String =
                    lines.iter().take(40).map(|line| format!("\n  {line}")).collect();
                return self.reporter.note(&format!(
                    "the cache `{}` has {} under another key; from that one to yours:{lines}",
                    cache.address,
                    node.id()
                ));
            }
        }
    }
}

fn agrees(record: &Record, node: &Node) -> Result<()> {
    if record.spec != node.id().to_string() || record.prefix != node.prefix {
        bail!("its record is that of `{}`", record.spec);
    }
    Ok(())
}

impl Spare for Caches<'_> {
    fn open(&self, sha256: &Digest) -> Option<Box<dyn std::io::Read>> {
        let read = |(_, member): (_, &Member)| {
            member.cache.backend.read(Shelf::Files, &sha256.to_string(), None).ok()?
        };
        Some(Box::new(std::io::Read::take(
            self.living().find_map(read)?.bytes,
            Shelf::Files.max_bytes(),
        )))
    }
}
