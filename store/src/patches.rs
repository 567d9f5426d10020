//! The few places in which a large blob differs from a file that is on the disk anyway.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::relocate::PLACEHOLDER;

/// Files are compared in blocks of this size, and a block that differs becomes a patch.
const BLOCK_BYTES: usize = 1 << 10;
const READ_BYTES: usize = 256 * BLOCK_BYTES;
/// Patches are held in memory. A blob that would need more is kept whole.
const MAX_BYTES: usize = 256 << 10;

/// Offsets, in order, each with the bytes that the blob has there.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Patches(Vec<(u64, Vec<u8>)>);

impl Patches {
    /// `None` if there are too many.
    pub fn of_placeholders(offsets: &[u64]) -> Option<Self> {
        let patches = offsets.iter().map(|offset| (*offset, PLACEHOLDER.into()));
        (offsets.len() * PLACEHOLDER.len() <= MAX_BYTES).then(|| Self(patches.collect()))
    }

    /// What turns the first `size` bytes of `base` into those of `blob`. `None` if that is much.
    pub fn between(
        mut base: impl Read,
        mut blob: impl Read,
        size: u64,
    ) -> io::Result<Option<Self>> {
        let mut patches = Vec::new();
        let mut theirs = vec![0; READ_BYTES];
        let mut ours = vec![0; READ_BYTES];
        for start in (0..size).step_by(READ_BYTES) {
            let length = (size - start).min(READ_BYTES as u64) as usize;
            base.read_exact(&mut theirs[..length])?;
            blob.read_exact(&mut ours[..length])?;
            let blocks =
                ours[..length].chunks(BLOCK_BYTES).zip(theirs[..length].chunks(BLOCK_BYTES));
            for (number, (block, _)) in blocks.enumerate().filter(|(_, (a, b))| a != b) {
                patches.push((start + (number * BLOCK_BYTES) as u64, block.to_vec()));
            }
            if patches.len() * BLOCK_BYTES > MAX_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(Self(patches)))
    }

    /// Whether they do nothing but put the placeholder back.
    pub fn are_placeholders(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(_, bytes)| bytes == PLACEHOLDER.as_bytes())
    }

    /// Whether `file` has `text` at each of their offsets.
    pub fn all_cover(&self, file: &std::fs::File, text: &str) -> bool {
        let mut found = vec![0; text.len()];
        self.0
            .iter()
            .all(|(at, _)| file.read_exact_at(&mut found, *at).is_ok() && found == text.as_bytes())
    }

    /// Each patch is its offset and its length, as 64 bits with the low byte first, and its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let encode = |(offset, bytes): &(u64, Vec<u8>)| {
            [&offset.to_le_bytes()[..], &(bytes.len() as u64).to_le_bytes(), bytes].concat()
        };
        self.0.iter().flat_map(encode).collect()
    }

    pub fn decode(mut rest: &[u8]) -> Option<Self> {
        let mut patches = Vec::new();
        let mut end = 0;
        while !rest.is_empty() {
            let mut number = || Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
            let offset = number().filter(|offset| *offset >= end)?;
            let length = number()?;
            end = offset.checked_add(length)?;
            patches.push((offset, rest.split_off(..length.try_into().ok()?)?.to_vec()));
        }
        Some(Self(patches))
    }

    pub fn over<R: Read>(self, base: R) -> Patched<R> {
        Patched { base, patches: self, position: 0 }
    }
}

/// Reads `base` with the patches laid over it.
pub(crate) struct Patched<R> {
    base: R,
    patches: Patches,
    position: u64,
}

impl<R: Read> Read for Patched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.base.read(buffer)?;
        let start = self.position;
        self.position += read as u64;
        let patches = &self.patches.0;
        let passed =
            patches.partition_point(|(offset, bytes)| offset + bytes.len() as u64 <= start);
        for (offset, bytes) in patches[passed..].iter().take_while(|(at, _)| *at < self.position) {
            let from = start.max(*offset);
            let to = self.position.min(offset + bytes.len() as u64);
            buffer[(from - start) as usize..(to - start) as usize]
                .copy_from_slice(&bytes[(from - offset) as usize..(to - offset) as usize]);
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_give_the_blob_back_however_it_is_read() {
        let base: Vec<_> = (0..3 * READ_BYTES).map(|at| (at % 251) as u8).collect();
        let mut blob = base[..base.len() - 700].to_vec();
        for at in [0, BLOCK_BYTES - 1, BLOCK_BYTES, READ_BYTES, blob.len() - 1] {
            blob[at] ^= 1;
        }
        let size = blob.len() as u64;
        let encoded = Patches::between(&base[..], &blob[..], size).unwrap().unwrap().encode();
        for capacity in [7, BLOCK_BYTES, 1 << 20] {
            let patched = Patches::decode(&encoded).unwrap().over(base.take(size));
            let bytes = io::BufReader::with_capacity(capacity, patched).bytes();
            assert!(bytes.map(Result::unwrap).eq(blob.iter().copied()));
        }
        assert_eq!(Patches::decode(&encoded[..encoded.len() - 1]), None);
        assert_eq!(Patches::decode(&encoded.repeat(2)), None);
    }

    #[test]
    fn files_that_differ_throughout_get_no_patches() {
        assert_eq!(Patches::between(io::repeat(0), io::repeat(1), 1 << 30).unwrap(), None);
    }
}
