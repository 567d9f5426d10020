//! Cutting a tree's files into pieces, and sending in packs those that the cache lacks.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};

use mlstore_store::{Blob, Digest, Hasher, Store, Tree};
use rayon::prelude::*;
use zstd::zstd_safe::{CParameter, Strategy};

use super::Cache;
use super::backend::Shelf;
use super::index::{self, Index, MAX_PIECE_BYTES, Piece};
use crate::error::{Context, Error, Result};
use crate::parallel::{self, locked};
use crate::report::Task;

const PACK_BYTES: usize = 8 << 20;
/// Pieces are compressed in runs of this size, so that neighbours stay together in a pack.
const BATCH_BYTES: usize = 2 << 20;
const UPLOADS: usize = 4;
const LEVEL: i32 = 2;

/// The pieces that a cache has.
#[derive(Default)]
pub struct Stock {
    packs: Vec<Digest>,
    /// How many of `packs` were there before this push. They come first.
    learned: usize,
    pieces: HashMap<Digest, Piece>,
    /// New pieces that are being compressed.
    claimed: HashSet<Digest>,
    /// The pack that is being filled: the one after the last of `packs`.
    open: Vec<u8>,
    pub sent_bytes: u64,
}

impl Stock {
    pub fn learn(&mut self, index: Index) {
        let first = self.packs.len() as u32;
        self.packs.extend(index.packs);
        self.learned = self.packs.len();
        for piece in index.blobs.into_values().flatten() {
            self.pieces.entry(piece.digest).or_insert(Piece { pack: first + piece.pack, ..piece });
        }
    }

    /// Whether this push has written the pack, so that it need not be read back.
    pub fn has_sent(&self, pack: &Digest) -> bool {
        self.packs[self.learned..].contains(pack)
    }

    /// Makes the pieces of these packs count as new, so that they are sent again.
    pub fn forget(&mut self, damaged: &HashSet<Digest>) {
        self.pieces.retain(|_, piece| !damaged.contains(&self.packs[piece.pack as usize]));
    }

    /// Its name is filled in once it is hashed.
    fn close_pack(&mut self) -> (usize, Vec<u8>) {
        self.packs.push(Digest([0; 32]));
        self.sent_bytes += self.open.len() as u64;
        (self.packs.len() - 1, std::mem::take(&mut self.open))
    }
}

type Cuts = Vec<(Digest, Vec<Digest>)>;

/// Hashes every file again as it goes, so that a damaged one gets no index.
pub fn send(
    cache: &Cache,
    store: &Store,
    tree: Tree,
    stock: &mut Stock,
    task: &dyn Task,
) -> Result<Index> {
    let shared = &Mutex::new(std::mem::take(stock));
    let (sender, receiver) = mpsc::sync_channel::<(usize, Vec<u8>)>(1);
    let receiver = &Mutex::new(receiver);
    let failure = &Mutex::new(None);
    let cuts = std::thread::scope(|scope| {
        for _ in 0..UPLOADS {
            scope.spawn(move || {
                while let Ok((number, bytes)) = { || locked(receiver).recv() }() {
                    let name = Digest::of(&bytes);
                    locked(shared).packs[number] = name;
                    if locked(failure).is_none()
                        && let Err(error) = cache.put(Shelf::Packs, name, bytes)
                    {
                        *locked(failure) = Some(error);
                    }
                }
            });
        }
        let packer = Packer { store, stock: shared, sender, failure, task };
        let groups = groups(&tree);
        // Each of the largest keeps several cores busy, and its pieces should lie together.
        let (largest, rest) =
            groups.split_at(groups.partition_point(|group| group[0].1.size > PACK_BYTES as u64));
        let mut cuts =
            parallel::map(largest, parallel::cores().div_ceil(4), |group| packer.pack(group))?;
        cuts.extend(parallel::map(rest, parallel::cores(), |group| packer.pack(group))?);
        let last = Some(locked(shared))
            .filter(|stock| !stock.open.is_empty())
            .map(|mut stock| stock.close_pack());
        last.into_iter().try_for_each(|pack| packer.sender.send(pack))?;
        Ok::<_, Error>(cuts)
    })?;
    locked(failure).take().map_or(Ok(()), Err)?;
    *stock = std::mem::take(&mut *locked(shared));
    stock.claimed.clear();
    let mut index = Index { tree, ..Index::default() };
    let mut numbers = BTreeMap::new();
    for (blob, digests) in cuts.into_iter().flatten() {
        let locate = |digest| {
            let piece = *stock.pieces.get(digest).context(|| "a piece was not packed")?;
            let name = stock.packs[piece.pack as usize];
            let pack = *numbers.entry(name).or_insert_with(|| {
                index.packs.push(name);
                index.packs.len() as u32 - 1
            });
            Ok(Piece { pack, ..piece })
        };
        let pieces = digests.iter().map(locate).collect::<Result<_>>()?;
        index.blobs.insert(blob, pieces);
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
        distinct.partition(|(_, blob)| blob.size > MAX_PIECE_BYTES as u64);
    large.sort_by_key(|(_, blob)| std::cmp::Reverse(blob.size));
    large.chunks(1).chain(small.chunks(256)).map(<[_]>::to_vec).collect()
}

struct Packer<'a> {
    store: &'a Store,
    stock: &'a Mutex<Stock>,
    sender: SyncSender<(usize, Vec<u8>)>,
    failure: &'a Mutex<Option<Error>>,
    task: &'a dyn Task,
}

impl Packer<'_> {
    fn pack(&self, group: &[(&str, Blob)]) -> Result<Cuts> {
        if let Some((path, _)) = group.iter().find(|(_, blob)| !self.store.has_blob(blob)) {
            return Err(damaged(path));
        } else if let [(path, blob)] = group
            && blob.size > MAX_PIECE_BYTES as u64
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
        let mut pieces = index::cut(fs_err::File::open(self.store.blob_path(blob))?)
            .inspect(|piece| piece.iter().for_each(|content| whole.update(content)));
        let batches = std::iter::from_fn(move || next_batch(&mut pieces)).enumerate().par_bridge();
        let digests: BTreeMap<_, _> = batches
            .map(|(number, batch)| Ok((number, self.add(batch?)?)))
            .collect::<Result<_>>()?;
        (whole.finish() == blob.digest)
            .then(|| digests.into_values().flatten().collect())
            .ok_or_else(|| damaged(path))
    }

    /// Packs the pieces that are new, and gives the hashes of all.
    fn add(&self, pieces: Vec<Vec<u8>>) -> Result<Vec<Digest>> {
        thread_local!(static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) });
        locked(self.failure).clone().map_or(Ok(()), Err)?;
        self.task.advance(pieces.iter().map(|content| content.len() as u64).sum());
        let digests: Vec<_> = pieces.iter().map(Digest::of).collect();
        let mut batch: Vec<_> = digests.iter().copied().zip(pieces).collect();
        let mut stock = locked(self.stock);
        batch.retain(|(digest, _)| {
            !stock.pieces.contains_key(digest) && stock.claimed.insert(*digest)
        });
        drop(stock);
        let frames = COMPRESSOR.with_borrow_mut(|kept| {
            let mut compressor = kept.take().map_or_else(compressor, Ok)?;
            let frames = batch
                .iter()
                .map(|(_, content)| compressor.compress(content))
                .collect::<Result<Vec<_>, _>>();
            *kept = Some(compressor);
            frames
        })?;
        let mut stock = locked(self.stock);
        for ((digest, content), frame) in batch.into_iter().zip(frames) {
            let pack = stock.packs.len() as u32;
            let offset = stock.open.len() as u32;
            let length = frame.len() as u32;
            let piece = Piece {
                pack,
                offset,
                length,
                checksum: index::checksum(&frame),
                size: content.len() as u32,
                digest,
            };
            stock.pieces.insert(digest, piece);
            stock.open.extend(frame);
        }
        let full = (stock.open.len() >= PACK_BYTES).then(|| stock.close_pack());
        drop(stock);
        full.into_iter().try_for_each(|pack| self.sender.send(pack))?;
        Ok(digests)
    }
}

fn next_batch(
    pieces: &mut impl Iterator<Item = io::Result<Vec<u8>>>,
) -> Option<io::Result<Vec<Vec<u8>>>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && let Some(piece) = pieces.next()
    {
        bytes += piece.as_ref().map_or(BATCH_BYTES, Vec::len);
        batch.push(piece);
    }
    (!batch.is_empty()).then(|| batch.into_iter().collect())
}

fn compressor() -> io::Result<zstd::bulk::Compressor<'static>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    // For some sizes of piece this level would search twice, at half the speed.
    compressor.set_parameter(CParameter::Strategy(Strategy::ZSTD_fast))?;
    Ok(compressor)
}

fn damaged(path: &str) -> Error {
    Error::new(format!("`{path}` is damaged in the store")).hint("run `mlstore verify --repair`")
}
