//! What a file wants from others, and what it offers them.

use super::elf::{self, Elf};
use super::elf_symbols::ElfSymbols;
use super::image::Import;
use super::macho::MachO;
use super::macho_symbols::MachOSymbols;
use crate::error::Result;

pub enum Symbols<'a> {
    Elf(ElfSymbols<'a>),
    MachO(MachOSymbols<'a>),
}

impl<'a> Symbols<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        Ok(match data.starts_with(elf::MAGIC) {
            true => Self::Elf(ElfSymbols::new(Elf::parse(data)?)?),
            false => Self::MachO(MachOSymbols::new(MachO::parse(data)?)?),
        })
    }

    /// The symbols that other files must define. Weak ones may stay undefined, and are left out.
    pub fn imports(&self) -> Result<Vec<Import>> {
        match self {
            Self::Elf(symbols) => symbols.imports(),
            Self::MachO(symbols) => symbols.imports(),
        }
    }

    /// A table that cannot be read defines nothing.
    pub fn defines(&self, import: &Import) -> bool {
        let found = match self {
            Self::Elf(symbols) => symbols.defines(&import.name, import.version.as_deref()),
            Self::MachO(symbols) => symbols.defines(&import.name),
        };
        found.unwrap_or_default()
    }

    pub fn exports(&self) -> Vec<&'a str> {
        let names = match self {
            Self::Elf(symbols) => symbols.exports(),
            Self::MachO(symbols) => symbols.exports(),
        };
        names.unwrap_or_default()
    }

    /// Pairs of a needed library's name and a version that it must define.
    pub fn needed_versions(&self) -> Vec<(&'a str, &'a str)> {
        match self {
            Self::Elf(symbols) => symbols
                .needed
                .iter()
                .filter(|need| !need.weak)
                .map(|need| (need.file, need.name))
                .collect(),
            Self::MachO(_) => Vec::new(),
        }
    }

    /// Whether the file defines versions, and `version` is not among them.
    pub fn lacks_version(&self, version: &str) -> bool {
        let Self::Elf(ElfSymbols { defined, .. }) = self else { return false };
        !defined.is_empty() && !defined.values().any(|name| *name == version)
    }

    /// Whether even the system's symbols are looked up by name alone.
    pub fn is_flat(&self) -> bool {
        matches!(self, Self::MachO(symbols) if symbols.is_flat)
    }
}
