//! `cache gc`: deleting old packages from a cache, and the files that no package needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mlstore_store::{Digest, Record};

use super::access::unless_damaged;
use super::backend::{Object, Shelf};
use super::lease::{Lease, Role, with_lease};
use super::signed::Signed;
use super::{Cache, Sources};
use crate::error::{Context, Result};
use crate::model::Spec;
use crate::report::Reporter;
use crate::{parallel, settings};

const REQUESTS: usize = 8;
const CONTENT: [Shelf; 4] = [Shelf::Indexes, Shelf::Packs, Shelf::Sources, Shelf::Files];

#[derive(Default)]
pub struct Policy {
    pub max_age_seconds: Option<u64>,
    pub max_bytes: Option<u64>,
    /// Specs, starts of keys, or signers.
    pub keep: Vec<String>,
    pub drop: Vec<String>,
    pub unpin: Vec<String>,
    /// Hash every pack, and drop the packages of a damaged one.
    pub verify: bool,
    pub dry_run: bool,
}

#[derive(Default)]
pub struct Collected {
    pub removed: Vec<String>,
    pub kept: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

type File = (Shelf, String);

struct Package {
    key: Digest,
    pushed: u64,
    /// `None` if it cannot be read.
    signed: Option<Signed>,
    is_newer: bool,
    files: Vec<File>,
    /// Kept with it where they are there.
    sources: Sources,
}

impl Package {
    fn unread(key: Digest, record: &Object) -> Self {
        let sources = Sources::default();
        Self {
            key,
            pushed: record.modified,
            signed: None,
            is_newer: false,
            files: Vec::new(),
            sources,
        }
    }

    fn is(&self, words: &[String]) -> bool {
        let is_spec = |word: &str, record: &Record| {
            word.parse::<Spec>()
                .is_ok_and(|spec| record.spec.parse().is_ok_and(|id| spec.describes(&id)))
        };
        words.iter().any(|word| {
            let by_record = |signed: &Signed| {
                signed.signer.to_string() == *word || is_spec(word, signed.record())
            };
            word.len() >= 8 && self.key.to_string().starts_with(word)
                || self.signed.as_ref().is_some_and(by_record)
        })
    }

    fn references(&self) -> impl Iterator<Item = Digest> {
        self.signed
            .iter()
            .flat_map(|signed| &signed.record().references)
            .map(|reference| reference.key)
    }
}

pub fn collect(cache: &Cache, policy: &Policy, reporter: &dyn Reporter) -> Result<Collected> {
    // A mistyped folder must not be made.
    let outcome = cache.get(Shelf::Pins, "none").and_then(|_| match policy.dry_run {
        true => sweep(cache, policy, None),
        false => with_lease(cache, Role::Gc, reporter, |lease| sweep(cache, policy, Some(lease))),
    });
    outcome.context(|| format!("cannot collect `{}`", cache.address))
}

fn sweep(cache: &Cache, policy: &Policy, lease: Option<&Lease>) -> Result<Collected> {
    if lease.is_some() {
        cache.backend.clear_drafts()?;
    }
    let mut sizes = HashMap::new();
    for shelf in CONTENT {
        sizes.extend(
            cache
                .backend
                .list(shelf)?
                .into_iter()
                .map(|object| ((shelf, object.name), object.size)),
        );
    }
    let packs: Vec<_> = sizes
        .keys()
        .filter(|(shelf, name)| policy.verify && *shelf == Shelf::Packs && shelf.accepts(name))
        .collect();
    let damaged = parallel::map(&packs, REQUESTS, |&file| {
        Ok(unless_damaged(cache.get_needed(file.0, &file.1))?.is_none().then_some(file))
    })?;
    let damaged: HashSet<_> = damaged.into_iter().flatten().collect();
    let packages = parallel::map(&cache.hashes(Shelf::Records)?, REQUESTS, |(key, object)| {
        let package = Package { is_newer: true, ..Package::unread(*key, object) };
        match read(cache, key, object) {
            Err(error) if error.is_newer_format() && package.is(&policy.drop) => Ok(package),
            // Any file may be one that it needs, so none can go.
            Err(error) if error.is_newer_format() => Err(error
                .context(format!("nothing was deleted, because of the package {key}"))
                .hint(format!("or delete that package with `--drop {key}`"))),
            outcome => outcome,
        }
    })?;
    let is_sound = |package: &&Package| {
        package.signed.is_some()
            && !package.is(&policy.drop)
            && package.files.iter().all(|file| sizes.contains_key(file) && !damaged.contains(file))
    };
    let sound: BTreeMap<_, _> =
        packages.iter().filter(is_sound).map(|package| (package.key, package)).collect();
    let mut pinned = HashSet::new();
    for pin in cache
        .backend
        .list(Shelf::Pins)?
        .iter()
        .filter(|pin| Shelf::Pins.accepts(&pin.name) && !policy.unpin.contains(&pin.name))
    {
        let keys = serde_json::from_slice::<Vec<Digest>>(
            &cache.get(Shelf::Pins, &pin.name)?.unwrap_or_default(),
        );
        pinned.extend(keys.context(|| {
            format!("the pin `{}` is damaged; push it again, or give `--unpin`", pin.name)
        })?);
    }

    let (first, rest): (Vec<_>, Vec<_>) = packages
        .iter()
        .partition(|package| pinned.contains(&package.key) || package.is(&policy.keep));
    let is_young = |package: &&Package| {
        policy
            .max_age_seconds
            .is_none_or(|age| settings::now().saturating_sub(package.pushed) < age)
    };
    let mut kept = BTreeSet::new();
    let mut needed = HashSet::new();
    let mut result = Collected::default();
    for (order, package) in
        first.iter().copied().chain(rest.into_iter().filter(is_young)).enumerate()
    {
        let keys = closure(package.key, &sound, &kept);
        let extras = |key: &Digest| {
            sound[key]
                .sources
                .files
                .iter()
                .map(|file| (Shelf::Files, file.to_string()))
                .chain([(Shelf::Sources, key.to_string())])
        };
        let files = keys.iter().flat_map(|key| sound[key].files.iter().cloned().chain(extras(key)));
        let files: HashSet<_> = files.filter(|file| !needed.contains(file)).collect();
        let bytes =
            result.kept_bytes + files.iter().filter_map(|file| sizes.get(file)).sum::<u64>();
        if order >= first.len() && policy.max_bytes.is_some_and(|limit| bytes > limit) {
            break;
        }
        result.kept_bytes = bytes;
        kept.extend(keys);
        needed.extend(files);
    }

    let gone: Vec<_> = packages.iter().filter(|package| !kept.contains(&package.key)).collect();
    let unneeded: Vec<_> = sizes.keys().filter(|file| !needed.contains(file)).cloned().collect();
    if let Some(lease) = lease {
        let records: Vec<_> =
            gone.iter().map(|package| (Shelf::Records, package.key.to_string())).collect();
        let pins: Vec<_> = policy
            .unpin
            .iter()
            .filter(|name| Shelf::Pins.accepts(name))
            .map(|name| (Shelf::Pins, name.clone()))
            .collect();
        for files in [&pins, &records, &unneeded] {
            parallel::map(files, REQUESTS, |(shelf, name)| {
                lease.confirm().and_then(|()| cache.backend.delete(*shelf, name))
            })?;
        }
    }
    let name = |package: &&Package| match &package.signed {
        Some(signed) => signed.record().spec.clone(),
        None if package.is_newer => format!("{} (of a newer mlstore)", package.key),
        None => format!("{} (damaged)", package.key),
    };
    let freed_bytes = unneeded.iter().map(|file| sizes[file]).sum();
    Ok(Collected {
        removed: gone.iter().map(name).collect(),
        kept: kept.len(),
        freed_bytes,
        ..result
    })
}

/// What `key` needs beyond `kept`. Nothing, if it lacks something that it needs to run.
fn closure(
    key: Digest,
    sound: &BTreeMap<Digest, &Package>,
    kept: &BTreeSet<Digest>,
) -> BTreeSet<Digest> {
    let mut pending = vec![key];
    let mut found = BTreeSet::new();
    while let Some(key) = pending.pop() {
        let Some(package) = sound.get(&key) else { return BTreeSet::new() };
        if !kept.contains(&key) && found.insert(key) {
            pending.extend(package.references().chain(
                package.sources.packages.iter().copied().filter(|key| sound.contains_key(key)),
            ));
        }
    }
    found
}

/// Fails for a package of a newer format, and for one that cannot be reached.
fn read(cache: &Cache, key: &Digest, object: &Object) -> Result<Package> {
    let mut package = Package::unread(*key, object);
    let bytes = cache.get(Shelf::Records, key)?;
    let signed = match bytes.map(|bytes| Signed::decode(&bytes, key)) {
        Some(Ok(signed)) => signed,
        Some(Err(error)) if error.is_newer_format() => return Err(error),
        _ => return Ok(package),
    };
    let file = (Shelf::Indexes, signed.statement.index.to_string());
    if let Some(index) = unless_damaged(cache.index(&signed))? {
        package.files =
            index.packs.iter().map(|pack| (Shelf::Packs, pack.to_string())).chain([file]).collect();
        package.sources = cache
            .get(Shelf::Sources, key)?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        package.signed = Some(signed);
    }
    Ok(package)
}
