//! What dyld demands of a Mach-O file's header, by `mach_o/Policy.cpp` of its versions 1284 to 1378
//! (macOS 15.4 to 26). Most rules spare files that were linked with an older SDK.

use std::collections::HashSet;

use goblin::mach::header::{MH_DYLIB, MH_EXECUTE};
use goblin::mach::load_command::{
    BuildVersionCommand, LC_BUILD_VERSION, LC_ID_DYLIB, LC_MAIN, LC_SEGMENT_64,
    LC_SEGMENT_SPLIT_INFO, LC_SYMTAB, LC_UNIXTHREAD, LC_UUID, PLATFORM_MACCATALYST, PLATFORM_MACOS,
    SegmentCommand64, SymtabCommand,
};

use super::bytes::{field, offset};
use super::macho::MachO;
use crate::error::Result;

const READ: u32 = 1;
const WRITE: u32 = 2;
const RUN: u32 = 4;
const SG_READ_ONLY: u32 = 0x10;

/// Why dyld would refuse this program or library, in its own words.
pub fn refusal(slice: &[u8]) -> Result<Option<String>> {
    let file = MachO::parse(slice)?;
    let sdk = file.macos_versions()?.map_or(0, |(_, sdk)| sdk);
    let rules = Rules { file_type: file.file_type()?, file, sdk };
    Ok(rules.of_commands()?.or(rules.of_segments()?))
}

struct Rules<'a> {
    file: MachO<'a>,
    file_type: u32,
    sdk: u32,
}

impl Rules<'_> {
    fn has_sdk(&self, major: u32, minor: u32) -> bool {
        self.sdk >= major << 16 | minor << 8
    }

    /// The same, for a rule that programs are held to only from macOS 26.
    fn binds(&self, major: u32, minor: u32) -> bool {
        if self.file_type == MH_EXECUTE { self.has_sdk(26, 0) } else { self.has_sdk(major, minor) }
    }

    fn of_commands(&self) -> Result<Option<String>> {
        let Self { file, file_type, .. } = self;
        let count = |kind| file.all(kind).count();
        let mut names = HashSet::new();
        for library in file.libraries() {
            if !names.insert(library.text()?) && self.binds(15, 0) {
                return Ok(Some(format!("duplicate linked dylib '{}'", library.text()?)));
            }
        }
        let platforms =
            file.all(LC_BUILD_VERSION).map(|it| field!(it.bytes, BuildVersionCommand.platform));
        let platforms = platforms.collect::<Result<Vec<_>>>()?;
        let is_for_macs = |platform| [PLATFORM_MACOS, PLATFORM_MACCATALYST].contains(platform);
        let strings = file.all(LC_SYMTAB).next().map(|it| field!(it.bytes, SymtabCommand.stroff));
        let is_library = *file_type == MH_DYLIB;
        let faults = [
            (!platforms.is_empty() && !platforms.iter().any(is_for_macs), "incompatible platform"),
            (count(LC_UUID) > 1, "too many LC_UUID load commands"),
            (count(LC_UUID) == 0 && self.binds(12, 0), "missing LC_UUID load command"),
            (is_library && count(LC_ID_DYLIB) == 0, "MH_DYLIB is missing LC_ID_DYLIB"),
            (count(LC_ID_DYLIB) > usize::from(is_library), "too many LC_ID_DYLIB"),
            (names.is_empty() && self.binds(15, 4), "missing LC_LOAD_DYLIB"),
            (
                *file_type == MH_EXECUTE && count(LC_MAIN) + count(LC_UNIXTHREAD) == 0,
                "missing LC_MAIN or LC_UNIXTHREAD in main executable",
            ),
            // This one is from reports about macOS 27, such as rust-lang/rust#157750.
            (
                strings.transpose()?.is_some_and(|at| at % 8 != 0) && self.has_sdk(27, 0),
                "mis-aligned LINKEDIT string pool",
            ),
        ];
        Ok(faults.into_iter().find_map(|(is_so, words)| is_so.then(|| words.into())))
    }

    fn of_segments(&self) -> Result<Option<String>> {
        let mut names = HashSet::new();
        // Such a library is meant for the system's shared cache.
        let is_split = self.file.all(LC_SEGMENT_SPLIT_INFO).next().is_some();
        for segment in self.file.all(LC_SEGMENT_64) {
            let name = segment.bytes.part(offset!(SegmentCommand64.segname), 16)?.0;
            let name = String::from_utf8_lossy(name).trim_end_matches('\0').to_string();
            let access = field!(segment.bytes, SegmentCommand64.initprot)?;
            let is_sealed = field!(segment.bytes, SegmentCommand64.flags)? & SG_READ_ONLY != 0;
            let fault = match &*name {
                _ if !names.insert(name.clone()) && self.has_sdk(26, 0) => "stands twice",
                "__TEXT" if access != READ | RUN && self.binds(10, 15) => {
                    "permissions is not 'r-x'"
                }
                "__LINKEDIT" if access != READ && self.binds(10, 11) => "permissions is not 'r--'",
                "__DATA" | "__DATA_CONST" if access != READ | WRITE && self.has_sdk(26, 0) => {
                    "permissions is not 'rw-'"
                }
                "__DATA_CONST" if !is_sealed && !is_split && self.has_sdk(26, 0) => {
                    "missing SG_READ_ONLY flag"
                }
                _ => continue,
            };
            return Ok(Some(format!("{name} segment {fault}")));
        }
        Ok((!names.contains("__TEXT")).then(|| "missing __TEXT segment".into()))
    }
}
