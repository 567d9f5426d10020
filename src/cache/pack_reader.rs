//! Reading some of a pack's chunks in few requests, each chunk checked against its checksum.

use std::io::{self, BufReader, ErrorKind, Read};
use std::time::Duration;

use mlstore_store::Digest;

use super::access::{Cache, Damage};
use super::backend::{ObjectKind, Query};
use super::index::{self, Chunk};
use crate::error::{Result, WithContext};
use crate::net::http::Failure;

/// Unwanted bytes between two chunks are fetched too, if they cost less than a request.
const FREE_GAP: u32 = 16 << 10;
const MAX_REQUESTS_A_PACK: usize = 8;
const BUFFER_BYTES: usize = 1 << 17;

/// Gives `deliver` each of `chunks`, which are sorted, with its zstd frame.
pub fn read_pack(
    cache: &Cache,
    pack: &Digest,
    chunks: &[Chunk],
    mut deliver: impl FnMut(&Chunk, &[u8]) -> Result<()>,
) -> Result<()> {
    let gap = |a: &Chunk, b: &Chunk| u64::from(b.offset).saturating_sub(end(a));
    let mut gaps: Vec<_> = chunks.windows(2).map(|pair| gap(&pair[0], &pair[1])).collect();
    gaps.sort_by(|a, b| b.cmp(a));
    let bridged =
        gaps.get(MAX_REQUESTS_A_PACK - 1).copied().unwrap_or_default().max(FREE_GAP.into());
    let mut reader = Reader { cache, name: pack.to_string(), open: None, frame: Vec::new() };
    for run in chunks.chunk_by(|a, b| gap(a, b) <= bridged) {
        reader.open.take_if(|response| !response.is_whole_pack);
        let run_end = run.iter().map(end).max().unwrap_or_default();
        for chunk in run {
            cache
                .retrying(|time_limit| reader.read(chunk, run_end, time_limit))
                .and_then(|()| deliver(chunk, &reader.frame))
                .context(|| format!("`{}`", ObjectKind::Packs.path(&reader.name)))?;
        }
    }
    Ok(())
}

fn end(chunk: &Chunk) -> u64 {
    u64::from(chunk.offset) + u64::from(chunk.length)
}

struct Reader<'a> {
    cache: &'a Cache,
    name: String,
    open: Option<Response>,
    /// The chunk that was read last.
    frame: Vec<u8>,
}

struct Response {
    bytes: BufReader<Box<dyn Read>>,
    /// How far into the pack it has been read.
    position: u64,
    is_whole_pack: bool,
}

impl Reader<'_> {
    /// A failure closes the response, so that the next attempt asks from this chunk on.
    fn read(
        &mut self,
        chunk: &Chunk,
        run_end: u64,
        time_limit: Option<Duration>,
    ) -> Result<(), Failure> {
        let start = u64::from(chunk.offset);
        let mut response = match self.open.take().filter(|open| open.position <= start) {
            Some(open) => open,
            None => {
                let range = Some(start..run_end.max(start + 1));
                let query = Query { kind: ObjectKind::Packs, name: &self.name, range, time_limit };
                let content = self.cache.backend.read(&query)?.allowed()?;
                let content = content.ok_or(Damage("it is missing, or ends early".into()))?;
                Response {
                    bytes: BufReader::with_capacity(BUFFER_BYTES, content.bytes),
                    position: if content.ignores_range { 0 } else { start },
                    is_whole_pack: content.ignores_range,
                }
            }
        };
        self.frame.resize(chunk.length as usize, 0);
        let mut unwanted = (&mut response.bytes).take(start - response.position);
        let skipped = io::copy(&mut unwanted, &mut io::sink());
        match skipped.and_then(|_| response.bytes.read_exact(&mut self.frame)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                return Err(Damage("it ends early".into()).into());
            }
            outcome => outcome.map_err(Failure::passing)?,
        }
        if index::checksum(&self.frame) != chunk.checksum {
            return Err(Damage("it is damaged: the checksum of a chunk is wrong".into()).into());
        }
        self.open = Some(Response { position: end(chunk), ..response });
        Ok(())
    }
}
