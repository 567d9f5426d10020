//! Sending packages to a cache. A record goes last, so that a cut-off push leaves nothing valid.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use bytes::Bytes;
use mlstore_store::{Digest, Provenance, Record, Store};
use serde::{Deserialize, Serialize};

use super::backend::Shelf;
use super::lease::{Lease, Role, with_lease};
use super::pack::{self, Stock};
use super::signed::Statement;
use super::{Cache, SecretKey};
use crate::error::{Context, Result, bail};
use crate::report::Reporter;
use crate::sandbox::Backend;
use crate::{binary, parallel, words};

/// Pieces are looked for in the last push of the same package, and in this many others.
const RECENT_RECORDS: usize = 100;
const REQUESTS: usize = 8;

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
    pub allow_landlock: bool,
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
        } else if record.made.sandbox.as_deref() == Some(Backend::Landlock.name())
            && !upload.allow_landlock
        {
            bail!("`{}` was built under landlock, which uses the host's loader and shell", record.spec; "push it all the same with `--allow-landlock`");
        }
    }
    if let Some((name, _)) = upload.pin.as_ref().filter(|(name, _)| !Shelf::Pins.accepts(name)) {
        bail!("`{name}` cannot name a pin"; "use letters, digits, `-`, `.` and `_`");
    }
    let work = |lease: &Lease| Pusher { cache, store, key, reporter, lease }.push(upload);
    with_lease(cache, Role::Push, reporter, work)
        .context(|| format!("cannot push to `{}`", cache.address))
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
        let present =
            parallel::map(&upload.records, REQUESTS, |record| self.is_there(record, upload))?;
        let missing: Vec<_> = upload
            .records
            .iter()
            .zip(present)
            .filter(|(_, there)| !there)
            .map(|(record, _)| record)
            .collect();
        let mut pushed = Pushed { bytes: self.send_sources(upload)?, ..Pushed::default() };
        if !missing.is_empty() {
            let known = self.names(Shelf::Inputs)?;
            let inputs: Vec<_> =
                upload.inputs.iter().filter(|bytes| !known.contains(&Digest::of(bytes))).collect();
            parallel::map(&inputs, REQUESTS, |bytes| {
                self.cache.put(Shelf::Inputs, Digest::of(bytes), bytes.to_vec())
            })?;
            let mut stock = self.take_stock(&missing)?;
            for record in missing {
                self.send(record, &mut stock).context(|| format!("`{}`", record.spec))?;
                pushed.specs.push(record.spec.clone());
            }
            pushed.bytes += stock.sent_bytes;
        }
        if let Some((name, keys)) = &upload.pin {
            self.cache.put(Shelf::Pins, name, serde_json::to_vec(keys)?)?;
        }
        self.lease.confirm().map(|()| pushed)
    }

    fn is_there(&self, record: &Record, upload: &Upload) -> Result<bool> {
        let Some(bytes) = self.cache.get(Shelf::Records, record.key)? else { return Ok(false) };
        let remedy = format!(
            "remove it with `mlstore cache gc {} --drop {}`",
            self.cache.address, record.key
        );
        let theirs = super::signed::Signed::decode(&bytes, &record.key)
            .map_err(|error| error.context(format!("`{}`", record.spec)).hint(&remedy))?;
        let is_needed = upload
            .records
            .iter()
            .flat_map(|other| &other.references)
            .any(|reference| reference.key == record.key);
        if theirs.record().tree != record.tree && is_needed {
            bail!("it has `{}` with another tree than what depends on it here was built with", record.spec; "delete yours and pull theirs, or {remedy}");
        } else if theirs.record().tree != record.tree {
            self.reporter
                .warn(&format!("the cache has `{}` with another tree, which stays", record.spec));
        } else if theirs.signer != self.key.public() {
            self.reporter
                .note(&format!("{} is there already, signed by {}", record.spec, theirs.signer));
        }
        Ok(true)
    }

    fn names(&self, shelf: Shelf) -> Result<HashSet<Digest>> {
        Ok(self.cache.hashes(shelf)?.into_iter().map(|(name, _)| name).collect())
    }

    fn take_stock(&self, wanted: &[&Record]) -> Result<Stock> {
        let (mut stock, packs) = (Stock::default(), self.names(Shelf::Packs)?);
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

    fn send(&self, record: &Record, stock: &mut Stock) -> Result<()> {
        let task = self.reporter.start(&format!("pushing {}", record.spec), Some(record.size));
        let index =
            pack::send(self.cache, self.store, self.store.tree(&record.tree)?, stock, &*task)?;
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
        self.cache.put(Shelf::Records, record.key, statement.sign(self.key)?).map(drop)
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
