//! The placeholder that stands for the store's path in blobs, and streaming replacement of it.

use std::io::{self, BufRead, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{Blob, Hasher, Mark};

/// This stands for the store's path in blobs. It is random, because compilers turn a repeating
/// filler into fills that no search finds.
pub const PLACEHOLDER: &str = "/1uw58ew2o2u42ti5zbjwsaexlpdnn9hnzhxvgxruyo9av4co5ydr2dl6rwmnr27\
                               noa9lvm3jvrhir2r27av35wx6ldaaa55u365kq54z51kmdlr7l4qn8mgxlx5ohfz";

const _: () = assert!(PLACEHOLDER.len() == 128);
const READ_BYTES: usize = 1 << 16;

static PLACEHOLDER_FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PLACEHOLDER));

/// `path` with trailing slashes up to `length`, so that every offset in a binary holds.
pub fn pad(path: &str, length: usize) -> String {
    format!("{path}{}", "/".repeat(length.saturating_sub(path.len())))
}

/// Reads `source` with every `from` replaced by `to`, in constant memory.
pub struct Replace<'a, R> {
    source: R,
    from: Finder<'a>,
    to: &'a [u8],
    buffer: Vec<u8>,
    /// This range of the buffer has not been handed out yet.
    unread: std::ops::Range<usize>,
    /// This many bytes at the start of that range are not part of a match.
    clean: usize,
    /// What is left of a replacement, which comes first.
    inserted: &'a [u8],
    has_ended: bool,
}

impl<'a, R: Read> Replace<'a, R> {
    pub fn new(source: R, from: &'a str, to: &'a str) -> Self {
        let from = Finder::new(from);
        let to = to.as_bytes();
        let buffer = vec![0; READ_BYTES + from.needle().len()];
        Self { source, from, to, buffer, unread: 0..0, clean: 0, inserted: &[], has_ended: false }
    }

    fn advance(&mut self) -> io::Result<()> {
        let unread = &self.buffer[self.unread.clone()];
        let length = self.from.needle().len();
        // The tail may be the start of a match.
        let held = if self.has_ended { 0 } else { length.saturating_sub(1) };
        match self.from.find(unread).filter(|_| length > 0) {
            Some(0) => (self.inserted, self.unread.start) = (self.to, self.unread.start + length),
            Some(at) => self.clean = at,
            None if unread.len() > held => self.clean = unread.len() - held,
            None => {
                let kept = unread.len();
                self.buffer.copy_within(self.unread.clone(), 0);
                self.unread = 0..kept;
                let read = self.source.read(&mut self.buffer[kept..])?;
                (self.unread.end, self.has_ended) = (kept + read, read == 0);
            }
        }
        Ok(())
    }
}

impl<R: Read> BufRead for Replace<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.inserted.is_empty()
            && self.clean == 0
            && !(self.has_ended && self.unread.is_empty())
        {
            self.advance()?;
        }
        Ok(if self.clean == 0 {
            self.inserted
        } else {
            &self.buffer[self.unread.start..][..self.clean]
        })
    }

    fn consume(&mut self, amount: usize) {
        if self.clean == 0 {
            self.inserted = &self.inserted[amount..];
        } else {
            (self.unread.start, self.clean) = (self.unread.start + amount, self.clean - amount);
        }
    }
}

impl<R: Read> Read for Replace<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}

/// Works out a file's [`Blob`] as its bytes go by.
#[derive(Default)]
pub struct Inspector {
    hasher: Hasher,
    size: u64,
    magic: Vec<u8>,
    tail: Vec<u8>,
    /// Where each placeholder starts.
    offsets: Vec<u64>,
    has_nul: bool,
}

impl Inspector {
    pub fn of_file(path: &std::path::Path, executable: bool) -> io::Result<Blob> {
        Ok(Self::after_file(path)?.finish(executable))
    }

    pub(crate) fn after_file(path: &std::path::Path) -> io::Result<Self> {
        let mut inspector = Self::default();
        let file = fs_err::File::open(path)?.into_file();
        io::copy(&mut io::BufReader::with_capacity(READ_BYTES, file), &mut inspector)?;
        Ok(inspector)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.magic.extend(bytes.iter().take(4 - self.magic.len()));
        self.has_nul = self.has_nul || memchr::memchr(0, bytes).is_some();
        // A match in the seam starts in the earlier bytes, and ends in these.
        let overlap = PLACEHOLDER.len() - 1;
        let seam_start = self.size - self.tail.len() as u64;
        self.tail.extend_from_slice(&bytes[..bytes.len().min(overlap)]);
        self.offsets.extend(PLACEHOLDER_FINDER.find(&self.tail).map(|at| seam_start + at as u64));
        self.offsets.extend(PLACEHOLDER_FINDER.find_iter(bytes).map(|at| self.size + at as u64));
        if bytes.len() > overlap {
            self.tail.clear();
            self.tail.extend_from_slice(&bytes[bytes.len() - overlap..]);
        }
        self.tail.drain(..self.tail.len().saturating_sub(overlap));
        self.size += bytes.len() as u64;
    }

    pub fn finish(self, executable: bool) -> Blob {
        self.finish_with_offsets(executable).0
    }

    /// Also gives the offset of each placeholder.
    pub(crate) fn finish_with_offsets(self, executable: bool) -> (Blob, Vec<u64>) {
        let mach_o = matches!(self.magic[..], [0xcf, 0xfa, 0xed, 0xfe] | [0xca, 0xfe, 0xba, 0xbe]);
        let mark = match (!self.offsets.is_empty(), self.has_nul) {
            (false, _) => Mark::Plain,
            (true, false) => Mark::Text,
            (true, true) if mach_o => Mark::MachO,
            (true, true) => Mark::Binary,
        };
        (Blob { digest: self.hasher.finish(), size: self.size, executable, mark }, self.offsets)
    }
}

impl io::Write for Inspector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn each_placeholder_is_found_once_wherever_the_bytes_are_cut() {
    let bytes = format!("{PLACEHOLDER}{PLACEHOLDER}abc{PLACEHOLDER}");
    for length in 1..=bytes.len() {
        let mut inspector = Inspector::default();
        bytes.as_bytes().chunks(length).for_each(|part| inspector.update(part));
        assert_eq!(inspector.finish_with_offsets(false).1, [0, 128, 259], "{length}");
    }
}
