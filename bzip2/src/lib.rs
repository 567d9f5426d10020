//! Decoding one bzip2 file on all cores.
//!
//! The blocks of a file can be decoded apart, and each starts with a 48-bit mark at any bit. The
//! mark can also occur by chance. So on anything unexpected, the `bzip2` crate reads the file again
//! from its start, and decides whether it is damaged.
//!
//! This crate exists because `lbzip2` 0.5 takes three times the processor time, and holds the
//! output of up to 100 MB of input in memory.

mod block;

use std::collections::VecDeque;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver};

use bzip2::bufread::MultiBzDecoder;

pub use block::decode as decode_block;
use block::stated_checksum;

const BLOCK_MARK: u64 = 0x3141_5926_5359;
const END_MARK: u64 = 0x1772_4538_5090;
const MARK_BITS: usize = 48;
/// Well above what 900 kB can compress to.
const MAX_BLOCK_BYTES: usize = 2 << 20;

/// Whether two bytes can be the third and fourth of the seven that hold a mark, at any shift.
static IN_A_MARK: LazyLock<Vec<bool>> = LazyLock::new(|| {
    let mut table = vec![false; 1 << 16];
    for (mark, shift) in (0..8).flat_map(|shift| [(BLOCK_MARK, shift), (END_MARK, shift)]) {
        table[usize::from((mark << shift >> 24) as u16)] = true;
    }
    table
});

/// Reads the content of a bzip2 file, which may hold several streams.
pub struct Decoder {
    file: fs_err::File,
    /// From the byte in which the current mark starts.
    input: Vec<u8>,
    /// The current mark, and its first bit.
    mark: Option<(u64, usize)>,
    /// How many bytes of `input` have been searched for the next mark.
    searched: usize,
    /// The stream's checksum so far.
    checksum: u32,
    /// The blocks that other threads are decoding, in order.
    decoding: VecDeque<Receiver<Option<Vec<u8>>>>,
    ready: Cursor<Vec<u8>>,
    delivered: u64,
    /// The decoder of the `bzip2` crate, once it has taken over.
    plain: Option<MultiBzDecoder<BufReader<fs_err::File>>>,
}

fn unexpected() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

impl Decoder {
    pub fn new(file: fs_err::File) -> Self {
        Self {
            file,
            input: Vec::new(),
            mark: None,
            searched: 0,
            checksum: 0,
            decoding: VecDeque::new(),
            ready: Cursor::default(),
            delivered: 0,
            plain: None,
        }
    }

    fn next_mark(&mut self) -> io::Result<Option<(u64, usize)>> {
        let in_a_mark = &IN_A_MARK[..1 << 16];
        loop {
            for (offset, window) in self.input[self.searched..].windows(7).enumerate() {
                if !in_a_mark[usize::from(u16::from_be_bytes([window[2], window[3]]))] {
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
                return Err(unexpected());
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
                    return if self.input.is_empty() { Ok(false) } else { Err(unexpected()) };
                }
                continue;
            };
            let end = next.map_or(self.input.len() * 8, |(_, at)| at);
            let bytes = self.input[start / 8..end.div_ceil(8)].to_vec();
            let first = start % 8;
            if end - start < MARK_BITS + 32 {
                return Err(unexpected());
            }
            let stated = stated_checksum(&bytes, first + MARK_BITS);
            self.input.drain(..end / 8);
            self.mark = next.map(|(mark, at)| (mark, at % 8));
            self.searched = self.searched.saturating_sub(end / 8);
            if mark == BLOCK_MARK && next.is_some() {
                self.checksum = self.checksum.rotate_left(1) ^ stated;
                let (sender, receiver) = mpsc::channel();
                rayon::spawn(move || {
                    drop(sender.send(decode_block(&bytes, first + MARK_BITS, first + end - start)))
                });
                self.decoding.push_back(receiver);
                return Ok(true);
            }
            // After the mark and the checksum comes only padding, or the next stream's header.
            if mark == BLOCK_MARK
                || std::mem::take(&mut self.checksum) != stated
                || end - start >= 120
            {
                return Err(unexpected());
            }
        }
    }

    fn read_blocks(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 {
            while self.decoding.len() <= rayon::current_num_threads().min(6)
                && self.start_block()?
            {}
            let Some(next) = self.decoding.pop_front() else { return Ok(0) };
            self.ready = Cursor::new(next.recv().ok().flatten().ok_or_else(unexpected)?);
        }
        self.ready.read(buffer).inspect(|read| self.delivered += *read as u64)
    }
}

impl Read for Decoder {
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use bzip2::Compression;
    use bzip2::read::BzEncoder;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn decoder_of(bytes: &[u8]) -> Decoder {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        Decoder::new(fs_err::File::open(file.path()).unwrap())
    }

    proptest! {
        #![proptest_config(Config {
            cases: 48,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn it_agrees_with_the_library(
            streams in prop::collection::vec((0..300_000_usize, any::<u8>()), 1..3),
            flip in any::<prop::sample::Index>(),
        ) {
            let mut content = Vec::new();
            let mut file = Vec::new();
            for (length, seed) in streams {
                // From noise to long runs, and text that repeats exactly.
                let run = 1 << (seed % 12);
                let period = [usize::MAX, 2, 1000][usize::from(seed) % 5 % 3];
                let byte = |at: usize| (at * at / 7) as u8 ^ (at >> 9) as u8 ^ seed;
                let part: Vec<_> = (0..length).map(|at| byte(at / run % period)).collect();
                BzEncoder::new(&part[..], Compression::fast()).read_to_end(&mut file).unwrap();
                content.extend(part);
            }
            let mut decoder = decoder_of(&file);
            let mut read = Vec::new();
            decoder.read_to_end(&mut read).unwrap();
            prop_assert!(read == content && decoder.plain.is_none());

            *flip.get_mut(&mut file) ^= 0x10;
            read.clear();
            let is_refused = decoder_of(&file).read_to_end(&mut read).is_err();
            prop_assert!(is_refused || read == content);
            let by_library = io::copy(&mut MultiBzDecoder::new(&file[..]), &mut io::sink());
            prop_assert!(!is_refused || by_library.is_err());
        }
    }
}
