//! Changes an ELF file's run path and needed libraries without moving any of its code or data.

use std::os::unix::fs::FileExt;

use goblin::elf::dynamic::{
    DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_STRTAB, DT_VERNEED,
};
use goblin::elf::program_header::{
    PF_R, PF_W, PT_DYNAMIC, PT_GNU_PROPERTY, PT_LOAD, PT_NOTE, PT_PHDR,
};
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_DYNSYM, SHT_STRTAB};
use goblin::elf::{ProgramHeader, SectionHeader};
use goblin::elf64::dynamic::{Dyn, SIZEOF_DYN};
use goblin::elf64::header::Header;
use goblin::elf64::program_header::SIZEOF_PHDR;
use goblin::elf64::section_header::{SIZEOF_SHDR, SectionHeader as Shdr};
use goblin::elf64::sym::{SIZEOF_SYM, Sym};

use super::bytes::{offset, wide_field};
use super::elf::{CONTEXT, Elf};
use super::image::Image;
use crate::error::{Result, WithContext, bail};

const END_OF_TABLE: Dyn = Dyn { d_tag: DT_NULL, d_val: 0 };
/// A file whose segments reach beyond this address is garbled.
const MAX_ADDRESS: u64 = 1 << 40;
/// One more would make `e_phnum` 0xffff, which means that the count is stored elsewhere.
const MAX_SEGMENTS: usize = 0xfffe;
/// The largest page of the supported systems.
const PAGE_BYTES: u64 = 1 << 16;
/// A program is padded by at most this much. Locks record the bytes of edited files, so
/// changing the limit would break them.
const MAX_PADDING_BYTES: u64 = 64 << 20;

/// Sets the run paths and the names, and adds the libraries of `wanted` after the file's own.
/// `copy` starts with the same bytes as `elf`.
pub fn relink(elf: &Elf, wanted: &Image, copy: &std::fs::File) -> Result<()> {
    let paths = &wanted.run_paths;
    let added = wanted.needed.get(elf.needed()?.len()..).unwrap_or_default();
    let text = paths.join(":");
    let header = &elf.header;
    elf.bytes.from(header.e_shoff)?;
    let sections =
        SectionHeader::parse(elf.bytes.0, header.e_shoff as usize, header.e_shnum.into(), CONTEXT)?;
    let strings_at = elf.offset_of(elf.value(DT_STRTAB).context(|| "it has no string table")?)?;
    let is_run_path = |entry: &Dyn| matches!(entry.d_tag, DT_RPATH | DT_RUNPATH);
    let old = elf.value(DT_RUNPATH).or(elf.value(DT_RPATH));
    let mut room = 0;
    if let Some(old) = old {
        // The old path is wiped, or it would still read as a reference to the store.
        room = unshared_length(elf, &sections, old)?;
        copy.write_all_at(&vec![0; room], strings_at + old)?;
    }
    let mut dynamic: Vec<_> =
        elf.dynamic.iter().copied().filter(|entry| !is_run_path(entry)).collect();
    let has_only_rpath = elf.value(DT_RUNPATH).is_none() && old.is_some();
    let d_tag = if has_only_rpath { DT_RPATH } else { DT_RUNPATH };
    // Names that have no room in the string table go at the end of a new one.
    let mut appended = Vec::new();
    let mut append = |name: &str| {
        let offset = elf.strings.len() + appended.len() as u64;
        appended.extend(name.bytes().chain([0]));
        offset
    };
    match old {
        _ if paths.is_empty() => {}
        Some(old) if text.len() < room => {
            copy.write_all_at(text.as_bytes(), strings_at + old)?;
            dynamic.push(Dyn { d_tag, d_val: old });
        }
        _ => dynamic.push(Dyn { d_tag, d_val: append(&text) }),
    }
    let mut renamed = Vec::new();
    let mut libraries = wanted.needed.iter().map(|library| &library.name);
    for entry in &mut dynamic {
        let name = match entry.d_tag {
            DT_NEEDED => libraries.next(),
            DT_SONAME => wanted.name.as_ref(),
            _ => None,
        };
        let Some(name) = name else { continue };
        let old = elf.strings.string(entry.d_val)?;
        if name != old {
            entry.d_val = append(name);
            renamed.push((old, entry.d_val));
        }
    }
    rename_in_versions(elf, &renamed, copy)?;
    dynamic
        .extend(added.iter().map(|library| Dyn { d_tag: DT_NEEDED, d_val: append(&library.name) }));
    if !appended.is_empty() {
        let mut strings = vec![0; elf.strings.0.len()];
        copy.read_exact_at(&mut strings, strings_at)?;
        strings.extend(appended);
        return append_segment(elf, &sections, dynamic, &strings, copy);
    }
    dynamic.resize(elf.dynamic.len(), END_OF_TABLE);
    let table = elf.segment(PT_DYNAMIC).context(|| "it is not linked dynamically")?;
    Ok(copy.write_all_at(&encode_dynamic(&dynamic), table.p_offset)?)
}

/// The table of needed versions names each library again. `renamed` has each old name, with the
/// new one's place among the strings.
fn rename_in_versions(elf: &Elf, renamed: &[(&str, u64)], copy: &std::fs::File) -> Result<()> {
    const FILE_AT: u64 = 4;
    const NEXT_AT: u64 = 12;
    let Some(address) = elf.value(DT_VERNEED).filter(|_| !renamed.is_empty()) else {
        return Ok(());
    };
    let mut at = elf.offset_of(address)?;
    loop {
        let name = elf.strings.string(elf.bytes.read::<u32>(at + FILE_AT)?.into())?;
        if let Some((_, place)) = renamed.iter().find(|(old, _)| *old == name) {
            copy.write_all_at(&(*place as u32).to_le_bytes(), at + FILE_AT)?;
        }
        match elf.bytes.read::<u32>(at + NEXT_AT)? {
            0 => return Ok(()),
            next => at += u64::from(next),
        }
    }
}

/// How much of the string at `start` no other name shares: linkers merge common tails.
fn unshared_length(elf: &Elf, sections: &[SectionHeader], start: u64) -> Result<usize> {
    let mut end = start + elf.strings.string(start)?.len() as u64 + 1;
    let mut stop_at = |other: u64| {
        if (start..end).contains(&other) {
            end = other;
        }
    };
    for entry in elf.dynamic.iter().filter(|entry| matches!(entry.d_tag, DT_NEEDED | DT_SONAME)) {
        stop_at(entry.d_val);
    }
    for section in sections.iter().filter(|section| section.sh_type == SHT_DYNSYM) {
        let symbols = elf.bytes.part(section.sh_offset, section.sh_size)?;
        for symbol in symbols.elements(SIZEOF_SYM) {
            stop_at(wide_field!(symbol, Sym.st_name)?);
        }
    }
    Ok((end - start) as usize)
}

/// Where a new segment goes, in the file and in memory.
struct Placement {
    offset: u64,
    address: u64,
    /// The index of the note whose program header makes way for the new one. If there is none,
    /// all the program headers move to the start of the new segment.
    replaced_note: Option<usize>,
}

fn place_segment(elf: &Elf) -> Result<Placement> {
    let ends = elf.loaded().map(|segment| segment.p_vaddr.saturating_add(segment.p_memsz));
    let top = ends.max().unwrap_or_default();
    let base = elf.loaded().next().map_or(0, |first| first.p_vaddr.saturating_sub(first.p_offset));
    if top > MAX_ADDRESS || elf.segments.len() >= MAX_SEGMENTS {
        bail!("it has no room for another segment");
    }
    let mut offset = elf.bytes.len().next_multiple_of(PAGE_BYTES);
    let mut address = top.next_multiple_of(PAGE_BYTES);
    let mut replaced_note = None;
    if elf.interpreter()?.is_some() {
        // Before Linux 5.18, a program's headers are looked for at its base plus their offset.
        // Moving them thus pads the file by the size of its `.bss`. If that is large, they stay.
        let padded = offset.max(address.saturating_sub(base));
        replaced_note = replaceable_note(elf).filter(|_| padded - offset > MAX_PADDING_BYTES);
        if replaced_note.is_none() {
            offset = padded;
            address = base + offset;
        }
    }
    Ok(Placement { offset, address, replaced_note })
}

/// Adds a segment with a new dynamic table and strings, and as a rule new program headers.
fn append_segment(
    elf: &Elf,
    sections: &[SectionHeader],
    mut dynamic: Vec<Dyn>,
    strings: &[u8],
    copy: &std::fs::File,
) -> Result<()> {
    let Placement { offset, address, replaced_note } = place_segment(elf)?;
    dynamic.push(END_OF_TABLE);
    let headers_size = match replaced_note {
        Some(_) => 0,
        None => ((elf.segments.len() + 1) * SIZEOF_PHDR) as u64,
    };
    let dynamic_size = (dynamic.len() * SIZEOF_DYN) as u64;
    let strings_size = strings.len() as u64;
    let strings_start = headers_size + dynamic_size;
    for entry in &mut dynamic {
        match entry.d_tag {
            DT_STRTAB => entry.d_val = address + strings_start,
            DT_STRSZ => entry.d_val = strings_size,
            _ => {}
        }
    }

    // This points a program header at a part of the new segment.
    let moved = |segment: &ProgramHeader, start: u64, size: u64| ProgramHeader {
        p_offset: offset + start,
        p_vaddr: address + start,
        p_paddr: address + start,
        p_filesz: size,
        p_memsz: size,
        ..*segment
    };
    let mut segments = Vec::new();
    for (index, segment) in elf.segments.iter().enumerate() {
        segments.push(match segment.p_type {
            _ if Some(index) == replaced_note => continue,
            PT_PHDR if replaced_note.is_none() => moved(segment, 0, headers_size),
            PT_DYNAMIC => moved(segment, headers_size, dynamic_size),
            _ => segment.clone(),
        });
    }
    let added = ProgramHeader {
        p_type: PT_LOAD,
        p_flags: PF_R | PF_W,
        p_align: PAGE_BYTES,
        ..ProgramHeader::new()
    };
    segments.push(moved(&added, 0, strings_start + strings_size));

    let headers: Vec<_> = segments.iter().flat_map(encode_segment).collect();
    let headers_at = if replaced_note.is_some() { elf.header.e_phoff } else { offset };
    copy.write_all_at(&headers, headers_at)?;
    copy.write_all_at(&encode_dynamic(&dynamic), offset + headers_size)?;
    copy.write_all_at(strings, offset + strings_start)?;
    copy.write_all_at(&headers_at.to_le_bytes(), offset!(Header.e_phoff))?;
    copy.write_all_at(&(segments.len() as u16).to_le_bytes(), offset!(Header.e_phnum))?;

    // Linkers find the two tables by their section headers, so those must follow.
    for (index, section) in sections.iter().enumerate() {
        let (start, size) = match section.sh_type {
            SHT_DYNAMIC => (headers_size, dynamic_size),
            SHT_STRTAB if Some(section.sh_addr) == elf.value(DT_STRTAB) => {
                (strings_start, strings_size)
            }
            _ => continue,
        };
        let header = elf.header.e_shoff + (index * SIZEOF_SHDR) as u64;
        copy.write_all_at(&(address + start).to_le_bytes(), header + offset!(Shdr.sh_addr))?;
        copy.write_all_at(&(offset + start).to_le_bytes(), header + offset!(Shdr.sh_offset))?;
        copy.write_all_at(&size.to_le_bytes(), header + offset!(Shdr.sh_size))?;
    }
    Ok(())
}

/// The program header of a note, which no loader needs. The note itself stays, as a section.
fn replaceable_note(elf: &Elf) -> Option<usize> {
    let is_note = |segment: &ProgramHeader| segment.p_type == PT_NOTE;
    // The best one to lose is the one that another header repeats.
    let property = elf.segment(PT_GNU_PROPERTY).map(|segment| segment.p_offset);
    let is_repeated =
        |segment: &ProgramHeader| is_note(segment) && Some(segment.p_offset) == property;
    elf.segments.iter().position(is_repeated).or(elf.segments.iter().rposition(is_note))
}

fn encode_dynamic(entries: &[Dyn]) -> Vec<u8> {
    entries.iter().flat_map(|entry| [entry.d_tag, entry.d_val]).flat_map(u64::to_le_bytes).collect()
}

fn encode_segment(segment: &ProgramHeader) -> Vec<u8> {
    let ProgramHeader { p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align, .. } = *segment;
    let narrow = [segment.p_type, segment.p_flags].map(u32::to_le_bytes);
    let wide = [p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align].map(u64::to_le_bytes);
    [narrow.as_flattened(), wide.as_flattened()].concat()
}
