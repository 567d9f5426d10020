//! The load commands of 64-bit Mach-O files, thin or fat.

use goblin::mach::fat::{FatArch, FatHeader, SIZEOF_FAT_ARCH, SIZEOF_FAT_HEADER};
use goblin::mach::header::{Header64, SIZEOF_HEADER_64};
use goblin::mach::load_command::{
    BuildVersionCommand, LC_BUILD_VERSION, LC_LAZY_LOAD_DYLIB, LC_LOAD_DYLIB, LC_LOAD_UPWARD_DYLIB,
    LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB, LC_SEGMENT_64, LC_VERSION_MIN_MACOSX, LoadCommandHeader,
    RpathCommand, SIZEOF_LOAD_COMMAND, SegmentCommand64, VersionMinCommand,
};

use super::bytes::{Bytes, field, offset, wide_field};
use crate::error::{Result, bail};

pub const MAGIC: &[u8] = b"\xcf\xfa\xed\xfe";
const FAT_MAGIC: &[u8] = b"\xca\xfe\xba\xbe";
pub(super) const HEADER_BYTES: u64 = SIZEOF_HEADER_64 as u64;

/// Java's class files start as fat files do, but go on with a version of 45 or more.
pub fn is_fat(start: &[u8]) -> bool {
    start.starts_with(FAT_MAGIC) && slice_count(start).is_ok_and(|count| (1..20).contains(&count))
}

fn slice_count(fat: &[u8]) -> Result<u64> {
    Bytes(fat).be_u32(offset!(FatHeader.nfat_arch))
}

/// Each processor's part of a file, with its offset.
pub fn slices(data: &[u8]) -> Result<Vec<(u64, &[u8])>> {
    if !is_fat(data) {
        return Ok(vec![(0, data)]);
    }
    let bytes = Bytes(data);
    let slice = |index: u64| {
        let entry = bytes.from(SIZEOF_FAT_HEADER as u64 + index * SIZEOF_FAT_ARCH as u64)?;
        let offset = entry.be_u32(offset!(FatArch.offset))?;
        let size = entry.be_u32(offset!(FatArch.size))?;
        Ok((offset, bytes.part(offset, size)?.0))
    };
    (0..slice_count(data)?).map(slice).collect()
}

#[derive(Clone, Copy)]
pub(super) struct Command<'a> {
    pub kind: u32,
    pub offset: u64,
    pub bytes: Bytes<'a>,
}

impl<'a> Command<'a> {
    pub fn loads_library(&self) -> bool {
        [
            LC_LOAD_DYLIB,
            LC_LOAD_WEAK_DYLIB,
            LC_REEXPORT_DYLIB,
            LC_LOAD_UPWARD_DYLIB,
            LC_LAZY_LOAD_DYLIB,
        ]
        .contains(&self.kind)
    }

    /// The path in a run path's command, or in a library's, which has its offset in the same place.
    pub fn text(&self) -> Result<&'a str> {
        self.bytes.string(wide_field!(self.bytes, RpathCommand.path)?)
    }

    /// The offset and size in the file of the segment that an `LC_SEGMENT_64` describes.
    pub fn file_range(&self) -> Result<(u64, u64)> {
        let offset = field!(self.bytes, SegmentCommand64.fileoff)?;
        Ok((offset, field!(self.bytes, SegmentCommand64.filesize)?))
    }
}

pub struct MachO<'a> {
    pub(super) bytes: Bytes<'a>,
    pub(super) commands: Vec<Command<'a>>,
}

impl<'a> MachO<'a> {
    pub fn parse(slice: &'a [u8]) -> Result<Self> {
        if !slice.starts_with(MAGIC) {
            bail!("it is not a 64-bit Mach-O file");
        }
        let bytes = Bytes(slice);
        let table = bytes.part(0, HEADER_BYTES + wide_field!(bytes, Header64.sizeofcmds)?)?;
        let mut commands = Vec::new();
        let mut offset = HEADER_BYTES;
        for _ in 0..field!(bytes, Header64.ncmds)? {
            let header = table.from(offset)?;
            let size = wide_field!(header, LoadCommandHeader.cmdsize)?;
            if size < SIZEOF_LOAD_COMMAND as u64 {
                bail!("a load command is empty");
            }
            commands.push(Command {
                kind: field!(header, LoadCommandHeader.cmd)?,
                offset,
                bytes: table.part(offset, size)?,
            });
            offset += size;
        }
        Ok(Self { bytes, commands })
    }

    pub(super) fn all(&self, kind: u32) -> impl Iterator<Item = &Command<'a>> {
        self.commands.iter().filter(move |command| command.kind == kind)
    }

    /// The commands that load a library, in the order that symbols number them.
    pub(super) fn libraries(&self) -> impl Iterator<Item = &Command<'a>> {
        self.commands.iter().filter(|command| command.loads_library())
    }

    pub(super) fn segment(&self, name: &str) -> Option<&Command<'a>> {
        let name_at = offset!(SegmentCommand64.segname);
        self.all(LC_SEGMENT_64).find(|command| command.bytes.string(name_at).ok() == Some(name))
    }

    /// The oldest macOS that the file runs on, and the version of its SDK. Each is packed as 16
    /// bits for the major number, 8 for the minor and 8 for the patch.
    pub(super) fn macos_versions(&self) -> Result<Option<(u32, u32)>> {
        if let Some(command) = self.all(LC_BUILD_VERSION).next() {
            let minimum = field!(command.bytes, BuildVersionCommand.minos)?;
            return Ok(Some((minimum, field!(command.bytes, BuildVersionCommand.sdk)?)));
        }
        let Some(command) = self.all(LC_VERSION_MIN_MACOSX).next() else { return Ok(None) };
        let minimum = field!(command.bytes, VersionMinCommand.version)?;
        Ok(Some((minimum, field!(command.bytes, VersionMinCommand.sdk)?)))
    }

    pub(super) fn file_type(&self) -> Result<u32> {
        field!(self.bytes, Header64.filetype)
    }
}
