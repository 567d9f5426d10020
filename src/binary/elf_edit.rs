//! Changes an ELF file's run path and needed libraries without moving any of its code or data.

use std::os::unix::fs::FileExt;

use goblin::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_STRSZ, DT_STRTAB};
use goblin::elf::program_header::{
    PF_R, PF_W, PT_DYNAMIC, PT_GNU_PROPERTY, PT_LOAD, PT_NOTE, PT_PHDR,
};
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_DYNSYM, SHT_STRTAB};
use goblin::elf::{ProgramHeader, SectionHeader};

use super::elf::{CONTEXT, Elf, SYMBOL_BYTES};
use super::image::Image;
use crate::error::{Context, Result, bail};

const SEGMENT_HEADER_BYTES: u64 = 56;
const SECTION_HEADER_BYTES: u64 = 64;
/// The largest page of the supported systems.
const PAGE_BYTES: u64 = 1 << 16;
/// A program is padded by at most this much. Locks record the bytes of edited files, so
/// changing the limit would break them.
const MAX_PADDING_BYTES: u64 = 64 << 20;

/// Sets the run paths, and adds the libraries that `wanted` needs after the file's own.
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
    let is_run_path = |entry: &(u64, u64)| matches!(entry.0, DT_RPATH | DT_RUNPATH);
    let old = elf.value(DT_RUNPATH).or(elf.value(DT_RPATH));
    let mut room = 0;
    if let Some(old) = old {
        // Wiped, or the old path would still read as a reference.
        room = unshared_length(elf, &sections, old)?;
        copy.write_all_at(&vec![0; room], strings_at + old)?;
    }
    let mut dynamic: Vec<_> =
        elf.dynamic.iter().copied().filter(|entry| !is_run_path(entry)).collect();
    let tag = if elf.value(DT_RUNPATH).is_none() && old.is_some() { DT_RPATH } else { DT_RUNPATH };
    // Names that have no room in the string table, and go at the end of a new one.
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
            dynamic.push((tag, old));
        }
        _ => dynamic.push((tag, append(&text))),
    }
    dynamic.extend(added.iter().map(|library| (DT_NEEDED, append(&library.name))));
    if !appended.is_empty() {
        let mut strings = vec![0; elf.strings.0.len()];
        copy.read_exact_at(&mut strings, strings_at)?;
        strings.extend(appended);
        return append_segment(elf, &sections, dynamic, &strings, copy);
    }
    dynamic.resize(elf.dynamic.len(), (0, 0));
    let table = elf.segment(PT_DYNAMIC).context(|| "it is not linked dynamically")?;
    Ok(copy.write_all_at(
        &words(dynamic.iter().flat_map(|entry| [entry.0, entry.1])),
        table.p_offset,
    )?)
}

/// How much of the string at `start` no other name shares: linkers merge common tails.
fn unshared_length(elf: &Elf, sections: &[SectionHeader], start: u64) -> Result<usize> {
    let mut end = start + elf.strings.string(start)?.len() as u64 + 1;
    let mut spare = |other: u64| end = if (start..end).contains(&other) { other } else { end };
    elf.dynamic
        .iter()
        .filter(|entry| matches!(entry.0, DT_NEEDED | DT_SONAME))
        .for_each(|entry| spare(entry.1));
    for section in sections.iter().filter(|section| section.sh_type == SHT_DYNSYM) {
        let symbols = elf.bytes.part(section.sh_offset, section.sh_size)?;
        for index in 0..symbols.len() / SYMBOL_BYTES {
            spare(symbols.size(index * SYMBOL_BYTES)?);
        }
    }
    Ok((end - start) as usize)
}

/// Adds a segment with a new dynamic table and strings, and as a rule new program headers.
fn append_segment(
    elf: &Elf,
    sections: &[SectionHeader],
    mut dynamic: Vec<(u64, u64)>,
    strings: &[u8],
    copy: &std::fs::File,
) -> Result<()> {
    let top = elf
        .loaded()
        .map(|segment| segment.p_vaddr.saturating_add(segment.p_memsz))
        .max()
        .unwrap_or_default();
    let base = elf.loaded().next().map_or(0, |first| first.p_vaddr.saturating_sub(first.p_offset));
    if top > 1 << 40 || elf.segments.len() >= 0xfffe {
        bail!("it has no room for another segment");
    }
    let mut offset = elf.bytes.len().next_multiple_of(PAGE_BYTES);
    let mut address = top.next_multiple_of(PAGE_BYTES);
    let mut replaced_note = None;
    if elf.interpreter()?.is_some() {
        // Before Linux 5.18, a program's headers are looked for at its base plus their offset.
        // Moving them thus pads the file by the size of its `.bss`. If that is large, they stay.
        let padded = offset.max(address.saturating_sub(base));
        replaced_note = spare_note(elf).filter(|_| padded - offset > MAX_PADDING_BYTES);
        if replaced_note.is_none() {
            offset = padded;
            address = base + offset;
        }
    }
    dynamic.push((0, 0));
    let headers_size = match replaced_note {
        Some(_) => 0,
        None => (elf.segments.len() as u64 + 1) * SEGMENT_HEADER_BYTES,
    };
    let dynamic_size = dynamic.len() as u64 * 16;
    let strings_size = strings.len() as u64;
    let strings_start = headers_size + dynamic_size;
    for entry in &mut dynamic {
        match entry.0 {
            DT_STRTAB => entry.1 = address + strings_start,
            DT_STRSZ => entry.1 = strings_size,
            _ => {}
        }
    }
    let added = ProgramHeader {
        p_type: PT_LOAD,
        p_flags: PF_R | PF_W,
        p_align: PAGE_BYTES,
        ..ProgramHeader::new()
    };
    let place =
        |start: u64, size: u64| [offset + start, address + start, address + start, size, size];
    let mut headers = Vec::new();
    for (index, segment) in elf.segments.iter().chain([&added]).enumerate() {
        let place = match segment.p_type {
            _ if Some(index) == replaced_note => continue,
            PT_PHDR if replaced_note.is_none() => place(0, headers_size),
            PT_DYNAMIC => place(headers_size, dynamic_size),
            _ if index == elf.segments.len() => place(0, strings_start + strings_size),
            _ => [
                segment.p_offset,
                segment.p_vaddr,
                segment.p_paddr,
                segment.p_filesz,
                segment.p_memsz,
            ],
        };
        headers.extend([segment.p_type, segment.p_flags].map(u32::to_le_bytes).as_flattened());
        headers.extend(words(place.into_iter().chain([segment.p_align])));
    }
    let headers_at = if replaced_note.is_some() { elf.header.e_phoff } else { offset };
    let count = (headers.len() as u64 / SEGMENT_HEADER_BYTES) as u16;
    let table = words(dynamic.iter().flat_map(|entry| [entry.0, entry.1]));
    copy.write_all_at(&headers, headers_at)?;
    copy.write_all_at(&table, offset + headers_size)?;
    copy.write_all_at(strings, offset + strings_start)?;
    copy.write_all_at(&headers_at.to_le_bytes(), 32)?;
    copy.write_all_at(&count.to_le_bytes(), 56)?;
    // Linkers go by the sections.
    for (index, section) in sections.iter().enumerate() {
        let (start, size) = match section.sh_type {
            SHT_DYNAMIC => (headers_size, dynamic_size),
            SHT_STRTAB if Some(section.sh_addr) == elf.value(DT_STRTAB) => {
                (strings_start, strings_size)
            }
            _ => continue,
        };
        let at = elf.header.e_shoff + index as u64 * SECTION_HEADER_BYTES + 16;
        copy.write_all_at(&words([address + start, offset + start, size]), at)?;
    }
    Ok(())
}

/// The program header of a note, which no loader needs. The note itself stays, as a section.
fn spare_note(elf: &Elf) -> Option<usize> {
    let is_note = |segment: &ProgramHeader| segment.p_type == PT_NOTE;
    // The best one to lose is the one that another header repeats.
    let property = elf.segment(PT_GNU_PROPERTY).map(|segment| segment.p_offset);
    let is_repeated =
        |segment: &ProgramHeader| is_note(segment) && Some(segment.p_offset) == property;
    elf.segments.iter().position(is_repeated).or(elf.segments.iter().rposition(is_note))
}

fn words(values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values.into_iter().flat_map(u64::to_le_bytes).collect()
}
