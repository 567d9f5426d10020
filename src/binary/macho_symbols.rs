//! Mach-O's symbols: imports from the symbol table, exports from the trie that dyld walks.

use goblin::mach::header::{Header64, MH_TWOLEVEL};
use goblin::mach::load_command::{
    DyldInfoCommand, DysymtabCommand, LC_DYLD_EXPORTS_TRIE, LC_DYLD_INFO, LC_DYLD_INFO_ONLY,
    LC_DYSYMTAB, LC_SYMTAB, LinkeditDataCommand, SymtabCommand,
};
use goblin::mach::symbols::{N_WEAK_REF, Nlist64, SIZEOF_NLIST_64};

use super::bytes::{Bytes, field, wide_field};
use super::image::Import;
use super::macho::MachO;
use crate::error::{Result, bail};

/// Ordinals from here on name no library: any loaded file, or the program.
const FIRST_SPECIAL_ORDINAL: u16 = 0xfe;

#[derive(Default)]
pub struct MachOSymbols<'a> {
    defined: Bytes<'a>,
    undefined: Bytes<'a>,
    strings: Bytes<'a>,
    trie: Option<Bytes<'a>>,
    pub is_flat: bool,
}

impl<'a> MachOSymbols<'a> {
    pub(super) fn new(file: MachO<'a>) -> Result<Self> {
        let is_flat = field!(file.bytes, Header64.flags)? & MH_TWOLEVEL == 0;
        let mut symbols = Self { is_flat, trie: export_trie(&file)?, ..Self::default() };
        let Some(symtab) = file.all(LC_SYMTAB).next() else { return Ok(symbols) };
        let Some(dysymtab) = file.all(LC_DYSYMTAB).next() else { return Ok(symbols) };
        let table = file.bytes.from(wide_field!(symtab.bytes, SymtabCommand.symoff)?)?;
        let entry_size = SIZEOF_NLIST_64 as u64;
        let group = |first: u64, count: u64| table.part(first * entry_size, count * entry_size);
        symbols.defined = group(
            wide_field!(dysymtab.bytes, DysymtabCommand.iextdefsym)?,
            wide_field!(dysymtab.bytes, DysymtabCommand.nextdefsym)?,
        )?;
        symbols.undefined = group(
            wide_field!(dysymtab.bytes, DysymtabCommand.iundefsym)?,
            wide_field!(dysymtab.bytes, DysymtabCommand.nundefsym)?,
        )?;
        symbols.strings = file.bytes.part(
            wide_field!(symtab.bytes, SymtabCommand.stroff)?,
            wide_field!(symtab.bytes, SymtabCommand.strsize)?,
        )?;
        Ok(symbols)
    }

    fn name(&self, symbol: Bytes) -> Result<&'a str> {
        self.strings.string(wide_field!(symbol, Nlist64.n_strx)?)
    }

    pub(super) fn imports(&self) -> Result<Vec<Import>> {
        let mut imports = Vec::new();
        for symbol in self.undefined.elements(SIZEOF_NLIST_64) {
            // A name with no underscore is dyld's own.
            let Some(name) = self.name(symbol)?.strip_prefix('_') else { continue };
            let description = field!(symbol, Nlist64.n_desc)?;
            // The high byte numbers the symbol's library, from 1.
            let ordinal = description >> 8;
            let names_library = !self.is_flat && (1..FIRST_SPECIAL_ORDINAL).contains(&ordinal);
            if description & N_WEAK_REF == 0 {
                let library = names_library.then(|| usize::from(ordinal) - 1);
                imports.push(Import { name: name.into(), version: None, library });
            }
        }
        Ok(imports)
    }

    pub(super) fn exports(&self) -> Result<Vec<&'a str>> {
        let names = self.defined.elements(SIZEOF_NLIST_64).map(|symbol| self.name(symbol));
        names.map(|name| name.map(|name| name.strip_prefix('_').unwrap_or(name))).collect()
    }

    pub(super) fn defines(&self, name: &str) -> Result<bool> {
        let Some(trie) = self.trie else { return Ok(self.exports()?.contains(&name)) };
        let name = format!("_{name}");
        let mut rest = name.as_str();
        let mut at = 0;
        let mut at_end = false;
        'nodes: loop {
            let payload = read_uleb128(trie, &mut at)?;
            if rest.is_empty() && (payload > 0 || at_end) {
                return Ok(payload > 0);
            }
            // Apple's linker may end a name with an empty edge, when another name goes on from it.
            at_end = rest.is_empty();
            at += payload;
            let children: u8 = trie.read(at)?;
            at += 1;
            for _ in 0..children {
                let edge = trie.string(at)?;
                at += edge.len() as u64 + 1;
                let child = read_uleb128(trie, &mut at)?;
                if let Some(shorter) = rest.strip_prefix(edge).filter(|_| edge.is_empty() == at_end)
                {
                    rest = shorter;
                    at = child;
                    continue 'nodes;
                }
            }
            return Ok(false);
        }
    }
}

/// The trie of exported names. Newer files give it a command of its own.
fn export_trie<'a>(file: &MachO<'a>) -> Result<Option<Bytes<'a>>> {
    let mut trie = None;
    for command in file.all(LC_DYLD_EXPORTS_TRIE) {
        let offset = wide_field!(command.bytes, LinkeditDataCommand.dataoff)?;
        let size = wide_field!(command.bytes, LinkeditDataCommand.datasize)?;
        trie = Some(file.bytes.part(offset, size)?);
    }
    for command in file.all(LC_DYLD_INFO).chain(file.all(LC_DYLD_INFO_ONLY)) {
        let offset = wide_field!(command.bytes, DyldInfoCommand.export_off)?;
        let size = wide_field!(command.bytes, DyldInfoCommand.export_size)?;
        trie = Some(file.bytes.part(offset, size)?);
    }
    Ok(trie)
}

/// Reads a ULEB128 of up to 35 bits, and moves `at` past it.
fn read_uleb128(bytes: Bytes, at: &mut u64) -> Result<u64> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte: u8 = bytes.read(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    bail!("a number in its export table is too long")
}
