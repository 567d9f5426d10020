//! Which packages `cache gc` keeps. Nothing here reads a cache or a clock.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mlstore_store::Digest;

use super::backend::ObjectKind;
use super::push::Sources;
use crate::model::{Id, Spec};

/// A shorter word is not taken for the start of a key.
const MIN_KEY_DIGITS: usize = 8;

#[derive(Default)]
pub struct Policy {
    pub max_age_seconds: Option<u64>,
    pub max_bytes: Option<u64>,
    /// Packages that stay whatever their age and size, as specs, starts of keys, or signers.
    pub keep: Vec<String>,
    /// Packages that go even if they are kept or pinned, named in the same ways.
    pub drop: Vec<String>,
    /// The names of pins to delete.
    pub unpin: Vec<String>,
    /// Hash every pack, and drop the packages of a damaged one.
    pub verify: bool,
    pub dry_run: bool,
}

/// A file in a cache, as its kind and its name.
pub type File = (ObjectKind, String);

/// What reading a package's record and index gave.
pub enum Reading {
    Read { id: Id, signer: String },
    NewerFormat,
    Damaged,
}

pub struct Package {
    pub key: Digest,
    /// When its record was written, in seconds since 1970.
    pub pushed: u64,
    pub reading: Reading,
    /// The packages that it cannot run without.
    pub references: Vec<Digest>,
    /// Its index and its packs.
    pub files: Vec<File>,
    /// What it was made from. These are kept with it, but need not be there.
    pub sources: Sources,
}

impl Package {
    /// A package of which nothing has been read.
    pub fn new(key: Digest, pushed: u64) -> Self {
        Self {
            key,
            pushed,
            reading: Reading::Damaged,
            references: Vec::new(),
            files: Vec::new(),
            sources: Sources::default(),
        }
    }

    /// Whether one of `words` is its spec, the start of its key, or its signer.
    pub fn matches(&self, words: &[String]) -> bool {
        words.iter().any(|word| {
            let is_key = word.len() >= MIN_KEY_DIGITS && self.key.to_string().starts_with(word);
            let Reading::Read { id, signer } = &self.reading else { return is_key };
            is_key || signer == word || word.parse::<Spec>().is_ok_and(|spec| spec.describes(id))
        })
    }

    fn files_with_sources(&self) -> impl Iterator<Item = File> {
        let downloads = self.sources.files.iter().map(|file| (ObjectKind::Files, file.to_string()));
        let list = (ObjectKind::Sources, self.key.to_string());
        self.files.iter().cloned().chain(downloads).chain([list])
    }
}

/// What a cache holds.
#[derive(Default)]
pub struct Inventory {
    /// The newest comes first.
    pub packages: Vec<Package>,
    /// The size of each index, pack, download and list of sources.
    pub sizes: HashMap<File, u64>,
    pub damaged: HashSet<File>,
    /// The keys in the pins that stay.
    pub pinned: HashSet<Digest>,
}

impl Inventory {
    fn is_whole(&self, package: &Package) -> bool {
        let is_sound = |file| self.sizes.contains_key(file) && !self.damaged.contains(file);
        matches!(package.reading, Reading::Read { .. }) && package.files.iter().all(is_sound)
    }
}

/// What stays in a cache. All else goes.
#[derive(Default)]
pub struct Kept {
    pub keys: BTreeSet<Digest>,
    pub files: HashSet<File>,
    pub bytes: u64,
}

impl Policy {
    /// Takes the packages that are pinned or named in `keep`, and then the young ones, newest
    /// first, until one does not fit. Each comes with all that it needs.
    pub fn decide(&self, inventory: &Inventory, now: u64) -> Kept {
        let packages = &inventory.packages;
        let mut usable: BTreeMap<_, _> = packages
            .iter()
            .filter(|package| inventory.is_whole(package) && !package.matches(&self.drop))
            .map(|package| (package.key, package))
            .collect();
        drop_incomplete(&mut usable);
        let is_protected = |package: &Package| {
            inventory.pinned.contains(&package.key) || package.matches(&self.keep)
        };
        let is_young = |package: &&Package| {
            self.max_age_seconds.is_none_or(|limit| now.saturating_sub(package.pushed) < limit)
        };
        let (protected, others): (Vec<_>, Vec<_>) =
            packages.iter().partition(|package| is_protected(package));

        let mut kept = Kept::default();
        for package in protected.into_iter().chain(others.into_iter().filter(is_young)) {
            let keys = closure(package.key, &usable, &kept.keys);
            let files = keys.iter().flat_map(|key| usable[key].files_with_sources());
            let files: HashSet<_> = files.filter(|file| !kept.files.contains(file)).collect();
            let bytes: u64 = files.iter().filter_map(|file| inventory.sizes.get(file)).sum();
            let fits = self.max_bytes.is_none_or(|limit| kept.bytes + bytes <= limit);
            if !fits && !is_protected(package) {
                break;
            }
            kept.keys.extend(keys);
            kept.files.extend(files);
            kept.bytes += bytes;
        }
        kept
    }
}

/// Takes out each package that lacks one that it runs with, however far down.
fn drop_incomplete(usable: &mut BTreeMap<Digest, &Package>) {
    let mut users = HashMap::<_, Vec<_>>::new();
    for (key, package) in usable.iter() {
        package.references.iter().for_each(|other| users.entry(*other).or_default().push(*key));
    }
    let mut lost = Vec::from_iter(users.keys().filter(|key| !usable.contains_key(key)).copied());
    while let Some(key) = lost.pop() {
        let users = users.remove(&key).unwrap_or_default();
        lost.extend(users.into_iter().filter(|user| usable.remove(user).is_some()));
    }
}

/// The package `key` and all that it needs, without those that are `kept` already.
/// The result is empty if it is not `usable`.
fn closure(
    key: Digest,
    usable: &BTreeMap<Digest, &Package>,
    kept: &BTreeSet<Digest>,
) -> BTreeSet<Digest> {
    let mut pending = vec![key];
    let mut found = BTreeSet::new();
    while let Some(key) = pending.pop() {
        let Some(package) = usable.get(&key) else { return BTreeSet::new() };
        if !kept.contains(&key) && found.insert(key) {
            pending.extend(&package.references);
            pending.extend(package.sources.packages.iter().filter(|key| usable.contains_key(key)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1000;
    const NAMES: [&str; 3] = ["new", "middle", "old"];

    fn pack(name: &str) -> File {
        (ObjectKind::Packs, name.into())
    }

    /// Three packages that are 10, 20 and 30 seconds old, each with a pack of 100 bytes.
    fn cache() -> Inventory {
        let mut inventory = Inventory::default();
        for (name, age) in NAMES.into_iter().zip([10, 20, 30]) {
            let id = format!("{name}-linux-x86_64@1.2").parse().unwrap();
            inventory.sizes.insert(pack(name), 100);
            inventory.packages.push(Package {
                reading: Reading::Read { id, signer: format!("signer:{name}") },
                files: vec![pack(name)],
                ..Package::new(Digest::of(name), NOW - age)
            });
        }
        inventory
    }

    fn kept(policy: Policy, inventory: &Inventory) -> Vec<&'static str> {
        let keys = policy.decide(inventory, NOW).keys;
        NAMES.into_iter().filter(|name| keys.contains(&Digest::of(name))).collect()
    }

    fn max_age(seconds: u64) -> Policy {
        Policy { max_age_seconds: Some(seconds), ..Policy::default() }
    }

    fn max_size(bytes: u64) -> Policy {
        Policy { max_bytes: Some(bytes), ..Policy::default() }
    }

    fn dropping(word: &str) -> Policy {
        Policy { drop: vec![word.into()], ..Policy::default() }
    }

    #[test]
    fn without_limits_only_the_files_of_no_package_go() {
        let mut cache = cache();
        cache.sizes.insert(pack("stray"), 7);
        let kept = Policy::default().decide(&cache, NOW);
        assert_eq!((kept.keys.len(), kept.bytes), (3, 300));
        assert!(!kept.files.contains(&pack("stray")));
    }

    #[test]
    fn a_package_goes_when_it_reaches_the_age() {
        assert_eq!(kept(max_age(21), &cache()), ["new", "middle"]);
        assert_eq!(kept(max_age(20), &cache()), ["new"]);
    }

    #[test]
    fn the_newest_stay_until_one_does_not_fit() {
        let mut cache = cache();
        assert_eq!(kept(max_size(200), &cache), ["new", "middle"]);
        cache.sizes.insert(pack("middle"), 101);
        assert_eq!(kept(max_size(200), &cache), ["new"]);
    }

    #[test]
    fn a_shared_pack_counts_once() {
        let mut cache = cache();
        cache.packages[1].files = vec![pack("new")];
        assert_eq!(kept(max_size(100), &cache), ["new", "middle"]);
    }

    #[test]
    fn a_package_is_kept_by_its_spec_key_or_signer() {
        let key = Digest::of("old").to_string();
        let keeping = |word: &str| Policy { keep: vec![word.into()], ..max_age(0) };
        for word in ["old", "old@1", &key[..8], "signer:old"] {
            assert_eq!(kept(keeping(word), &cache()), ["old"], "{word}");
        }
        for word in ["old@2", &key[..7]] {
            assert!(kept(keeping(word), &cache()).is_empty(), "{word}");
        }
    }

    #[test]
    fn a_pin_outranks_the_limits_but_not_a_drop() {
        let mut cache = cache();
        cache.pinned.insert(Digest::of("old"));
        assert_eq!(kept(max_age(0), &cache), ["old"]);
        assert_eq!(kept(max_size(0), &cache), ["old"]);
        assert_eq!(kept(max_size(200), &cache), ["new", "old"]);
        assert_eq!(kept(dropping("old"), &cache), ["new", "middle"]);
    }

    #[test]
    fn a_package_keeps_what_it_runs_with_and_goes_without_it() {
        let mut cache = cache();
        cache.packages[0].references.push(Digest::of("old"));
        assert_eq!(kept(max_age(15), &cache), ["new", "old"]);
        assert_eq!(kept(dropping("old"), &cache), ["middle"]);
    }

    #[test]
    fn a_package_keeps_what_it_was_made_from_but_stays_without_it() {
        let mut cache = cache();
        cache.packages[0].sources.packages.insert(Digest::of("old"));
        assert_eq!(kept(max_age(15), &cache), ["new", "old"]);
        assert_eq!(kept(dropping("old"), &cache), ["new", "middle"]);
        cache.packages[2].references.push(Digest::of("lost"));
        assert_eq!(kept(Policy::default(), &cache), ["new", "middle"]);
    }

    #[test]
    fn a_package_that_is_not_whole_goes_even_if_it_is_pinned() {
        let mut cache = cache();
        cache.pinned.extend(NAMES.map(Digest::of));
        cache.sizes.remove(&pack("new"));
        cache.damaged.insert(pack("middle"));
        cache.packages[2].reading = Reading::Damaged;
        assert!(kept(Policy::default(), &cache).is_empty());
    }
}
