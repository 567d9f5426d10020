//! Sending packages to a cache. A record goes last, so that a cut-off push leaves nothing valid.
//!
//! Files rot, so every piece that a push counts on and has not sent itself is read back.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use bytes::Bytes;
use mlstore_store::{Digest, Provenance, Record, Store};
use serde::{Deserialize, Serialize};

use super::access::unless_damaged;
use super::backend::Shelf;
use super::index::Index;
use super::lease::{Lease, Role, with_lease};
use super::pack::{self, Stock};
use super::pack_reader::read_pack;
use super::signed::{Signed, Statement};
use super::{Cache, SecretKey};
use crate::error::{Context, Result, bail};
use crate::report::Reporter;

use crate::{binary, parallel, words};

/// Pieces are looked for in the last push of the same package, and in this many others.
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
            bail!("`{}` comes from a resumed build, and is never pushed", record.spec; "`mlstore build --check` on it builds from the start, and clears the mark if the result is the same");
        }
    }
    if let Some((name, _)) = upload.pin.as_ref().filter(|(name, _)| !Shelf::Pins.accepts(name)) {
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
    /// A record of the same tree, whose index or pieces are missing or wrong.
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
            let known = self.names(Shelf::Inputs)?;
            let inputs: Vec<_> =
                upload.inputs.iter().filter(|bytes| !known.contains(&Digest::of(bytes))).collect();
            parallel::map(&inputs, REQUESTS, |bytes| {
                self.cache.put(Shelf::Inputs, Digest::of(bytes), bytes.to_vec())
            })?;
            let records: Vec<_> = missing.iter().map(|(record, _)| *record).collect();
            let mut stock = self.take_stock(&records)?;
            for (record, presence) in missing {
                let is_ours = self
                    .send(record, presence, &mut stock)
                    .context(|| format!("`{}`", record.spec))?;
                if is_ours {
                    pushed.specs.push(record.spec.clone());
                } else if self.presence(record, upload)? != Presence::There {
                    bail!("another push of `{}` got in the way", record.spec; "push again");
                }
            }
            pushed.bytes += stock.sent_bytes;
        }
        if let Some((name, keys)) = &upload.pin {
            self.cache.put(Shelf::Pins, name, serde_json::to_vec(keys)?)?;
        }
        self.lease.confirm().map(|()| pushed)
    }

    fn presence(&self, record: &Record, upload: &Upload) -> Result<Presence> {
        let Some(bytes) = self.cache.get(Shelf::Records, record.key)? else {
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
        let is_needed = upload
            .records
            .iter()
            .flat_map(|other| &other.references)
            .any(|reference| reference.key == record.key);
        if theirs.record().tree != record.tree && is_needed {
            bail!("it has `{}` with another tree than what depends on it here was built with", record.spec; "delete yours and pull theirs, or {remedy}");
        } else if theirs.record().tree != record.tree && !is_whole {
            bail!("it has `{}` with another tree, and damaged", record.spec; "{remedy}");
        } else if !is_whole {
            self.reporter
                .warn(&format!("{} is damaged in the cache, and is sent again", record.spec));
            return Ok(Presence::Damaged);
        } else if theirs.record().tree != record.tree {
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
        Ok(self.damaged_packs(&index, |_| true)?.is_empty())
    }

    /// Reads the pieces of `index` that lie in the packs in doubt, as a pull would.
    fn damaged_packs(
        &self,
        index: &Index,
        is_in_doubt: impl Fn(&Digest) -> bool,
    ) -> Result<HashSet<Digest>> {
        let pieces = Vec::from_iter(BTreeSet::from_iter(index.blobs.values().flatten().copied()));
        let packs: Vec<_> = pieces
            .chunk_by(|a, b| a.pack == b.pack)
            .map(|pieces| (index.packs[pieces[0].pack as usize], pieces))
            .filter(|(pack, _)| is_in_doubt(pack))
            .collect();
        let damaged = parallel::map(&packs, REQUESTS, |(pack, pieces)| {
            let outcome = read_pack(self.cache, pack, pieces, |_, _| Ok(()));
            Ok(unless_damaged(outcome)?.is_none().then_some(*pack))
        })?;
        Ok(damaged.into_iter().flatten().collect())
    }

    fn names(&self, shelf: Shelf) -> Result<HashSet<Digest>> {
        Ok(self.cache.hashes(shelf)?.into_iter().map(|(name, _)| name).collect())
    }

    fn take_stock(&self, wanted: &[&Record]) -> Result<Stock> {
        let mut stock = Stock::default();
        let packs = self.names(Shelf::Packs)?;
        let mut keys: BTreeSet<_> = self
            .cache
            .hashes(Shelf::Records)?
            .into_iter()
            .take(RECENT_RECORDS)
            .map(|(key, _)| key)
            .collect();
        if keys.len() == RECENT_RECORDS {
            keys.extend(
                parallel::map(wanted, REQUESTS, |record| Ok(self.cache.latest(&record.spec)))?
                    .into_iter()
                    .flatten(),
            );
        }
        for some in Vec::from_iter(keys).chunks(REQUESTS) {
            // What cannot be read only means that more is sent.
            let read = |key| {
                Ok(self
                    .cache
                    .record(key)
                    .ok()
                    .flatten()
                    .and_then(|signed| self.cache.index(&signed).ok()))
            };
            let indexes = parallel::map(some, REQUESTS, read)?.into_iter().flatten();
            indexes
                .filter(|index| index.packs.iter().all(|pack| packs.contains(pack)))
                .for_each(|index| stock.learn(index));
        }
        Ok(stock)
    }

    /// Sends pieces until all that the index names are sound.
    fn send_pieces(&self, record: &Record, stock: &mut Stock) -> Result<Index> {
        loop {
            let task = self.reporter.start(&format!("pushing {}", record.spec), Some(record.size));
            let tree = self.store.tree(&record.tree)?;
            let index = pack::send(self.cache, self.store, tree, stock, &*task)?;
            let damaged = self.damaged_packs(&index, |pack| !stock.has_sent(pack))?;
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
            stock.forget(&damaged);
        }
    }

    /// False if another push has written the record first.
    fn send(&self, record: &Record, presence: Presence, stock: &mut Stock) -> Result<bool> {
        let index = self.send_pieces(record, stock)?;
        let pieces: BTreeSet<_> = index.blobs.values().flatten().collect();
        let bytes = index.encode()?;
        let made = Provenance { pulled_from: None, ..record.made.clone() };
        let download = pieces.iter().map(|piece| u64::from(piece.length)).sum();
        let statement = Statement {
            record: Record { made, ..record.clone() },
            index: Digest::of(&bytes),
            download,
        };
        self.cache.put(Shelf::Indexes, statement.index, bytes)?;
        self.cache.put(
            Shelf::Latest,
            record.spec.split('+').next().unwrap_or_default(),
            record.key.to_string(),
        )?;
        self.lease.confirm()?;
        if presence == Presence::Damaged {
            self.cache.backend.delete(Shelf::Records, &record.key.to_string())?;
        }
        self.cache.put(Shelf::Records, record.key, statement.sign(self.key)?)
    }

    fn send_sources(&self, upload: &Upload) -> Result<u64> {
        if upload.sources.is_empty() {
            return Ok(0);
        }
        let known = self.names(Shelf::Files)?;
        let files: BTreeSet<_> = upload
            .sources
            .iter()
            .flat_map(|(_, sources)| &sources.files)
            .filter(|file| !known.contains(file))
            .collect();
        let _task = self
            .reporter
            .start(&format!("pushing {}", words::count(files.len(), "download")), None);
        let sizes = parallel::map(&Vec::from_iter(files), 2, |file| {
            let bytes = Bytes::from_owner(binary::map(&upload.downloads.join(file.to_string()))?);
            self.cache.put(Shelf::Files, file, bytes.clone()).map(|_| bytes.len() as u64)
        })?;
        parallel::map(&upload.sources, REQUESTS, |(key, sources)| {
            self.cache.put(Shelf::Sources, key, serde_json::to_vec(sources)?)
        })?;
        Ok(sizes.iter().sum())
    }
}
