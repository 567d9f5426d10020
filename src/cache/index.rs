//! A package's tree, and where in which pack each chunk of its files lies.

use std::collections::BTreeMap;
use std::io::{self, Read};

use fastcdc::v2020::StreamCDC;
use mlstore_store::{Digest, Tree};

use super::format;
use crate::error::{Result, WithContext, bail};

const FORMAT: &[u8] = b"mlstore-index 1\n";
/// A file up to this size is one chunk.
pub const MAX_CHUNK_BYTES: usize = 512 << 10;
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// ChunkLists a larger file where its content says, so that an insertion changes few chunks.
pub fn cut(source: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    StreamCDC::new(source, 32 << 10, 128 << 10, MAX_CHUNK_BYTES as _).map(|chunk| Ok(chunk?.data))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    /// A place in `Index::packs`.
    pub pack: u32,
    pub offset: u32,
    /// The length and CRC-32 of its zstd frame.
    pub length: u32,
    pub checksum: u32,
    /// The size and hash of its content.
    pub size: u32,
    pub digest: Digest,
}

pub fn checksum(frame: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(frame);
    crc.sum()
}

#[derive(Default)]
pub struct Index {
    pub tree: Tree,
    pub packs: Vec<Digest>,
    pub blobs: BTreeMap<Digest, Vec<Chunk>>,
}

impl Index {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let count = |length: usize| (length as u32).to_le_bytes();
        let tree = self.tree.encode();
        let mut bytes = [FORMAT, &count(tree.len()), &tree, &count(self.packs.len())].concat();
        bytes.extend(self.packs.iter().flat_map(|pack| pack.0));
        for (blob, chunks) in &self.blobs {
            bytes.extend(blob.0.into_iter().chain(count(chunks.len())));
            for chunk in chunks {
                bytes.extend(
                    [chunk.pack, chunk.offset, chunk.length, chunk.checksum, chunk.size]
                        .map(u32::to_le_bytes)
                        .as_flattened(),
                );
                bytes.extend(chunk.digest.0);
            }
        }
        Ok(zstd::bulk::compress(&bytes, 1)?)
    }

    /// `tree` is the hash that the listing in it must have.
    pub fn decode(compressed: &[u8], tree: &Digest) -> Result<Self> {
        let mut bytes = Vec::new();
        zstd::Decoder::new(compressed)?.take(MAX_INDEX_BYTES).read_to_end(&mut bytes)?;
        format::refuse_newer(&bytes, "mlstore-index ", "its index")?;
        let mut rest = Decoder(bytes.strip_prefix(FORMAT).context(|| "its format is unknown")?);
        let length = rest.number()?;
        let mut index =
            Self { tree: Tree::decode(rest.take(length as usize)?, tree)?, ..Self::default() };
        index.packs = (0..rest.number()?).map(|_| rest.digest()).collect::<Result<_>>()?;
        while !rest.0.is_empty() {
            let blob = rest.digest()?;
            let chunks = (0..rest.number()?)
                .map(|_| rest.chunk(index.packs.len()))
                .collect::<Result<_>>()?;
            index.blobs.insert(blob, chunks);
        }
        for (path, blob) in index.tree.files() {
            let size = index
                .blobs
                .get(&blob.digest)
                .filter(|chunks| !chunks.is_empty())
                .map(|chunks| chunks.iter().map(|chunk| u64::from(chunk.size)).sum());
            if size != Some(blob.size) {
                bail!("its chunks do not add up to `{path}`");
            }
        }
        Ok(index)
    }
}

/// The bytes of an index that are not decoded yet.
struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context(|| "it is cut short")
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into()?))
    }

    fn digest(&mut self) -> Result<Digest> {
        Ok(Digest(self.take(32)?.try_into()?))
    }

    fn chunk(&mut self, packs: usize) -> Result<Chunk> {
        let [pack, offset, length, checksum, size] = [(); 5].map(|()| self.number());
        let chunk = Chunk {
            pack: pack?,
            offset: offset?,
            length: length?,
            checksum: checksum?,
            size: size?,
            digest: self.digest()?,
        };
        if chunk.pack as usize >= packs
            || chunk.size as usize > MAX_CHUNK_BYTES
            || chunk.length as usize > 2 * MAX_CHUNK_BYTES
        {
            bail!("a chunk is too large, or lies in no pack");
        }
        Ok(chunk)
    }
}
