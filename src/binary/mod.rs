//! ELF and Mach-O files: reading how they link, and editing it.

pub mod archive;
mod bytes;
pub mod dyld;
mod elf;
mod elf_edit;
mod elf_hash;
mod elf_symbols;
mod elf_versions;
#[cfg(test)]
mod fuzz;
mod image;
mod macho;
mod macho_edit;
mod macho_symbols;
pub mod signature;
mod symbols;

use std::io;
use std::path::Path;

use memmap2::Mmap;

pub use elf_symbols::of_object as object_symbols;
pub use image::{Image, Import, Kind, Needed, is_image, leaf};
pub use macho::slices;
pub use symbols::Symbols;

use crate::error::Result;
use crate::model::Os;

/// Makes the slice at `start` of `copy`, which holds `data` there, link as `wanted` says.
/// `data` may be a map of `copy` itself: no part is read from it after that part was written.
pub fn relink(data: &[u8], wanted: &Image, copy: &std::fs::File, start: u64) -> Result<()> {
    match wanted.os {
        Os::Linux => elf_edit::relink(&elf::Elf::parse(data)?, wanted, copy),
        Os::Darwin => {
            macho_edit::relink(&macho::MachO::parse(data)?, wanted, copy, start)?;
            Ok(signature::sign(copy)?)
        }
    }
}

/// Maps a file, so that only the pages that are read take memory.
pub fn map(path: &Path) -> io::Result<Mmap> {
    // SAFETY: every reader checks its bounds, and the one writer, `relink`, never shortens a file.
    unsafe { Mmap::map(fs_err::File::open(path)?.file()) }
}

/// As `map`, but a copy. macOS kills a process that touches a mapped page with a bad signature,
/// once anything has tried to load that file.
pub fn read(path: &Path) -> io::Result<Mmap> {
    let mut file = fs_err::File::open(path)?;
    let mut copy = memmap2::MmapMut::map_anon(file.metadata()?.len() as usize)?;
    io::Read::read_exact(&mut file, &mut copy)?;
    copy.make_read_only()
}

/// A file's first bytes, or fewer if it is shorter.
pub fn magic(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(8);
    io::Read::read_to_end(&mut io::Read::take(fs_err::File::open(path)?, 8), &mut start)?;
    Ok(start)
}
