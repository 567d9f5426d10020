//! Changes a Mach-O file's install name, needed libraries and run paths.
//!
//! The new load commands must fit in the free room after the header, because nothing else moves.

use std::os::unix::fs::FileExt;

use goblin::mach::header::Header64;
use goblin::mach::load_command::{
    Dylib, DylibCommand, LC_ID_DYLIB, LC_LOAD_DYLIB, LC_RPATH, LC_SEGMENT_64, SIZEOF_RPATH_COMMAND,
    SIZEOF_SECTION_64, SIZEOF_SEGMENT_COMMAND_64, Section64, SegmentCommand64,
};

use super::bytes::{field, offset, wide_field};
use super::image::Image;
use super::macho::{Command, HEADER_BYTES, MachO};
use crate::error::{Result, bail};

/// After the offset of its name, a library's command has a time stamp and two versions.
const VERSIONS_AT: u64 = offset!(DylibCommand.dylib) + offset!(Dylib.timestamp);
const VERSIONS_BYTES: usize = 3 * size_of::<u32>();

/// Makes the slice at `start` of `copy` link as `wanted` says. It must be signed afterwards.
pub fn relink(file: &MachO, wanted: &Image, copy: &std::fs::File, start: u64) -> Result<()> {
    let mut needed = wanted.needed.iter();
    let mut commands = Vec::new();
    for command in file.commands.iter().filter(|command| command.kind != LC_RPATH) {
        let name = match command.kind {
            LC_ID_DYLIB => wanted.name.as_ref(),
            _ if command.loads_library() => needed.next().map(|library| &library.name),
            _ => None,
        };
        commands.push(match name {
            // The time stamp and two versions stay.
            Some(name) if name != command.text()? => {
                let versions = command.bytes.part(VERSIONS_AT, VERSIONS_BYTES as u64)?;
                encode_command(command.kind, versions.0, name)
            }
            _ => command.bytes.0.to_vec(),
        });
    }
    // Symbols name their library by its place in the list, so new ones go last. They get no time
    // stamp, and accept any version.
    commands.extend(
        needed.map(|library| encode_command(LC_LOAD_DYLIB, &[0; VERSIONS_BYTES], &library.name)),
    );
    commands.extend(wanted.run_paths.iter().map(|path| encode_command(LC_RPATH, &[], path)));
    let mut table = commands.concat();
    let size = table.len() as u64;
    let room = first_content(file)?.saturating_sub(HEADER_BYTES);
    if size > room {
        bail!(
            "its header has room for {room} bytes of load commands, and they need {size}";
            "link it with `-Wl,-headerpad_max_install_names`"
        );
    }
    let old_size = wide_field!(file.bytes, Header64.sizeofcmds)?;
    table.resize(size.max(old_size) as usize, 0);
    let count = commands.len() as u32;
    copy.write_all_at(&count.to_le_bytes(), start + offset!(Header64.ncmds))?;
    copy.write_all_at(&(size as u32).to_le_bytes(), start + offset!(Header64.sizeofcmds))?;
    Ok(copy.write_all_at(&table, start + HEADER_BYTES)?)
}

/// Encodes a command that starts as a run path's does, goes on with `fields` and ends in `name`.
fn encode_command(kind: u32, fields: &[u8], name: &str) -> Vec<u8> {
    let name_at = SIZEOF_RPATH_COMMAND + fields.len();
    let size = (name_at + name.len() + 1).next_multiple_of(8);
    let header = [kind, size as u32, name_at as u32].map(u32::to_le_bytes);
    let mut command = [header.as_flattened(), fields, name.as_bytes()].concat();
    command.resize(size, 0);
    command
}

/// Where the first section, or the first segment after the header's own, starts.
fn first_content(file: &MachO) -> Result<u64> {
    let mut starts = vec![file.bytes.len()];
    for Command { bytes, .. } in file.all(LC_SEGMENT_64) {
        starts.push(field!(bytes, SegmentCommand64.fileoff)?);
        for index in 0..wide_field!(bytes, SegmentCommand64.nsects)? {
            let sections = bytes.from(SIZEOF_SEGMENT_COMMAND_64 as u64)?;
            let section = sections.from(index * SIZEOF_SECTION_64 as u64)?;
            starts.push(wide_field!(section, Section64.offset)?);
        }
    }
    Ok(starts.into_iter().filter(|start| *start > 0).min().unwrap_or_default())
}
