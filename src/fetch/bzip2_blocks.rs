//! Decoding one bzip2 file on all cores.
//!
//! Its blocks stand alone, and each starts with a 48-bit mark at any bit. The mark can also occur
//! by chance, so after any surprise the plain decoder takes over and has the last word.

use std::collections::VecDeque;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::sync::mpsc::{self, Receiver};

use bzip2::bufread::{BzDecoder, MultiBzDecoder};

const BLOCK_MARK: u64 = 0x3141_5926_5359;
const END_MARK: u64 = 0x1772_4538_5090;
/// Well above what 900 kB can compress to.
const MAX_BLOCK_BYTES: usize = 2 << 20;
/// Long runs of one byte make a block larger, and are quick to decode anyway.
const MAX_CONTENT_BYTES: u64 = 48 << 20;

/// Whether a byte can be the third from the end of a mark, at any of the eight shifts.
const IN_A_MARK: [bool; 256] = {
    let (mut table, mut shift) = ([false; 256], 0);
    while shift < 8 {
        table[(BLOCK_MARK << shift >> 16) as u8 as usize] = true;
        table[(END_MARK << shift >> 16) as u8 as usize] = true;
        shift += 1;
    }
    table
};

pub struct Blocks {
    file: fs_err::File,
    /// From the byte in which the current mark starts.
    input: Vec<u8>,
    /// The current mark, and its first bit.
    mark: Option<(u64, usize)>,
    searched: usize,
    /// The stream's checksum so far.
    checksum: u32,
    decoding: VecDeque<Receiver<io::Result<Vec<u8>>>>,
    ready: Cursor<Vec<u8>>,
    delivered: u64,
    plain: Option<MultiBzDecoder<BufReader<fs_err::File>>>,
}

fn surprise() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

impl Blocks {
    pub fn new(file: fs_err::File) -> Self {
        let (input, decoding, ready) = Default::default();
        Self {
            file,
            input,
            mark: None,
            searched: 0,
            checksum: 0,
            decoding,
            ready,
            delivered: 0,
            plain: None,
        }
    }

    fn next_mark(&mut self) -> io::Result<Option<(u64, usize)>> {
        loop {
            for (offset, window) in self.input[self.searched..].windows(7).enumerate() {
                if !IN_A_MARK[usize::from(window[4])] {
                    continue;
                }
                let bits = window.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
                let at_shift = |shift: usize| {
                    (bits >> shift & 0xffff_ffff_ffff, (self.searched + offset + 1) * 8 - shift)
                };
                if let Some(found) =
                    (0..8).map(at_shift).find(|(mark, _)| matches!(*mark, BLOCK_MARK | END_MARK))
                {
                    self.searched += offset + 1;
                    return Ok(Some(found));
                }
            }
            self.searched = self.searched.max(self.input.len().saturating_sub(6));
            if self.input.len() > MAX_BLOCK_BYTES {
                return Err(surprise());
            } else if (&mut self.file).take(1 << 18).read_to_end(&mut self.input)? == 0 {
                return Ok(None);
            }
        }
    }

    /// Starts decoding one more block. False at the end of the file.
    fn start_block(&mut self) -> io::Result<bool> {
        loop {
            let next = self.next_mark()?;
            let Some((mark, start)) = self.mark else {
                self.mark = next;
                if next.is_none() {
                    return if self.input.is_empty() { Ok(false) } else { Err(surprise()) };
                }
                continue;
            };
            let end = next.map_or(self.input.len() * 8, |(_, at)| at);
            let bytes = shifted(&self.input[start / 8..end.div_ceil(8)], start % 8);
            let stated = u32::from_be_bytes(
                *bytes.get(6..).and_then(<[u8]>::first_chunk).ok_or_else(surprise)?,
            );
            self.input.drain(..end / 8);
            (self.mark, self.searched) =
                (next.map(|(mark, at)| (mark, at % 8)), self.searched.saturating_sub(end / 8));
            if mark == BLOCK_MARK && next.is_some() {
                self.checksum = self.checksum.rotate_left(1) ^ stated;
                let (sender, receiver) = mpsc::channel();
                rayon::spawn(move || drop(sender.send(decode(&bytes, end - start, stated))));
                self.decoding.push_back(receiver);
                return Ok(true);
            }
            // After the mark and the checksum comes only padding, or the next stream's header.
            if mark == BLOCK_MARK
                || std::mem::take(&mut self.checksum) != stated
                || !(80..120).contains(&(end - start))
            {
                return Err(surprise());
            }
        }
    }

    fn read_blocks(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 {
            while self.decoding.len() <= rayon::current_num_threads().min(6)
                && self.start_block()?
            {}
            let Some(next) = self.decoding.pop_front() else { return Ok(0) };
            self.ready = Cursor::new(next.recv().map_err(io::Error::other)??);
        }
        self.ready.read(buffer).inspect(|read| self.delivered += *read as u64)
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(plain) = &mut self.plain {
            return plain.read(buffer);
        }
        self.read_blocks(buffer).or_else(|_| {
            self.file.rewind()?;
            let plain =
                self.plain.insert(MultiBzDecoder::new(BufReader::new(self.file.try_clone()?)));
            io::copy(&mut plain.take(self.delivered), &mut io::sink())?;
            plain.read(buffer)
        })
    }
}

/// `bytes` without their first `shift` bits.
fn shifted(bytes: &[u8], shift: usize) -> Vec<u8> {
    let followers = bytes.iter().skip(1).chain(&[0]);
    bytes
        .iter()
        .zip(followers)
        .map(|(high, low)| (u16::from_be_bytes([*high, *low]) << shift >> 8) as u8)
        .collect()
}

/// Wraps the first `bits` of `block` as a stream of its own, whose checksum is the block's.
fn decode(block: &[u8], bits: usize, checksum: u32) -> io::Result<Vec<u8>> {
    let (whole, spare) = (bits / 8, bits % 8);
    let last = block.get(whole).map_or(0, |byte| u128::from(*byte) >> (8 - spare));
    let tail = (last << 80 | u128::from(END_MARK) << 32 | u128::from(checksum)) << (48 - spare);
    let stream = [b"BZh9", &block[..whole], &tail.to_be_bytes()].concat();
    let mut content = Vec::with_capacity(2 << 20);
    match BzDecoder::new(&stream[..]).take(MAX_CONTENT_BYTES).read_to_end(&mut content)? as u64 {
        MAX_CONTENT_BYTES => Err(surprise()),
        _ => Ok(content),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn blocks_of(bytes: &[u8]) -> Blocks {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        Blocks::new(fs_err::File::open(file.path()).unwrap())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(24))]

        #[test]
        fn it_agrees_with_the_plain_decoder(streams in prop::collection::vec((0..300_000_usize, any::<u8>()), 1..3), flip in any::<prop::sample::Index>()) {
            let (mut content, mut file) = (Vec::new(), Vec::new());
            for (length, seed) in streams {
                let part: Vec<_> = (0..length).map(|at| (at * at / 7) as u8 ^ (at >> 9) as u8 ^ seed).collect();
                bzip2::read::BzEncoder::new(&part[..], bzip2::Compression::fast()).read_to_end(&mut file).unwrap();
                content.extend(part);
            }
            let (mut blocks, mut read) = (blocks_of(&file), Vec::new());
            blocks.read_to_end(&mut read).unwrap();
            prop_assert!(read == content && blocks.plain.is_none());

            *flip.get_mut(&mut file) ^= 0x10;
            read.clear();
            prop_assert!(blocks_of(&file).read_to_end(&mut read).is_err() || read == content);
        }
    }
}
