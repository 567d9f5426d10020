//! Sending packages to a cache. A record goes last, so that a cut-off push leaves nothing valid.
//!
//! Files rot, so every chunk that a push counts on and has not sent itself is read back.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use bytes::Bytes;
use mlstore_store::{Digest, Provenance, Record, Store};
use serde::{Deserialize, Serialize};

use super::access::{Cache, unless_damaged};
use super::backend::ObjectKind;
use super::index::Index;
use super::keys::SecretKey;
use super::lease::{Lease, Role, with_lease};
use super::pack::{self, KnownChunks};
use super::pack_reader::read_pack;
use super::signed::{Signed, Statement};
use crate::error::{Result, WithContext, bail};
use crate::model::Id;
use crate::report::Reporter;
use crate::{binary, parallel, words};

/// Chunks are looked for in the last push of the same package, and in this many others.
const RECENT_RECORDS: usize = 100;
const REQUESTS: usize = 8;
const QUIET_BYTES: u64 = 64 << 20;

/// What making a package again takes. `cache gc` keeps it as long as the package.
#[derive(Default, Serialize, Deserialize)]
pub struct Sources {
    pub packages: BTreeSet<Digest>,
    pub files: BTreeSet<Digest>,
}

#[derive(Default)]
pub struct Upload {
    /// Dependencies first.
    pub records: Vec<Record>,
    /// What keys are the hashes of, so that a miss can be explained.
    pub inputs: Vec<Vec<u8>>,
    pub sources: Vec<(Digest, Sources)>,
    /// Verified downloads, under their hashes.
    pub downloads: PathBuf,
    /// A name, and the keys that `cache gc` must keep for it.
    pub pin: Option<(String, Vec<Digest>)>,
}

#[derive(Default)]
pub struct Pushed {
    pub specs: Vec<String>,
    pub bytes: u64,
}

pub fn push(
    cache: &Cache,
    store: &Store,
    upload: &Upload,
    key: &SecretKey,
    reporter: &dyn Reporter,
) -> Result<Pushed> {
    for record in &upload.records {
        store.check_references(record).context(|| format!("cannot push `{}`", record.spec))?;
        if record.made.resumed {
            bail!(
                "`{}` comes from a resumed build, so it cannot be pushed yet", record.spec;
                "`mlstore build {} --check` builds from the start; if the result is the same, it \
                 can then be pushed", record.spec
            );
        }
    }
    if let Some((name, _)) = upload.pin.as_ref().filter(|(name, _)| !ObjectKind::Pins.accepts(name))
    {
        bail!("`{name}` cannot name a pin"; "use letters, digits, `-`, `.` and `_`");
    }
    let work = |lease: &Lease| Pusher { cache, store, key, reporter, lease }.push(upload);
    with_lease(cache, Role::Push, reporter, work)
        .context(|| format!("cannot push to `{}`", cache.address))
}

/// What a cache has under a package's key.
#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Missing,
    /// A record of the same tree, whose index or chunks are missing or wrong.
    Damaged,
    There,
}

struct Pusher<'a> {
    cache: &'a Cache,
    store: &'a Store,
    key: &'a SecretKey,
    reporter: &'a dyn Reporter,
    lease: &'a Lease,
}

impl Pusher<'_> {
    fn push(&self, upload: &Upload) -> Result<Pushed> {
        let found =
            parallel::map(&upload.records, REQUESTS, |record| self.presence(record, upload))?;
        let missing: Vec<_> = std::iter::zip(&upload.records, found)
            .filter(|(_, presence)| *presence != Presence::There)
            .collect();
        let mut pushed = Pushed { bytes: self.send_sources(upload)?, ..Pushed::default() };
        if !missing.is_empty() {
            self.send_inputs(upload)?;
            let records: Vec<_> = missing.iter().map(|(record, _)| *record).collect();
            let mut known = self.known_chunks(&records)?;
            for (record, presence) in missing {
                let is_ours = self
                    .send(record, presence, &mut known)
                    .context(|| format!("`{}`", record.spec))?;
                if is_ours {
                    pushed.specs.push(record.spec.clone());
                } else if self.presence(record, upload)? != Presence::There {
                    bail!("another push of `{}` got in the way", record.spec; "push again");
                }
            }
            pushed.bytes += known.sent_bytes;
        }
        if let Some((name, keys)) = &upload.pin {
            let keys = [self.pinned_for_other_platforms(name, upload)?, keys.clone()].concat();
            self.cache.put(ObjectKind::Pins, name, serde_json::to_vec(&keys)?)?;
        }
        self.lease.confirm().map(|()| pushed)
    }

    /// A release is pushed one platform at a time, so a push replaces only its own part of a pin.
    fn pinned_for_other_platforms(&self, name: &str, upload: &Upload) -> Result<Vec<Digest>> {
        let platform = |record: &Record| record.spec.parse::<Id>().ok().map(|id| id.platform);
        let replaced = Vec::from_iter(upload.pin.iter().flat_map(|(_, keys)| {
            upload.records.iter().filter(|record| keys.contains(&record.key)).map(platform)
        }));
        let pin = self.cache.get(ObjectKind::Pins, name)?.unwrap_or_default();
        let mut kept = Vec::new();
        for key in serde_json::from_slice::<Vec<Digest>>(&pin).unwrap_or_default() {
            let bytes = unless_damaged(self.cache.get(ObjectKind::Records, key))?.flatten();
            let Some(signed) = bytes.map(|bytes| Signed::decode(&bytes, &key)) else { continue };
            // What cannot be read may be of a newer format.
            if !signed.is_ok_and(|signed| replaced.contains(&platform(signed.record()))) {
                kept.push(key);
            }
        }
        Ok(kept)
    }

    fn presence(&self, record: &Record, upload: &Upload) -> Result<Presence> {
        let Some(bytes) = self.cache.get(ObjectKind::Records, record.key)? else {
            return Ok(Presence::Missing);
        };
        let remedy = format!(
            "remove it with `mlstore cache gc {} --drop {}`",
            self.cache.address.quoted(),
            record.key
        );
        let theirs = Signed::decode(&bytes, &record.key)
            .map_err(|error| if error.is_newer_format() { error } else { error.hint(&remedy) })
            .context(|| format!("`{}`", record.spec))?;
        let is_whole = self.is_whole(&theirs).context(|| format!("`{}`", record.spec))?;
        let mut references = upload.records.iter().flat_map(|other| &other.references);
        let is_needed = references.any(|reference| reference.key == record.key);
        let has_other_tree = theirs.record().tree != record.tree;
        if has_other_tree && is_needed {
            bail!(
                "it has `{}` with another tree than what depends on it here was built with",
                record.spec;
                "delete yours and pull theirs, or {remedy}"
            );
        } else if has_other_tree && !is_whole {
            bail!("it has `{}` with another tree, and damaged", record.spec; "{remedy}");
        } else if !is_whole {
            self.reporter
                .warn(&format!("{} is damaged in the cache, and is sent again", record.spec));
            return Ok(Presence::Damaged);
        } else if has_other_tree {
            self.reporter
                .warn(&format!("the cache has `{}` with another tree, which stays", record.spec));
        } else if theirs.signer != self.key.public() {
            self.reporter
                .note(&format!("{} is there already, signed by {}", record.spec, theirs.signer));
        }
        Ok(Presence::There)
    }

    fn is_whole(&self, signed: &Signed) -> Result<bool> {
        let Some(index) = unless_damaged(self.cache.index(signed))? else { return Ok(false) };
        let label = format!("checking {} in the cache", signed.record().spec);
        // Most packages are read in no time, and a line for each would only be noise.
        let _task =
            (signed.statement.download > QUIET_BYTES).then(|| self.reporter.start(&label, None));
        Ok(damaged_packs(self.cache, &index, |_| true)?.is_empty())
    }

    fn names(&self, kind: ObjectKind) -> Result<HashSet<Digest>> {
        Ok(self.cache.backend.hashes(kind)?.into_iter().collect())
    }

    /// Learns which chunks the cache has, from its recent pushes and from those of `wanted`.
    fn known_chunks(&self, wanted: &[&Record]) -> Result<KnownChunks> {
        let packs = self.names(ObjectKind::Packs)?;
        let recent =
            self.cache.backend.hashes(ObjectKind::Records)?.into_iter().take(RECENT_RECORDS);
        let mut keys: BTreeSet<_> = recent.collect();
        if keys.len() == RECENT_RECORDS {
            let latest = |record: &&Record| Ok(self.cache.latest(&record.spec.parse()?));
            keys.extend(parallel::map(wanted, REQUESTS, latest)?.into_iter().flatten());
        }
        // An index that cannot be read only means that more is sent.
        let read_index = |key: &Digest| {
            let signed = self.cache.record(key).ok()??;
            self.cache.index(&signed).ok()
        };
        let mut known = KnownChunks::default();
        for batch in Vec::from_iter(keys).chunks(REQUESTS) {
            let indexes = parallel::map(batch, REQUESTS, |key| Ok(read_index(key)))?;
            for index in indexes.into_iter().flatten() {
                if index.packs.iter().all(|pack| packs.contains(pack)) {
                    known.learn(index);
                }
            }
        }
        Ok(known)
    }

    /// Sends chunks until all that the index names are sound.
    fn send_chunks(&self, record: &Record, known: &mut KnownChunks) -> Result<Index> {
        loop {
            let task = self.reporter.start(&format!("pushing {}", record.spec), Some(record.size));
            let tree = self.store.tree(&record.tree)?;
            let index = pack::send(self.cache, self.store, tree, known, &*task)?;
            let damaged = damaged_packs(self.cache, &index, |pack| !known.has_sent(pack))?;
            if damaged.is_empty() {
                return Ok(index);
            }
            self.reporter.warn(&format!(
                "the cache has {}; what {} needs from there is sent again\n\
                 hint: `mlstore cache gc {} --verify` drops other packages that are affected",
                words::count(damaged.len(), "damaged pack"),
                record.spec,
                self.cache.address.quoted()
            ));
            known.forget(&damaged);
        }
    }

    /// False if another push has written the record first.
    fn send(&self, record: &Record, presence: Presence, known: &mut KnownChunks) -> Result<bool> {
        let index = self.send_chunks(record, known)?;
        let chunks: BTreeSet<_> = index.blobs.values().flatten().collect();
        let bytes = index.encode()?;
        let made =
            Provenance { pulled_from: None, linked: None, unaudited: false, ..record.made.clone() };
        let download = chunks.iter().map(|chunk| u64::from(chunk.length)).sum();
        let statement = Statement {
            record: Record { made, ..record.clone() },
            index: Digest::of(&bytes),
            download,
        };
        self.cache.put(ObjectKind::Indexes, statement.index, bytes)?;
        self.cache.set_latest(&record.spec.parse::<Id>()?, &record.key)?;
        self.lease.confirm()?;
        if presence == Presence::Damaged {
            self.cache.backend.delete(ObjectKind::Records, &record.key.to_string())?;
        }
        self.cache.put(ObjectKind::Records, record.key, statement.sign(self.key)?)
    }

    fn send_inputs(&self, upload: &Upload) -> Result<()> {
        let known = self.names(ObjectKind::Inputs)?;
        let inputs: Vec<_> =
            upload.inputs.iter().filter(|bytes| !known.contains(&Digest::of(bytes))).collect();
        parallel::map(&inputs, REQUESTS, |bytes| {
            self.cache.put(ObjectKind::Inputs, Digest::of(bytes), bytes.to_vec())
        })?;
        Ok(())
    }

    /// Returns the size of the downloads that it sent.
    fn send_sources(&self, upload: &Upload) -> Result<u64> {
        if upload.sources.is_empty() {
            return Ok(0);
        }
        let known = self.names(ObjectKind::Files)?;
        let needed = upload.sources.iter().flat_map(|(_, sources)| &sources.files);
        let files: BTreeSet<_> = needed.filter(|file| !known.contains(file)).collect();
        let label = format!("pushing {}", words::count(files.len(), "download"));
        let _task = self.reporter.start(&label, None);
        let sizes = parallel::map(&Vec::from_iter(files), 2, |file| {
            let bytes = Bytes::from_owner(binary::map(&upload.downloads.join(file.to_string()))?);
            self.cache.put(ObjectKind::Files, file, bytes.clone()).map(|_| bytes.len() as u64)
        })?;
        parallel::map(&upload.sources, REQUESTS, |(key, sources)| {
            self.cache.put(ObjectKind::Sources, key, serde_json::to_vec(sources)?)
        })?;
        Ok(sizes.iter().sum())
    }
}

/// Whether a pull of the package with this key would find all that it needs.
pub fn has_whole_package(cache: &Cache, key: &Digest) -> Result<bool> {
    let Some(bytes) = cache.get(ObjectKind::Records, key)? else { return Ok(false) };
    let Ok(signed) = Signed::decode(&bytes, key) else { return Ok(false) };
    let Some(index) = unless_damaged(cache.index(&signed))? else { return Ok(false) };
    Ok(damaged_packs(cache, &index, |_| true)?.is_empty())
}

/// Reads the chunks of `index` that lie in the packs in doubt, as a pull would.
fn damaged_packs(
    cache: &Cache,
    index: &Index,
    is_in_doubt: impl Fn(&Digest) -> bool,
) -> Result<HashSet<Digest>> {
    let chunks = Vec::from_iter(BTreeSet::from_iter(index.blobs.values().flatten().copied()));
    let packs: Vec<_> = chunks
        .chunk_by(|a, b| a.pack == b.pack)
        .map(|chunks| (index.packs[chunks[0].pack as usize], chunks))
        .filter(|(pack, _)| is_in_doubt(pack))
        .collect();
    let damaged = parallel::map(&packs, REQUESTS, |(pack, chunks)| {
        let outcome = read_pack(cache, pack, chunks, |_, _| Ok(()));
        Ok(unless_damaged(outcome)?.is_none().then_some(*pack))
    })?;
    Ok(damaged.into_iter().flatten().collect())
}
