//! The symbol versions, such as `GLIBC_2.17`, that an ELF file needs and defines.
//!
//! goblin reads these tables only through section headers, which a file need not have, and keeps
//! its structs for them private. So the structs of `<elf.h>` are repeated here.

use std::collections::BTreeMap;

use goblin::elf::dynamic::{DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM};
use goblin::elf::symver::{VER_FLG_WEAK, VERSYM_VERSION};

use super::bytes::{field, wide_field};
use super::elf::Elf;
use crate::error::Result;

/// Linkers write far fewer versions. The limit keeps a garbled table from costing much time.
const MAX_VERSIONS: u64 = 4096;

#[repr(C)]
struct Verneed {
    vn_version: u16,
    vn_cnt: u16,
    vn_file: u32,
    vn_aux: u32,
    vn_next: u32,
}

#[repr(C)]
struct Vernaux {
    vna_hash: u32,
    vna_flags: u16,
    vna_other: u16,
    vna_name: u32,
    vna_next: u32,
}

#[repr(C)]
struct Verdef {
    vd_version: u16,
    vd_flags: u16,
    vd_ndx: u16,
    vd_cnt: u16,
    vd_hash: u32,
    vd_aux: u32,
    vd_next: u32,
}

#[repr(C)]
struct Verdaux {
    vda_name: u32,
    vda_next: u32,
}

/// A version that the library `file` must define.
pub struct NeededVersion<'a> {
    pub file: &'a str,
    pub name: &'a str,
    pub weak: bool,
    /// Symbols refer to the version by this number.
    pub number: u16,
}

pub fn needed<'a>(elf: &Elf<'a>) -> Result<Vec<NeededVersion<'a>>> {
    let mut needed = Vec::new();
    let mut library = elf.table(DT_VERNEED)?.unwrap_or_default();
    for _ in 0..elf.value(DT_VERNEEDNUM).unwrap_or_default().min(MAX_VERSIONS) {
        let file = elf.strings.string(wide_field!(library, Verneed.vn_file)?)?;
        let mut version = library.from(wide_field!(library, Verneed.vn_aux)?)?;
        let count = wide_field!(library, Verneed.vn_cnt)?;
        for _ in 0..count.min(MAX_VERSIONS - needed.len() as u64) {
            needed.push(NeededVersion {
                file,
                name: elf.strings.string(wide_field!(version, Vernaux.vna_name)?)?,
                weak: field!(version, Vernaux.vna_flags)? & VER_FLG_WEAK != 0,
                number: field!(version, Vernaux.vna_other)? & VERSYM_VERSION,
            });
            version = version.from(wide_field!(version, Vernaux.vna_next)?)?;
        }
        library = library.from(wide_field!(library, Verneed.vn_next)?)?;
    }
    Ok(needed)
}

/// The name of each version that the file defines, under its number.
pub fn defined<'a>(elf: &Elf<'a>) -> Result<BTreeMap<u16, &'a str>> {
    let mut defined = BTreeMap::new();
    let mut version = elf.table(DT_VERDEF)?.unwrap_or_default();
    for _ in 0..elf.value(DT_VERDEFNUM).unwrap_or_default().min(MAX_VERSIONS) {
        let number = field!(version, Verdef.vd_ndx)?;
        let names = version.from(wide_field!(version, Verdef.vd_aux)?)?;
        defined.insert(number, elf.strings.string(wide_field!(names, Verdaux.vda_name)?)?);
        version = version.from(wide_field!(version, Verdef.vd_next)?)?;
    }
    Ok(defined)
}
