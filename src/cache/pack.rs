//! Cutting a tree's files into pieces, and sending in packs those that the cache lacks.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};

use mlstore_store::{Blob, Digest, Hasher, Store, Tree};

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
        for piece in index.blobs.into_values().flatten() {
            self.pieces.entry(piece.digest).or_insert(Piece { pack: first + piece.pack, ..piece });
        }
    }

    /// Its name is filled in once it is hashed.
    fn close_pack(&mut self) -> (usize, Vec<u8>) {
        self.packs.push(Digest([0; 32]));
        self.sent_bytes += self.open.len() as u64;
        (self.packs.len() - 1, std::mem::take(&mut self.open))
    }
}

type Cuts = Vec<(Digest, Vec<Digest>)>;

/// Hashes every file again as it goes, so that a damaged one is never sent.
pub fn send(
    cache: &Cache,
    store: &Store,
    tree: Tree,
    stock: &mut Stock,
    task: &dyn Task,
) -> Result<Index> {
    let shared = &Mutex::new(std::mem::take(stock));
    let (sender, receiver) = mpsc::sync_channel::<(usize, Vec<u8>)>(1);
    let (receiver, failure) = (&Mutex::new(receiver), &Mutex::new(None));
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
        let cuts = parallel::map(&groups(&tree), parallel::cores(), |group| packer.pack(group))?;
        let last = Some(locked(shared))
            .filter(|stock| !stock.open.is_empty())
            .map(|mut stock| stock.close_pack());
        last.into_iter().try_for_each(|pack| packer.sender.send(pack))?;
        Ok::<_, Error>(cuts)
    })?;
    locked(failure).take().map_or(Ok(()), Err)?;
    *stock = std::mem::take(&mut *locked(shared));
    stock.claimed.clear();
    let (mut index, mut numbers) = (Index { tree, ..Index::default() }, BTreeMap::new());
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
        let (mut cuts, mut batch, mut bytes) = (Cuts::new(), Vec::new(), 0);
        for (path, blob) in group {
            let damaged = || {
                Error::new(format!("`{path}` is damaged in the store"))
                    .hint("run `mlstore verify --repair`")
            };
            let (place, mut digests) = (self.store.blob_path(blob), Vec::new());
            let mut add = |content: Vec<u8>| {
                let digest = Digest::of(&content);
                bytes += content.len();
                batch.push((digest, content));
                if bytes > BATCH_BYTES {
                    bytes = 0;
                    self.flush(std::mem::take(&mut batch))?;
                }
                digests.push(digest);
                Ok::<_, Error>(digest)
            };
            let whole = if !self.store.has_blob(blob) {
                return Err(damaged());
            } else if blob.size <= MAX_PIECE_BYTES as u64 {
                add(fs_err::read(place)?)?
            } else {
                let mut hasher = Hasher::default();
                for content in index::cut(fs_err::File::open(place)?) {
                    add(content.inspect(|content| hasher.update(content))?)?;
                }
                hasher.finish()
            };
            if whole != blob.digest {
                return Err(damaged());
            }
            cuts.push((blob.digest, digests));
        }
        self.flush(batch).map(|()| cuts)
    }

    fn flush(&self, mut batch: Vec<(Digest, Vec<u8>)>) -> Result<()> {
        thread_local!(static COMPRESSOR: RefCell<Option<zstd::bulk::Compressor<'static>>> = const { RefCell::new(None) });
        locked(self.failure).clone().map_or(Ok(()), Err)?;
        self.task.advance(batch.iter().map(|(_, content)| content.len() as u64).sum());
        let mut stock = locked(self.stock);
        batch.retain(|(digest, _)| {
            !stock.pieces.contains_key(digest) && stock.claimed.insert(*digest)
        });
        drop(stock);
        let frames = COMPRESSOR.with_borrow_mut(|kept| {
            let mut compressor =
                kept.take().map_or_else(|| zstd::bulk::Compressor::new(LEVEL), Ok)?;
            let frames = batch
                .iter()
                .map(|(_, content)| compressor.compress(content))
                .collect::<Result<Vec<_>, _>>();
            *kept = Some(compressor);
            frames
        })?;
        let mut stock = locked(self.stock);
        for ((digest, content), frame) in batch.into_iter().zip(frames) {
            let (pack, offset, length) =
                (stock.packs.len() as u32, stock.open.len() as u32, frame.len() as u32);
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
        Ok(full.into_iter().try_for_each(|pack| self.sender.send(pack))?)
    }
}
