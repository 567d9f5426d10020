//! ELF's dynamic symbols, found as the loader finds them: by relocations and hash tables.

use std::collections::{BTreeMap, BTreeSet};

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_SYMTAB,
    DT_VERSYM,
};
use goblin::elf::reloc::{R_AARCH64_COPY, R_X86_64_COPY};
use goblin::elf::section_header::{SHN_UNDEF, SHT_SYMTAB};
use goblin::elf::sym::{STB_GLOBAL, STB_LOCAL, st_bind};
use goblin::elf::symver::{VER_NDX_GLOBAL, VERSYM_HIDDEN, VERSYM_VERSION};
use goblin::elf64::reloc::{Rela, SIZEOF_RELA, r_sym, r_type};
use goblin::elf64::section_header::{SIZEOF_SHDR, SectionHeader};
use goblin::elf64::sym::{SIZEOF_SYM, Sym};

use super::bytes::{Bytes, field, wide_field};
use super::elf::Elf;
use super::elf_hash::{GnuHash, SysvHash};
use super::elf_versions::{self, NeededVersion};
use super::image::Import;
use crate::error::{Result, bail};

/// The number of a library's oldest version. glibc gives it to an import that names no version,
/// even if it is hidden.
const OLDEST_VERSION: u16 = VER_NDX_GLOBAL + 1;

pub struct ElfSymbols<'a> {
    elf: Elf<'a>,
    table: Bytes<'a>,
    versions: Option<Bytes<'a>>,
    gnu_hash: Option<Bytes<'a>>,
    sysv_hash: Option<SysvHash<'a>>,
    pub needed: Vec<NeededVersion<'a>>,
    pub defined: BTreeMap<u16, &'a str>,
}

impl<'a> ElfSymbols<'a> {
    pub(super) fn new(elf: Elf<'a>) -> Result<Self> {
        Ok(Self {
            needed: elf_versions::needed(&elf)?,
            defined: elf_versions::defined(&elf)?,
            table: elf.table(DT_SYMTAB)?.unwrap_or_default(),
            versions: elf.table(DT_VERSYM)?,
            gnu_hash: elf.table(DT_GNU_HASH)?,
            sysv_hash: elf.table(DT_HASH)?.map(SysvHash),
            elf,
        })
    }

    fn symbol(&self, index: u64) -> Result<Symbol<'a>> {
        Symbol::read(self.table, index, self.elf.strings)
    }

    /// The symbol's entry in the version table: a version's number, and perhaps `VERSYM_HIDDEN`.
    fn versym(&self, index: u64) -> Result<u16> {
        let offset = index * size_of::<u16>() as u64;
        self.versions.map_or(Ok(VER_NDX_GLOBAL), |versions| versions.read(offset))
    }

    /// The index of each symbol that a relocation names, and whether the relocation copies it.
    fn relocated_symbols(&self) -> Result<BTreeSet<(u64, bool)>> {
        let mut symbols = BTreeSet::new();
        // The first relocations are relative: they name no symbol, and there may be millions.
        let relative = self.elf.value(DT_RELACOUNT).unwrap_or_default();
        let tables = [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)];
        for (start_tag, size_tag, skipped) in tables {
            let Some(size) = self.elf.value(size_tag).filter(|size| *size > 0) else { continue };
            let table = self.elf.table(start_tag)?.unwrap_or_default().part(0, size)?;
            for index in skipped..size / SIZEOF_RELA as u64 {
                let info = field!(table.element(index, SIZEOF_RELA)?, Rela.r_info)?;
                let is_copy = matches!(r_type(info), R_X86_64_COPY | R_AARCH64_COPY);
                symbols.insert((r_sym(info).into(), is_copy));
            }
        }
        Ok(symbols)
    }

    pub(super) fn imports(&self) -> Result<Vec<Import>> {
        let mut imports = Vec::new();
        for (index, is_copy) in self.relocated_symbols()?.into_iter().filter(|(at, _)| *at > 0) {
            // Most relocations name the file's own symbols, whose names need not be read.
            let entry = self.table.element(index, SIZEOF_SYM)?;
            if (!is_defined(entry)? || is_copy) && binding(entry)? == STB_GLOBAL {
                let number = self.versym(index)? & VERSYM_VERSION;
                let version = self.needed.iter().find(|version| version.number == number);
                imports.push(Import {
                    name: self.symbol(index)?.name.into(),
                    version: version.map(|version| version.name.into()),
                    library: None,
                });
            }
        }
        Ok(imports)
    }

    pub(super) fn defines(&self, name: &str, version: Option<&str>) -> Result<bool> {
        let fits = |index: u64| -> Result<bool> {
            let symbol = self.symbol(index)?;
            if symbol.name != name || !symbol.is_defined || symbol.binding == STB_LOCAL {
                return Ok(false);
            }
            let versym = self.versym(index)?;
            let number = versym & VERSYM_VERSION;
            let is_hidden = versym & VERSYM_HIDDEN != 0;
            let is_unversioned = number <= VER_NDX_GLOBAL && !is_hidden;
            Ok(match version {
                Some(wanted) => self.defined.get(&number) == Some(&wanted) || is_unversioned,
                None => !is_hidden || number <= OLDEST_VERSION,
            })
        };
        match (self.gnu_hash, &self.sysv_hash) {
            (Some(table), _) => GnuHash::parse(table)?.any(name, fits),
            (None, Some(table)) => table.any(name, fits),
            (None, None) => Ok(false),
        }
    }

    pub(super) fn exports(&self) -> Result<Vec<&'a str>> {
        let count = match (self.gnu_hash, &self.sysv_hash) {
            (_, Some(table)) => table.symbol_count()?,
            (Some(table), None) => GnuHash::parse(table)?.symbol_count()?,
            (None, None) => 0,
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
        let entry = table.element(index, SIZEOF_SYM)?;
        Ok(Self {
            name: strings.string(wide_field!(entry, Sym.st_name)?)?,
            is_defined: is_defined(entry)?,
            binding: binding(entry)?,
        })
    }
}

fn is_defined(symbol: Bytes) -> Result<bool> {
    Ok(u32::from(field!(symbol, Sym.st_shndx)?) != SHN_UNDEF)
}

fn binding(symbol: Bytes) -> Result<u8> {
    field!(symbol, Sym.st_info).map(st_bind)
}

/// The global symbols of an object file, each with whether it is defined there.
pub fn of_object(data: &[u8]) -> Result<Vec<(&str, bool)>> {
    let elf = Elf::parse(data)?;
    if !elf.is_64_bit() {
        bail!("it is not a 64-bit file");
    }
    let section = |index: u64| elf.bytes.from(elf.header.e_shoff)?.element(index, SIZEOF_SHDR);
    let content = |section: Bytes| {
        let offset = field!(section, SectionHeader.sh_offset)?;
        elf.bytes.part(offset, field!(section, SectionHeader.sh_size)?)
    };
    let is_symtab =
        |section: &Bytes| field!(section, SectionHeader.sh_type).ok() == Some(SHT_SYMTAB);
    let mut sections = (0..elf.header.e_shnum.into()).map_while(|index| section(index).ok());
    let Some(symtab) = sections.find(is_symtab) else { return Ok(Vec::new()) };
    let table = content(symtab)?;
    let strings = content(section(wide_field!(symtab, SectionHeader.sh_link)?)?)?;
    let first_global = wide_field!(symtab, SectionHeader.sh_info)?;
    let globals = (first_global..table.len() / SIZEOF_SYM as u64)
        .filter_map(|index| Symbol::read(table, index, strings).ok());
    Ok(globals
        .filter(|symbol| symbol.binding == STB_GLOBAL)
        .map(|symbol| (symbol.name, symbol.is_defined))
        .collect())
}
