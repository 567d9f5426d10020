//! Cutting a tree's files into chunks, and sending in packs those that the cache lacks.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};

use mlstore_store::{Blob, Digest, Hasher, Store, Tree};
use rayon::prelude::*;
use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, Strategy};

use super::access::Cache;
use super::backend::ObjectKind;
use super::index::{self, Chunk, Index, MAX_CHUNK_BYTES};
use crate::error::{Error, Result, WithContext};
use crate::parallel::{self, locked};
use crate::report::Task;

const PACK_BYTES: usize = 8 << 20;
/// Chunks are compressed in runs of this size, so that neighbours stay together in a pack.
const BATCH_BYTES: usize = 2 << 20;
const UPLOADS: usize = 4;
const LEVEL: i32 = 2;

/// The chunks that a cache has, including those that this push has packed so far.
#[derive(Default)]
pub struct KnownChunks {
    packs: Vec<Digest>,
    /// How many of `packs` were there before this push. They come first.
    learned: usize,
    chunks: HashMap<Digest, Chunk>,
    /// New chunks that are being compressed.
    claimed: HashSet<Digest>,
    /// The pack that is being filled: the one after the last of `packs`.
    open: Vec<u8>,
    pub sent_bytes: u64,
}

impl KnownChunks {
    pub fn learn(&mut self, index: Index) {
        let first = self.packs.len() as u32;
        self.packs.extend(index.packs);
        self.learned = self.packs.len();
        for chunk in index.blobs.into_values().flatten() {
            self.chunks.entry(chunk.digest).or_insert(Chunk { pack: first + chunk.pack, ..chunk });
        }
    }

    /// Whether this push has written the pack, so that it need not be read back.
    pub fn has_sent(&self, pack: &Digest) -> bool {
        self.packs[self.learned..].contains(pack)
    }

    /// Makes the chunks of these packs count as new, so that they are sent again.
    pub fn forget(&mut self, damaged: &HashSet<Digest>) {
        self.chunks.retain(|_, chunk| !damaged.contains(&self.packs[chunk.pack as usize]));
    }

    /// Ends the open pack, and gives its number and bytes. Its name is set once it is hashed.
    fn close_pack(&mut self) -> (usize, Vec<u8>) {
        self.packs.push(Digest([0; 32]));
        self.sent_bytes += self.open.len() as u64;
        (self.packs.len() - 1, std::mem::take(&mut self.open))
    }
}

/// The hash of each file, with the hashes of its chunks in order.
type ChunkLists = Vec<(Digest, Vec<Digest>)>;

/// Uploads the chunks of `tree` that are not `known`, and gives the tree's index.
/// Every file is hashed again on the way, so that a damaged one gets no index.
pub fn send(
    cache: &Cache,
    store: &Store,
    tree: Tree,
    known: &mut KnownChunks,
    task: &dyn Task,
) -> Result<Index> {
    let shared = &Mutex::new(std::mem::take(known));
    let (sender, receiver) = mpsc::sync_channel::<(usize, Vec<u8>)>(1);
    let receiver = &Mutex::new(receiver);
    let failure = &Mutex::new(None);
    let lists = std::thread::scope(|scope| {
        for _ in 0..UPLOADS {
            scope.spawn(move || {
                while let Ok((number, bytes)) = { || locked(receiver).recv() }() {
                    let name = Digest::of(&bytes);
                    locked(shared).packs[number] = name;
                    if locked(failure).is_none()
                        && let Err(error) = cache.put(ObjectKind::Packs, name, bytes)
                    {
                        *locked(failure) = Some(error);
                    }
                }
            });
        }
        let packer = Packer { store, known: shared, sender, failure, task };
        let groups = groups(&tree);
        // Each of the largest keeps several cores busy, and its chunks should lie together.
        let (largest, rest) =
            groups.split_at(groups.partition_point(|group| group[0].1.size > PACK_BYTES as u64));
        let mut lists =
            parallel::map(largest, parallel::cores().div_ceil(4), |group| packer.pack(group))?;
        lists.extend(parallel::map(rest, parallel::cores(), |group| packer.pack(group))?);
        let last = Some(locked(shared))
            .filter(|known| !known.open.is_empty())
            .map(|mut known| known.close_pack());
        last.into_iter().try_for_each(|pack| packer.sender.send(pack))?;
        Ok::<_, Error>(lists)
    })?;
    locked(failure).take().map_or(Ok(()), Err)?;
    *known = std::mem::take(&mut *locked(shared));
    known.claimed.clear();
    build_index(tree, lists.into_iter().flatten().collect(), known)
}

/// An index names only the packs that its own chunks lie in, so they are numbered anew.
fn build_index(tree: Tree, lists: ChunkLists, known: &KnownChunks) -> Result<Index> {
    let mut index = Index { tree, ..Index::default() };
    let mut numbers = BTreeMap::new();
    for (blob, digests) in lists {
        let locate = |digest| {
            let chunk = *known.chunks.get(digest).context(|| "a chunk was not packed")?;
            let name = known.packs[chunk.pack as usize];
            let pack = *numbers.entry(name).or_insert_with(|| {
                index.packs.push(name);
                index.packs.len() as u32 - 1
            });
            Ok(Chunk { pack, ..chunk })
        };
        let chunks = digests.iter().map(locate).collect::<Result<_>>()?;
        index.blobs.insert(blob, chunks);
    }
    Ok(index)
}

/// Each large file alone, the largest first; then the small ones, with their neighbours.
fn groups(tree: &Tree) -> Vec<Vec<(&str, Blob)>> {
    let mut seen = HashSet::new();
    let distinct = tree
        .files()
        .filter(|(_, blob)| seen.insert(blob.digest))
        .map(|(path, blob)| (path.as_str(), *blob));
    let (mut large, small): (Vec<_>, Vec<_>) =
        distinct.partition(|(_, blob)| blob.size > MAX_CHUNK_BYTES as u64);
    large.sort_by_key(|(_, blob)| std::cmp::Reverse(blob.size));
    large.chunks(1).chain(small.chunks(256)).map(<[_]>::to_vec).collect()
}

struct Packer<'a> {
    store: &'a Store,
    known: &'a Mutex<KnownChunks>,
    sender: SyncSender<(usize, Vec<u8>)>,
    failure: &'a Mutex<Option<Error>>,
    task: &'a dyn Task,
}

impl Packer<'_> {
    fn pack(&self, group: &[(&str, Blob)]) -> Result<ChunkLists> {
        if let Some((path, _)) = group.iter().find(|(_, blob)| !self.store.can_open_blob(blob)) {
            return Err(damaged(path));
        } else if let [(path, blob)] = group
            && blob.size > MAX_CHUNK_BYTES as u64
        {
            return Ok(vec![(blob.digest, self.pack_large(path, blob)?)]);
        }
        let mut contents = group.iter().map(|(_, blob)| fs_err::read(self.store.blob_path(blob)));
        let mut digests = Vec::new();
        while let Some(batch) = next_batch(&mut contents) {
            digests.extend(self.add(batch?)?);
        }
        let checked = |((path, blob), found): (&(&str, Blob), Digest)| {
            (found == blob.digest).then(|| (found, vec![found])).ok_or_else(|| damaged(path))
        };
        group.iter().zip(digests).map(checked).collect()
    }

    /// Only cutting has to go in order; the rest is done on all cores.
    fn pack_large(&self, path: &str, blob: &Blob) -> Result<Vec<Digest>> {
        let mut whole = Hasher::default();
        let mut chunks = index::cut(self.store.open_blob(blob)?)
            .inspect(|chunk| chunk.iter().for_each(|content| whole.update(content)));
        let batches = std::iter::from_fn(move || next_batch(&mut chunks)).enumerate().par_bridge();
        let digests: BTreeMap<_, _> = batches
            .map(|(number, batch)| Ok((number, self.add(batch?)?)))
            .collect::<Result<_>>()?;
        (whole.finish() == blob.digest)
            .then(|| digests.into_values().flatten().collect())
            .ok_or_else(|| damaged(path))
    }

    /// Packs the chunks that are new, and gives the hashes of all.
    fn add(&self, chunks: Vec<Vec<u8>>) -> Result<Vec<Digest>> {
        thread_local! {
            static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
        }
        locked(self.failure).clone().map_or(Ok(()), Err)?;
        self.task.advance(chunks.iter().map(|content| content.len() as u64).sum());
        let digests: Vec<_> = chunks.iter().map(Digest::of).collect();
        let mut batch: Vec<_> = digests.iter().copied().zip(chunks).collect();
        let mut known = locked(self.known);
        batch.retain(|(digest, _)| {
            !known.chunks.contains_key(digest) && known.claimed.insert(*digest)
        });
        drop(known);
        let frames = COMPRESSOR.with_borrow_mut(|kept| {
            let mut compressor = kept.take().map_or_else(compressor, Ok)?;
            let frames = batch
                .iter()
                .map(|(_, content)| compressor.compress(content))
                .collect::<Result<Vec<_>, _>>();
            *kept = Some(compressor);
            frames
        })?;
        let mut known = locked(self.known);
        for ((digest, content), frame) in batch.into_iter().zip(frames) {
            let pack = known.packs.len() as u32;
            let offset = known.open.len() as u32;
            let length = frame.len() as u32;
            let chunk = Chunk {
                pack,
                offset,
                length,
                checksum: index::checksum(&frame),
                size: content.len() as u32,
                digest,
            };
            known.chunks.insert(digest, chunk);
            known.open.extend(frame);
        }
        let full = (known.open.len() >= PACK_BYTES).then(|| known.close_pack());
        drop(known);
        full.into_iter().try_for_each(|pack| self.sender.send(pack))?;
        Ok(digests)
    }
}

fn next_batch(
    chunks: &mut impl Iterator<Item = io::Result<Vec<u8>>>,
) -> Option<io::Result<Vec<Vec<u8>>>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && let Some(chunk) = chunks.next()
    {
        bytes += chunk.as_ref().map_or(BATCH_BYTES, Vec::len);
        batch.push(chunk);
    }
    (!batch.is_empty()).then(|| batch.into_iter().collect())
}

fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(LEVEL)?;
    // For some sizes of chunk this level would search twice, at half the speed.
    compressor.set_parameter(CParameter::Strategy(Strategy::ZSTD_fast))?;
    Ok(compressor)
}

fn damaged(path: &str) -> Error {
    Error::new(format!("`{path}` is damaged in the store")).hint("run `mlstore verify --repair`")
}
