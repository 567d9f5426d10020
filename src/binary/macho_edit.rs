//! Changes a Mach-O file's install name, needed libraries and run paths, in its header's spare room.

use std::os::unix::fs::FileExt;

use goblin::mach::load_command::{LC_ID_DYLIB, LC_LOAD_DYLIB, LC_RPATH, LC_SEGMENT_64};

use super::image::Image;
use super::macho::{Command, HEADER_BYTES, MachO};
use crate::error::{Result, bail};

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
                named(command.kind, command.bytes.part(12, 12)?.0, name)
            }
            _ => command.bytes.0.to_vec(),
        });
    }
    // Symbols name their library by its place in the list, so new ones go last. They get no time
    // stamp, and accept any version.
    commands.extend(needed.map(|library| named(LC_LOAD_DYLIB, &[0; 12], &library.name)));
    commands.extend(wanted.run_paths.iter().map(|path| named(LC_RPATH, &[], path)));
    let mut table = commands.concat();
    let size = table.len() as u64;
    let room = first_content(file)?.saturating_sub(HEADER_BYTES);
    if size > room {
        bail!(
            "its header has room for {room} bytes of load commands, and they need {size}";
            "link it with `-Wl,-headerpad_max_install_names`"
        );
    }
    table.resize(size.max(file.bytes.size(20)?) as usize, 0);
    copy.write_all_at(
        [commands.len() as u32, size as u32].map(u32::to_le_bytes).as_flattened(),
        start + 16,
    )?;
    Ok(copy.write_all_at(&table, start + HEADER_BYTES)?)
}

fn named(kind: u32, fields: &[u8], name: &str) -> Vec<u8> {
    let name_at = 12 + fields.len();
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
        starts.push(bytes.u64(40)?);
        for section in 0..bytes.size(64)? {
            starts.push(bytes.size(72 + section * 80 + 48)?);
        }
    }
    Ok(starts.into_iter().filter(|start| *start > 0).min().unwrap_or_default())
}
