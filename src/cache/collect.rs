//! `cache gc`: reading what a cache holds, and deleting what the policy does not keep.

use std::collections::{HashMap, HashSet};

use mlstore_store::Digest;

use super::access::{Cache, unless_damaged};
use super::backend::ObjectKind;
use super::lease::{Lease, Role, with_lease};
use super::policy::{File, Inventory, Package, Policy, Reading};
use super::signed::Signed;
use crate::error::{Result, WithContext};
use crate::report::Reporter;
use crate::{derived, parallel, settings};

const REQUESTS: usize = 8;
/// The kinds of file that stay only while a package needs them.
const CONTENT: [ObjectKind; 4] =
    [ObjectKind::Indexes, ObjectKind::Packs, ObjectKind::Sources, ObjectKind::Files];

#[derive(Default)]
pub struct Collected {
    pub removed: Vec<String>,
    pub kept: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

pub fn collect(cache: &Cache, policy: &Policy, reporter: &dyn Reporter) -> Result<Collected> {
    // A mistyped folder must not be made.
    let outcome = cache.get(ObjectKind::Pins, "none").and_then(|_| match policy.dry_run {
        true => sweep(cache, policy, None),
        false => with_lease(cache, Role::Gc, reporter, |lease| sweep(cache, policy, Some(lease))),
    });
    outcome.context(|| format!("cannot collect `{}`", cache.address))
}

/// Without a lease it is a dry run, and deletes nothing.
fn sweep(cache: &Cache, policy: &Policy, lease: Option<&Lease>) -> Result<Collected> {
    if lease.is_some() {
        cache.backend.clear_drafts()?;
    }
    let inventory = read_inventory(cache, policy)?;
    let kept = policy.decide(&inventory, settings::now());
    let Inventory { packages, sizes, .. } = &inventory;
    let gone: Vec<_> = packages.iter().filter(|other| !kept.keys.contains(&other.key)).collect();
    let unneeded: Vec<_> =
        sizes.keys().filter(|file| !kept.files.contains(file)).cloned().collect();
    if let Some(lease) = lease {
        let pins = policy.unpin.iter().filter(|name| ObjectKind::Pins.accepts(name));
        let pins: Vec<_> = pins.map(|name| (ObjectKind::Pins, name.clone())).collect();
        let records: Vec<_> =
            gone.iter().map(|package| (ObjectKind::Records, package.key.to_string())).collect();
        // In this order, a run that is cut off leaves no record without its files.
        for files in [&pins, &records, &unneeded] {
            parallel::map(files, REQUESTS, |(kind, name)| {
                lease.confirm()?;
                cache.backend.delete(*kind, name)
            })?;
        }
    }
    let name = |package: &Package| match &package.reading {
        Reading::Read { id, .. } => id.to_string(),
        Reading::NewerFormat => format!("{} (of a newer mlstore)", package.key),
        Reading::Damaged => format!("{} (damaged)", package.key),
    };
    Ok(Collected {
        removed: gone.into_iter().map(name).collect(),
        kept: kept.keys.len(),
        freed_bytes: unneeded.iter().map(|file| sizes[file]).sum(),
        kept_bytes: kept.bytes,
    })
}

fn read_inventory(cache: &Cache, policy: &Policy) -> Result<Inventory> {
    let mut sizes = HashMap::new();
    for kind in CONTENT {
        for object in cache.backend.list(kind)? {
            sizes.insert((kind, object.name), object.size);
        }
    }
    let damaged = if policy.verify { damaged_packs(cache, &sizes)? } else { HashSet::new() };
    let records = cache.hashes(ObjectKind::Records)?;
    let mut packages = parallel::map(&records, REQUESTS, |(key, object)| {
        let newer =
            Package { reading: Reading::NewerFormat, ..Package::new(*key, object.modified) };
        match read_package(cache, key, object.modified) {
            Err(error) if error.is_newer_format() && newer.matches(&policy.drop) => Ok(newer),
            // Any file may be one that it needs, so none can go.
            Err(error) if error.is_newer_format() => Err(error
                .context(format!("nothing was deleted, because of the package {key}"))
                .hint(format!("or delete that package with `--drop {key}`"))),
            outcome => outcome,
        }
    })?;
    tie_bytecode_to_wheels(&mut packages);
    let pinned = pinned_keys(cache, &policy.unpin)?;
    Ok(Inventory { packages, sizes, damaged, pinned })
}

/// Nothing refers to a wheel's bytecode, and yet it should stay as long as the wheel.
fn tie_bytecode_to_wheels(packages: &mut [Package]) {
    let mut by_wheel = HashMap::<_, Vec<_>>::new();
    for Package { key, reading, references, .. } in packages.iter() {
        if let (Reading::Read { id, .. }, [wheel]) = (reading, &references[..])
            && id.name == derived::Kind::Bytecode.name()
        {
            by_wheel.entry(*wheel).or_default().push(*key);
        }
    }
    for package in packages {
        package.sources.packages.extend(by_wheel.remove(&package.key).unwrap_or_default());
    }
}

fn damaged_packs(cache: &Cache, files: &HashMap<File, u64>) -> Result<HashSet<File>> {
    let is_pack = |(kind, name): &&File| *kind == ObjectKind::Packs && kind.accepts(name);
    let packs: Vec<_> = files.keys().filter(is_pack).collect();
    let damaged = parallel::map(&packs, REQUESTS, |(kind, name)| {
        let content = unless_damaged(cache.get_needed(*kind, name))?;
        Ok(content.is_none().then(|| (*kind, name.clone())))
    })?;
    Ok(damaged.into_iter().flatten().collect())
}

/// The pins in `unpin` are not read, so that a damaged one can be deleted.
fn pinned_keys(cache: &Cache, unpin: &[String]) -> Result<HashSet<Digest>> {
    let mut pinned = HashSet::new();
    let names = cache.backend.list(ObjectKind::Pins)?.into_iter().map(|pin| pin.name);
    for name in names.filter(|name| ObjectKind::Pins.accepts(name) && !unpin.contains(name)) {
        let bytes = cache.get(ObjectKind::Pins, &name)?.unwrap_or_default();
        let keys: Vec<Digest> = serde_json::from_slice(&bytes)
            .context(|| format!("the pin `{name}` is damaged; push it again, or give `--unpin`"))?;
        pinned.extend(keys);
    }
    Ok(pinned)
}

/// Fails for a package of a newer format, and for one that cannot be reached.
fn read_package(cache: &Cache, key: &Digest, pushed: u64) -> Result<Package> {
    let damaged = Package::new(*key, pushed);
    let bytes = unless_damaged(cache.get(ObjectKind::Records, key))?.flatten();
    let signed = match bytes.map(|bytes| Signed::decode(&bytes, key)) {
        Some(Ok(signed)) => signed,
        Some(Err(error)) if error.is_newer_format() => return Err(error),
        _ => return Ok(damaged),
    };
    let Some(index) = unless_damaged(cache.index(&signed))? else { return Ok(damaged) };
    let index_file = (ObjectKind::Indexes, signed.statement.index.to_string());
    let packs = index.packs.iter().map(|pack| (ObjectKind::Packs, pack.to_string()));
    let sources = cache.get(ObjectKind::Sources, key)?.unwrap_or_default();
    let record = signed.record();
    Ok(Package {
        key: *key,
        pushed,
        reading: Reading::Read { id: record.spec.parse()?, signer: signed.signer.to_string() },
        references: record.references.iter().map(|reference| reference.key).collect(),
        files: packs.chain([index_file]).collect(),
        sources: serde_json::from_slice(&sources).unwrap_or_default(),
    })
}
