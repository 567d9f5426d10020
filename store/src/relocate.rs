//! The placeholder that stands for the store's path in blobs, and streaming replacement of it.

use std::io::{self, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{Blob, Hasher, Mark};

/// Random, because compilers turn a repeating filler into fills that no search finds.
pub const PLACEHOLDER: &str = "/1uw58ew2o2u42ti5zbjwsaexlpdnn9hnzhxvgxruyo9av4co5ydr2dl6rwmnr27noa9lvm3jvrhir2r27av35wx6ldaaa55u365kq54z51kmdlr7l4qn8mgxlx5ohfz";

const _: () = assert!(PLACEHOLDER.len() == 128);
const READ_BYTES: u64 = 1 << 17;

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
    unsearched: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<'a, R: Read> Replace<'a, R> {
    pub fn new(source: R, from: &'a str, to: &'a str) -> Self {
        let (from, to) = (Finder::new(from), to.as_bytes());
        Self { source, from, to, unsearched: Vec::new(), ready: io::Cursor::default() }
    }

    /// Returns whether the source has more.
    fn refill(&mut self) -> io::Result<bool> {
        let more = (&mut self.source).take(READ_BYTES).read_to_end(&mut self.unsearched)? > 0;
        let length = self.from.needle().len();
        self.ready.set_position(0);
        let ready = self.ready.get_mut();
        ready.clear();
        let mut done = 0;
        for start in self.from.find_iter(&self.unsearched).filter(|_| length > 0) {
            ready.extend_from_slice(&self.unsearched[done..start]);
            ready.extend_from_slice(self.to);
            done = start + length;
        }
        // The tail may be the start of a match.
        let held = if more { length.saturating_sub(1) } else { 0 };
        let end = self.unsearched.len().saturating_sub(held).max(done);
        ready.extend_from_slice(&self.unsearched[done..end]);
        self.unsearched.drain(..end);
        Ok(more)
    }
}

impl<R: Read> Read for Replace<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.position() == self.ready.get_ref().len() as u64 && self.refill()? {}
        self.ready.read(buffer)
    }
}

/// Works out a file's [`Blob`] as its bytes go by.
#[derive(Default)]
pub struct Inspector {
    hasher: Hasher,
    size: u64,
    magic: Vec<u8>,
    tail: Vec<u8>,
    has_placeholder: bool,
    has_nul: bool,
}

impl Inspector {
    pub fn of_file(path: &std::path::Path, executable: bool) -> io::Result<Blob> {
        let mut inspector = Self::default();
        let file = fs_err::File::open(path)?.into_file();
        io::copy(&mut io::BufReader::with_capacity(READ_BYTES as usize, file), &mut inspector)?;
        Ok(inspector.finish(executable))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        self.magic.extend(bytes.iter().take(4 - self.magic.len()));
        self.has_nul = self.has_nul || memchr::memchr(0, bytes).is_some();
        if !self.has_placeholder {
            let overlap = PLACEHOLDER.len();
            self.tail.extend_from_slice(&bytes[..bytes.len().min(overlap)]);
            self.has_placeholder =
                [&self.tail, bytes].iter().any(|part| PLACEHOLDER_FINDER.find(part).is_some());
            if bytes.len() > overlap {
                self.tail.clear();
                self.tail.extend_from_slice(&bytes[bytes.len() - overlap..]);
            }
            self.tail.drain(..self.tail.len().saturating_sub(overlap));
        }
    }

    pub fn finish(self, executable: bool) -> Blob {
        let mach_o = matches!(self.magic[..], [0xcf, 0xfa, 0xed, 0xfe] | [0xca, 0xfe, 0xba, 0xbe]);
        let mark = match (self.has_placeholder, self.has_nul) {
            (false, _) => Mark::Plain,
            (true, false) => Mark::Text,
            (true, true) if mach_o => Mark::MachO,
            (true, true) => Mark::Binary,
        };
        Blob { digest: self.hasher.finish(), size: self.size, executable, mark }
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
