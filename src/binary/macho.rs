//! The load commands of 64-bit Mach-O files, thin or fat.

use goblin::mach::load_command::{
    LC_LAZY_LOAD_DYLIB, LC_LOAD_DYLIB, LC_LOAD_UPWARD_DYLIB, LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB,
    LC_SEGMENT_64,
};

use super::bytes::Bytes;
use crate::error::{Result, bail};

pub const MAGIC: &[u8] = b"\xcf\xfa\xed\xfe";
const FAT_MAGIC: &[u8] = b"\xca\xfe\xba\xbe";
pub(super) const HEADER_BYTES: u64 = 32;

/// Java's class files start as fat files do, but go on with a version of 45 or more.
pub fn is_fat(start: &[u8]) -> bool {
    start.starts_with(FAT_MAGIC) && Bytes(start).big(4).is_ok_and(|count| (1..20).contains(&count))
}

/// Each processor's part of a file, with its offset.
pub fn slices(data: &[u8]) -> Result<Vec<(u64, &[u8])>> {
    if !is_fat(data) {
        return Ok(vec![(0, data)]);
    }
    let bytes = Bytes(data);
    let slice = |index: u64| {
        let offset = bytes.big(16 + index * 20)?;
        let size = bytes.big(20 + index * 20)?;
        Ok((offset, bytes.part(offset, size)?.0))
    };
    (0..bytes.big(4)?).map(slice).collect()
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

    /// The path in a command that has one.
    pub fn text(&self) -> Result<&'a str> {
        self.bytes.string(self.bytes.size(8)?)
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
        let table = bytes.part(0, HEADER_BYTES + bytes.size(20)?)?;
        let mut commands = Vec::new();
        let mut offset = HEADER_BYTES;
        for _ in 0..bytes.u32(16)? {
            let size = table.size(offset + 4)?;
            if size < 8 {
                bail!("a load command is empty");
            }
            commands.push(Command {
                kind: table.u32(offset)?,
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

    /// In the order that symbols number them.
    pub(super) fn libraries(&self) -> impl Iterator<Item = &Command<'a>> {
        self.commands.iter().filter(|command| command.loads_library())
    }

    pub(super) fn segment(&self, name: &str) -> Option<&Command<'a>> {
        self.all(LC_SEGMENT_64)
            .find(|command| command.bytes.string(8).is_ok_and(|found| found == name))
    }

    pub(super) fn file_type(&self) -> Result<u32> {
        self.bytes.u32(12)
    }
}
