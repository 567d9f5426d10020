//! Mach-O's symbols: imports from the symbol table, exports from the trie that dyld walks.

use goblin::mach::header::MH_TWOLEVEL;
use goblin::mach::load_command::{
    LC_DYLD_EXPORTS_TRIE, LC_DYLD_INFO, LC_DYLD_INFO_ONLY, LC_DYSYMTAB, LC_SYMTAB,
};
use goblin::mach::symbols::N_WEAK_REF;

use super::bytes::Bytes;
use super::macho::MachO;
use super::symbols::Import;
use crate::error::{Result, bail};

const SYMBOL_BYTES: u64 = 16;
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
        let mut symbols =
            Self { is_flat: file.bytes.u32(24)? & MH_TWOLEVEL == 0, ..Self::default() };
        for (kind, at) in [(LC_DYLD_EXPORTS_TRIE, 8), (LC_DYLD_INFO, 40), (LC_DYLD_INFO_ONLY, 40)] {
            for command in file.all(kind) {
                symbols.trie =
                    Some(file.bytes.part(command.bytes.size(at)?, command.bytes.size(at + 4)?)?);
            }
        }
        if let Some((table, groups)) = file.all(LC_SYMTAB).next().zip(file.all(LC_DYSYMTAB).next())
        {
            let all = file.bytes.from(table.bytes.size(8)?)?;
            let group = |at| {
                all.part(
                    groups.bytes.size(at)? * SYMBOL_BYTES,
                    groups.bytes.size(at + 4)? * SYMBOL_BYTES,
                )
            };
            (symbols.defined, symbols.undefined) = (group(16)?, group(24)?);
            symbols.strings = file.bytes.part(table.bytes.size(16)?, table.bytes.size(20)?)?;
        }
        Ok(symbols)
    }

    fn entries(&self, group: Bytes<'a>) -> impl Iterator<Item = Result<(&'a str, u16)>> {
        group
            .0
            .chunks_exact(SYMBOL_BYTES as usize)
            .map(|entry| Ok((self.strings.string(Bytes(entry).size(0)?)?, Bytes(entry).u16(6)?)))
    }

    pub(super) fn imports(&self) -> Result<Vec<Import>> {
        let mut imports = Vec::new();
        for entry in self.entries(self.undefined) {
            let (name, details) = entry?;
            let is_named = !self.is_flat && (1..FIRST_SPECIAL_ORDINAL).contains(&(details >> 8));
            // A name with no underscore is dyld's own.
            if let Some(name) = name.strip_prefix('_').filter(|_| details & N_WEAK_REF == 0) {
                imports.push(Import {
                    name: name.into(),
                    version: None,
                    library: is_named.then(|| usize::from(details >> 8) - 1),
                });
            }
        }
        Ok(imports)
    }

    pub(super) fn exports(&self) -> Result<Vec<&'a str>> {
        self.entries(self.defined)
            .map(|entry| entry.map(|(name, _)| name.strip_prefix('_').unwrap_or(name)))
            .collect()
    }

    pub(super) fn defines(&self, name: &str) -> Result<bool> {
        let Some(trie) = self.trie else { return Ok(self.exports()?.contains(&name)) };
        let name = format!("_{name}");
        let mut rest = name.as_str();
        let mut at = 0;
        let mut at_end = false;
        'nodes: loop {
            let payload = number(trie, &mut at)?;
            if rest.is_empty() && (payload > 0 || at_end) {
                return Ok(payload > 0);
            }
            // Apple's linker may end a name with an empty edge, when another name goes on from it.
            at_end = rest.is_empty();
            at += payload;
            let children = trie.u8(at)?;
            at += 1;
            for _ in 0..children {
                let edge = trie.string(at)?;
                at += edge.len() as u64 + 1;
                let child = number(trie, &mut at)?;
                if let Some(shorter) = rest.strip_prefix(edge).filter(|_| edge.is_empty() == at_end)
                {
                    (rest, at) = (shorter, child);
                    continue 'nodes;
                }
            }
            return Ok(false);
        }
    }
}

/// Reads a ULEB128 of up to 35 bits.
fn number(bytes: Bytes, at: &mut u64) -> Result<u64> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.u8(*at)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    bail!("a number in its export table is too long")
}
