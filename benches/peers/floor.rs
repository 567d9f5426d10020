//! The least that it takes to make a prefix: the bare system calls, and one hash of each new file.
//! They run on all cores, from memory, and with nothing to decide.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use mlstore_store::Digest;
use rayon::prelude::*;
use rustix::fs::{self, AtFlags, Mode, OFlags};

const ROUNDS: usize = 5;

/// Where the files of the copy come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Files {
    /// They are hard links, but for those that hold the prefix's own name.
    Linked,
    /// As from wheels.
    Inflated,
    /// As from a cache.
    FromZstd,
}

enum Entry {
    Folder(Vec<(PathBuf, Entry)>),
    Symlink(PathBuf),
    HardLink,
    /// Its size, and its bytes as they arrive.
    Written(usize, Vec<u8>),
}

fn read_all(mut source: impl Read, size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size);
    source.read_to_end(&mut bytes).unwrap();
    bytes
}

impl Files {
    fn read(self, path: &Path, own_name: &str) -> Entry {
        if let Ok(target) = path.read_link() {
            return Entry::Symlink(target);
        } else if let Ok(entries) = path.read_dir() {
            let names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
            let read = |name| (PathBuf::from(name), self.read(&path.join(name), own_name));
            return Entry::Folder(names.par_iter().map(read).collect());
        }
        let bytes = std::fs::read(path).unwrap();
        let size = bytes.len();
        let arriving = match self {
            Self::Linked if memchr::memmem::find(&bytes, own_name.as_bytes()).is_some() => bytes,
            Self::Linked => return Entry::HardLink,
            Self::Inflated => read_all(DeflateEncoder::new(&*bytes, Default::default()), 0),
            Self::FromZstd => zstd::bulk::compress(&bytes, 0).unwrap(),
        };
        Entry::Written(size, arriving)
    }

    /// Each place is a folder and a name in it.
    fn make(self, entry: &Entry, (from, old): (&File, &Path), (to, new): (&File, &Path)) {
        let open = |folder, name, flags| {
            File::from(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR).unwrap())
        };
        let write = |bytes: &[u8]| {
            std::hint::black_box(Digest::of(bytes));
            open(to, new, OFlags::WRONLY | OFlags::CREATE).write_all(bytes).unwrap();
        };
        match (entry, self) {
            (Entry::Folder(entries), _) => {
                fs::mkdirat(to, new, Mode::RWXU).unwrap();
                let (from, to) = (open(from, old, OFlags::RDONLY), open(to, new, OFlags::RDONLY));
                entries.par_iter().for_each(|(name, it)| self.make(it, (&from, name), (&to, name)));
            }
            (Entry::Symlink(target), _) => fs::symlinkat(target, to, new).unwrap(),
            (Entry::HardLink, _) => fs::linkat(from, old, to, new, AtFlags::empty()).unwrap(),
            (Entry::Written(_, bytes), Self::Linked) => write(bytes),
            (Entry::Written(size, bytes), Self::Inflated) => {
                write(&read_all(DeflateDecoder::new(&**bytes), *size));
            }
            (Entry::Written(size, bytes), Self::FromZstd) => {
                write(&zstd::bulk::decompress(bytes, *size).unwrap());
            }
        }
    }

    /// The median time to make a copy of `prefix` in the folder `beside`, and to flush it.
    pub fn time(self, prefix: &Path, beside: &Path) -> Duration {
        let top = self.read(prefix, mlstore_store::files::name(prefix));
        let round = |_| {
            // The copies stay, since ext4 is slow to make files where many have just been deleted.
            let folder = File::open(tempfile::tempdir_in(beside).unwrap().keep()).unwrap();
            fs::sync();
            let started = Instant::now();
            self.make(&top, (&folder, prefix), (&folder, "copy".as_ref()));
            fs::sync();
            started.elapsed()
        };
        let mut times = Vec::from_iter((0..ROUNDS).map(round));
        times.sort();
        times[ROUNDS / 2]
    }
}
