//! ELF's dynamic symbols, found as the loader finds them: by relocations and hash tables.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_SYMTAB,
    DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM, DT_VERSYM,
};
use goblin::elf::reloc::{R_AARCH64_COPY, R_X86_64_COPY};
use goblin::elf::section_header::SHT_SYMTAB;
use goblin::elf::sym::{STB_GLOBAL, STB_LOCAL};

use super::bytes::Bytes;
use super::elf::{Elf, SYMBOL_BYTES};
use super::symbols::Import;
use crate::error::{Result, bail};

const RELOCATION_BYTES: u64 = 24;
/// Far above what linkers write. They keep a garbled table from costing much time.
const MAX_VERSIONS: u64 = 4096;
const MAX_CHAIN: u64 = 4096;
const HIDDEN_VERSION: u16 = 0x8000;

pub struct Need<'a> {
    pub file: &'a str,
    pub name: &'a str,
    pub weak: bool,
    number: u16,
}

pub struct ElfSymbols<'a> {
    elf: Elf<'a>,
    table: Bytes<'a>,
    versions: Option<Bytes<'a>>,
    gnu_hash: Option<Bytes<'a>>,
    old_hash: Option<Bytes<'a>>,
    pub needed: Vec<Need<'a>>,
    pub defined: BTreeMap<u16, &'a str>,
}

impl<'a> ElfSymbols<'a> {
    pub(super) fn new(elf: Elf<'a>) -> Result<Self> {
        let mut needed = Vec::new();
        let mut defined = BTreeMap::new();
        let mut entry = elf.table(DT_VERNEED)?.unwrap_or_default();
        for _ in 0..elf.value(DT_VERNEEDNUM).unwrap_or_default().min(MAX_VERSIONS) {
            let file = elf.strings.string(entry.size(4)?)?;
            let mut item = entry.from(entry.size(8)?)?;
            for _ in 0..u64::from(entry.u16(2)?).min(MAX_VERSIONS - needed.len() as u64) {
                needed.push(Need {
                    file,
                    name: elf.strings.string(item.size(8)?)?,
                    weak: item.u16(4)? & 2 != 0,
                    number: item.u16(6)? & !HIDDEN_VERSION,
                });
                item = item.from(item.size(12)?)?;
            }
            entry = entry.from(entry.size(12)?)?;
        }
        entry = elf.table(DT_VERDEF)?.unwrap_or_default();
        for _ in 0..elf.value(DT_VERDEFNUM).unwrap_or_default().min(MAX_VERSIONS) {
            defined.insert(entry.u16(4)?, elf.strings.string(entry.size(entry.size(12)?)?)?);
            entry = entry.from(entry.size(16)?)?;
        }
        let table = elf.table(DT_SYMTAB)?.unwrap_or_default();
        let versions = elf.table(DT_VERSYM)?;
        Ok(Self {
            table,
            versions,
            gnu_hash: elf.table(DT_GNU_HASH)?,
            old_hash: elf.table(DT_HASH)?,
            needed,
            defined,
            elf,
        })
    }

    fn symbol(&self, index: u64) -> Result<Symbol<'a>> {
        Symbol::read(self.table, index, self.elf.strings)
    }

    fn version_number(&self, index: u64) -> Result<u16> {
        self.versions.map_or(Ok(1), |versions| versions.u16(index * 2))
    }

    pub(super) fn imports(&self) -> Result<Vec<Import>> {
        let mut used = BTreeSet::new();
        // The first ones are relative: they name no symbol, and there may be millions.
        let relative = self.elf.value(DT_RELACOUNT).unwrap_or_default();
        for (start, size, skipped) in [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)]
        {
            let Some(size) = self.elf.value(size).filter(|size| *size > 0) else { continue };
            let table = self.elf.table(start)?.unwrap_or_default().part(0, size)?;
            for at in (skipped..size / RELOCATION_BYTES).map(|index| index * RELOCATION_BYTES) {
                used.insert((
                    table.size(at + 12)?,
                    matches!(table.u32(at + 8)?, R_X86_64_COPY | R_AARCH64_COPY),
                ));
            }
        }
        let mut imports = Vec::new();
        for (index, is_copy) in used.into_iter().filter(|(index, _)| *index > 0) {
            let entry = self.table.part(index * SYMBOL_BYTES, SYMBOL_BYTES)?;
            if (entry.u16(6)? == 0 || is_copy) && entry.u8(4)? >> 4 == STB_GLOBAL {
                let number = self.version_number(index)? & !HIDDEN_VERSION;
                let version = self
                    .needed
                    .iter()
                    .find(|need| need.number == number)
                    .map(|need| need.name.into());
                imports.push(Import {
                    name: self.symbol(index)?.name.into(),
                    version,
                    library: None,
                });
            }
        }
        Ok(imports)
    }

    pub(super) fn defines(&self, name: &str, version: Option<&str>) -> Result<bool> {
        let fits = |index: u64| {
            let symbol = self.symbol(index)?;
            if symbol.name != name || !symbol.is_defined || symbol.binding == STB_LOCAL {
                return Ok(false);
            }
            let marked = self.version_number(index)?;
            let number = marked & !HIDDEN_VERSION;
            let is_hidden = marked & HIDDEN_VERSION != 0;
            Ok::<_, crate::error::Error>(match version {
                Some(wanted) => {
                    self.defined.get(&number) == Some(&wanted) || number <= 1 && !is_hidden
                }
                None => !is_hidden || number <= 2,
            })
        };
        if let Some(table) = self.gnu_hash {
            let hash = name
                .bytes()
                .fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            let count = table.size(0)?;
            let first = table.size(4)?;
            let buckets = 16 + table.size(8)? * 8;
            let start =
                table.size(buckets + u64::from(hash).checked_rem(count).unwrap_or_default() * 4)?;
            for index in (start..start + MAX_CHAIN).take_while(|_| start >= first.max(1)) {
                let link = table.u32(buckets + (count + index - first) * 4)?;
                if link | 1 == hash | 1 && fits(index)? {
                    return Ok(true);
                } else if link & 1 == 1 {
                    break;
                }
            }
        } else if let Some(table) = self.old_hash {
            let step = |hash: u32, byte: u8| (hash << 4).wrapping_add(byte.into());
            let hash = name.bytes().fold(0, |hash, byte| {
                (step(hash, byte) ^ (step(hash, byte) >> 24 & 0xf0)) & 0x0fff_ffff
            });
            let count = table.size(0)?;
            let mut index =
                table.size(8 + u64::from(hash).checked_rem(count).unwrap_or_default() * 4)?;
            for _ in 0..MAX_CHAIN {
                if index == 0 || fits(index)? {
                    return Ok(index != 0);
                }
                index = table.size(8 + (count + index) * 4)?;
            }
        }
        Ok(false)
    }

    pub(super) fn exports(&self) -> Result<Vec<&'a str>> {
        let count = match (self.gnu_hash, self.old_hash) {
            (_, Some(table)) => table.size(4)?,
            (Some(table), _) => {
                let count = table.size(0)?;
                let first = table.size(4)?;
                let buckets = 16 + table.size(8)? * 8;
                let mut last = (0..count).try_fold(first, |last, at| {
                    table.size(buckets + at * 4).map(|start| start.max(last))
                })?;
                while table.u32(buckets + (count + last - first) * 4)? & 1 == 0 {
                    last += 1;
                }
                last + 1
            }
            _ => 0,
        };
        let symbols = (0..count).map_while(|index| self.symbol(index).ok());
        Ok(symbols.filter(|symbol| symbol.is_defined).map(|symbol| symbol.name).collect())
    }
}

struct Symbol<'a> {
    name: &'a str,
    is_defined: bool,
    binding: u8,
}

impl<'a> Symbol<'a> {
    fn read(table: Bytes<'a>, index: u64, strings: Bytes<'a>) -> Result<Self> {
        let entry = table.part(index * SYMBOL_BYTES, SYMBOL_BYTES)?;
        Ok(Self {
            name: strings.string(entry.size(0)?)?,
            is_defined: entry.u16(6)? != 0,
            binding: entry.u8(4)? >> 4,
        })
    }
}

/// The global symbols of an object file, each with whether it is defined there.
pub fn of_object(data: &[u8]) -> Result<Vec<(&str, bool)>> {
    let elf = Elf::parse(data)?;
    if !elf.is_64_bit() {
        bail!("it is not a 64-bit file");
    }
    let section = |index: u64| elf.bytes.from(elf.header.e_shoff)?.part(index * 64, 64);
    let content = |section: Bytes| elf.bytes.part(section.u64(24)?, section.u64(32)?);
    let mut sections = (0..elf.header.e_shnum.into()).map_while(|index| section(index).ok());
    let Some(symbols) = sections.find(|section| section.u32(4).ok() == Some(SHT_SYMTAB)) else {
        return Ok(Vec::new());
    };
    let table = content(symbols)?;
    let strings = content(section(symbols.size(40)?)?)?;
    let globals = (symbols.size(44)?..table.len() / SYMBOL_BYTES)
        .filter_map(|index| Symbol::read(table, index, strings).ok());
    Ok(globals
        .filter(|symbol| symbol.binding == STB_GLOBAL)
        .map(|symbol| (symbol.name, symbol.is_defined))
        .collect())
}
