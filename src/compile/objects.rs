//! The compile cache. What ccache used or made in one build is kept as one package of the store,
//! so it is hashed, verified, signed and pulled like any other. The next builds of a package of
//! that name and platform may read it, and no other build sees it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use mlstore_store::{
    Digest, Entry, Exports, Folder, PrefixName, Provenance, Record, Store, Tree, files,
};
use rayon::prelude::*;

use crate::error::Result;
use crate::model::Id;
use crate::plan::Node;

const NAME: &str = "compile-objects";
/// How many earlier builds one build draws on.
const OFFERED: usize = 4;
/// ccache names each entry by this many hexadecimal digits.
const ENTRY_DIGITS: usize = 40;

/// The name under which the objects of `package` are kept. A cache remembers the last push of each
/// version, so variants get versions of their own.
pub fn id_for(package: &Id) -> Id {
    let variants = Vec::from_iter(package.variants.iter().map(String::as_str)).join("+");
    Id {
        name: NAME.into(),
        platform: package.platform,
        version: Digest::of(format!("{}+{variants}", package.name)).short()[..12].into(),
        variants: [package.name.clone()].into(),
    }
}

pub fn is_objects(record: &Record) -> bool {
    record.spec.starts_with(NAME) && record.description.starts_with(&description(""))
}

fn description(key: impl std::fmt::Display) -> String {
    format!("What was compiled for the key {key}")
}

/// Whether a build of this very node has left them.
pub fn are_of(record: &Record, node: &Node) -> bool {
    record.description == description(node.key)
}

/// The newest come first. What cannot be read is left to `verify`.
fn all(store: &Store) -> Result<Vec<Record>> {
    let is_named = |path: &&std::path::PathBuf| files::name(path).contains(NAME);
    let prefixes = store.entries(Folder::Prefixes)?;
    let starts = HashSet::<&str>::from_iter(
        prefixes.iter().filter(is_named).map(|path| &files::name(path)[..32]),
    );
    let mut keys = if starts.is_empty() { Vec::new() } else { store.keys()? };
    keys.retain(|key| starts.contains(&*key.short()));
    let mut records = Vec::from_iter(keys.iter().filter_map(|key| store.present(key).ok()?));
    records.retain(is_objects);
    records.sort_by_cached_key(|record| {
        let file = store.file(Folder::Records, record.key);
        Reverse(file.metadata().and_then(|found| found.modified()).ok())
    });
    Ok(records)
}

/// All that builds of the node's name and platform have left, the newest first.
pub fn of_package(store: &Store, node: &Node) -> Result<Vec<Record>> {
    let wanted = id_for(node.id());
    let is_wanted = |id: Id| id.platform == wanted.platform && id.variants == wanted.variants;
    let mut records = all(store)?;
    records.retain(|record| record.spec.parse().is_ok_and(is_wanted));
    Ok(records)
}

/// What a build of the node may read: the last builds, and the team's last.
pub fn offered_to(store: &Store, node: &Node) -> Result<Vec<Record>> {
    let mut records = of_package(store, node)?;
    let older = records.split_off(OFFERED.min(records.len()));
    if records.iter().all(|record| record.made.pulled_from.is_none()) {
        records.extend(older.into_iter().find(|record| record.made.pulled_from.is_some()));
    }
    Ok(records)
}

/// Keeps the entries of ccache's `folder`, together with all those of `carried`.
pub fn keep(
    store: &Store,
    node: &Node,
    folder: &Path,
    carried: &[&Record],
    made: Provenance,
) -> Result<()> {
    let staging = store.stage()?;
    let mut entries = BTreeMap::new();
    for record in carried.iter().rev() {
        entries.extend(store.tree(&record.tree)?.files().map(|(path, blob)| (path.clone(), *blob)));
    }
    // The build could have put anything there, so only plain files with entries' names count.
    let found = walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(3).max_depth(3);
    let found = Vec::from_iter(found.into_iter().flatten().filter(|it| it.file_type().is_file()));
    let named = found.par_iter().filter_map(|item| {
        let name = item.path().strip_prefix(folder).ok()?.to_str()?.replace('/', "");
        let is_entry = name.len() == ENTRY_DIGITS && name.bytes().all(|c| c.is_ascii_hexdigit());
        is_entry.then_some((name, item.path()))
    });
    let add = |(name, path): (String, &Path)| {
        Ok((name.parse()?, staging.add(fs_err::File::open(path)?, false)?))
    };
    let own = named.map(add).collect::<Result<Vec<_>>>()?;
    if own.is_empty() {
        return Ok(());
    }
    entries.extend(own);
    let mut tree = Tree::default();
    for (name, blob) in entries {
        tree.insert(name, Entry::File(blob))?;
    }

    let id = id_for(node.id());
    let key = Digest::of(format!("{id} {} {}", node.key, tree.digest()));
    let record = Record {
        version: Record::VERSION,
        key,
        spec: id.to_string(),
        prefix: PrefixName::new(&key, NAME, &id.version)?,
        tree: tree.digest(),
        size: tree.size(),
        description: description(node.key),
        references: Vec::new(),
        exports: Exports::default(),
        made,
    };
    let _hold = store.hold(&[key])?;
    let _lock = store.lock_key(&key, || ())?;
    Ok(staging.lay_out_as(tree, &record)?.admit(&record)?)
}

/// Each package of objects, the newest first, with the bytes that it and the newer ones take.
fn sizes(store: &Store) -> Result<Vec<(Digest, u64)>> {
    let mut seen = HashSet::new();
    let mut total = 0;
    let with_total = |record: Record| {
        let tree = store.tree(&record.tree).unwrap_or_default();
        total += tree.files().filter(|it| seen.insert(*it.1)).map(|it| it.1.size).sum::<u64>();
        (record.key, total)
    };
    Ok(all(store)?.into_iter().map(with_total).collect())
}

pub fn total_bytes(store: &Store) -> Result<u64> {
    Ok(sizes(store)?.last().map_or(0, |(_, total)| *total))
}

/// Deletes the oldest until the rest fits in `limit` bytes.
pub fn trim(store: &Store, limit: u64) -> Result<()> {
    let over = sizes(store)?.into_iter().filter(|(_, total)| *total > limit);
    let over = Vec::from_iter(over.map(|(key, _)| key));
    if !over.is_empty() {
        store.evict(&over)?;
    }
    Ok(())
}
