//! What the loader reads of a 64-bit ELF file. Like the loader, it needs no section headers.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::dynamic::{DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH, DT_STRSZ, DT_STRTAB};
use goblin::elf::header::{EI_CLASS, EI_DATA, ELFCLASS64, ELFDATA2LSB};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use goblin::elf::{Header, ProgramHeader};
use goblin::elf64::dynamic::{Dyn, SIZEOF_DYN};

use super::bytes::{Bytes, field};
use crate::error::{Result, WithContext, bail};

pub const MAGIC: &[u8] = b"\x7fELF";
pub(super) const CONTEXT: Ctx = Ctx { container: Container::Big, le: Endian::Little };
/// No real file needs more libraries, so a longer list is garbled.
const MAX_NEEDED: usize = 4096;

pub struct Elf<'a> {
    pub(super) bytes: Bytes<'a>,
    pub(super) header: Header,
    pub(super) segments: Vec<ProgramHeader>,
    /// The entries of the dynamic table, without the closing `DT_NULL`.
    pub(super) dynamic: Vec<Dyn>,
    pub(super) strings: Bytes<'a>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = goblin::elf::Elf::parse_header(data)?;
        let mut elf = Self {
            bytes: Bytes(data),
            header,
            segments: Vec::new(),
            dynamic: Vec::new(),
            strings: Bytes::default(),
        };
        if !elf.is_64_bit() {
            return Ok(elf);
        }
        elf.bytes.from(header.e_phoff)?;
        elf.segments =
            ProgramHeader::parse(data, header.e_phoff as usize, header.e_phnum.into(), CONTEXT)?;
        if let Some(segment) = elf.segment(PT_DYNAMIC) {
            let table = elf.bytes.part(segment.p_offset, segment.p_filesz)?;
            for entry in table.elements(SIZEOF_DYN) {
                let d_tag = field!(entry, Dyn.d_tag)?;
                if d_tag == DT_NULL {
                    break;
                }
                elf.dynamic.push(Dyn { d_tag, d_val: field!(entry, Dyn.d_val)? });
            }
        }
        if let Some(table) = elf.table(DT_STRTAB)? {
            elf.strings = table.part(0, elf.value(DT_STRSZ).unwrap_or(table.len()))?;
        }
        Ok(elf)
    }

    pub(super) fn is_64_bit(&self) -> bool {
        let ident = &self.header.e_ident;
        ident[EI_CLASS] == ELFCLASS64 && ident[EI_DATA] == ELFDATA2LSB
    }

    pub(super) fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind && segment.p_filesz > 0)
    }

    pub(super) fn loaded(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }

    pub(super) fn value(&self, tag: u64) -> Option<u64> {
        self.dynamic.iter().rfind(|entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    pub(super) fn offset_of(&self, address: u64) -> Result<u64> {
        let inside = |segment: &ProgramHeader| {
            let distance =
                address.checked_sub(segment.p_vaddr).filter(|at| *at < segment.p_filesz)?;
            segment.p_offset.checked_add(distance)
        };
        self.loaded().find_map(inside).context(|| "one of its tables lies in no segment")
    }

    /// The rest of the file, from the address that the dynamic entry `tag` holds.
    pub(super) fn table(&self, tag: u64) -> Result<Option<Bytes<'a>>> {
        self.value(tag).map(|address| self.bytes.from(self.offset_of(address)?)).transpose()
    }

    pub fn interpreter(&self) -> Result<Option<&'a str>> {
        self.segment(PT_INTERP).map(|segment| self.bytes.string(segment.p_offset)).transpose()
    }

    pub fn needed(&self) -> Result<Vec<&'a str>> {
        let entries: Vec<_> =
            self.dynamic.iter().filter(|entry| entry.d_tag == DT_NEEDED).collect();
        if entries.len() > MAX_NEEDED {
            bail!("it needs {} libraries", entries.len());
        }
        entries.iter().map(|entry| self.strings.string(entry.d_val)).collect()
    }

    /// The folders in `DT_RUNPATH`, or in `DT_RPATH` if there is no `DT_RUNPATH`.
    pub fn run_paths(&self) -> Result<Vec<&'a str>> {
        let Some(offset) = self.value(DT_RUNPATH).or(self.value(DT_RPATH)) else {
            return Ok(Vec::new());
        };
        Ok(self.strings.string(offset)?.split(':').filter(|path| !path.is_empty()).collect())
    }
}
