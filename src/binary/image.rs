//! How one program or library links, in the same terms for ELF and Mach-O.

use std::collections::HashSet;

use goblin::elf::dynamic::{DF_1_NODEFLIB, DF_1_PIE, DT_FLAGS_1, DT_RUNPATH, DT_SONAME};
use goblin::elf::header::{EM_AARCH64, EM_X86_64, ET_DYN, ET_EXEC};
use goblin::mach::cputype::{CPU_TYPE_ARM64, CPU_TYPE_X86_64};
use goblin::mach::header::{Header64, MH_BUNDLE, MH_DYLIB, MH_EXECUTE};
use goblin::mach::load_command::{
    LC_ID_DYLIB, LC_LOAD_WEAK_DYLIB, LC_REEXPORT_DYLIB, LC_RPATH, LC_SEGMENT_64,
};

use super::bytes::field;
use super::elf::{self, Elf};
use super::macho::{self, MachO};
use crate::error::Result;
use crate::model::{Arch, Os};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Program,
    Library,
    /// An object file, a core dump or the like: no loader reads it.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Needed {
    pub name: String,
    /// The file loads without it.
    pub weak: bool,
    pub reexported: bool,
}

impl Needed {
    pub fn plain(name: impl Into<String>) -> Self {
        Self { name: name.into(), weak: false, reexported: false }
    }
}

/// A symbol that a file wants from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    /// The name is as in C, without the underscore that Mach-O adds.
    pub name: String,
    pub version: Option<String>,
    /// The one needed library that it must come from. `None` is any that is loaded.
    pub library: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub os: Os,
    /// `None` for a processor that mlstore has no platform for.
    pub arch: Option<Arch>,
    pub kind: Kind,
    /// Its soname or install name.
    pub name: Option<String>,
    pub interpreter: Option<String>,
    pub needed: Vec<Needed>,
    pub run_paths: Vec<String>,
    /// The libraries that it loads search its run paths too.
    pub passes_run_paths_on: bool,
    pub searches_system: bool,
    pub min_macos: Option<String>,
    /// The major version of the macOS SDK that it was linked with, if it says.
    pub sdk: Option<u32>,
}

pub fn is_image(start: &[u8]) -> bool {
    start.starts_with(elf::MAGIC) || start.starts_with(macho::MAGIC) || macho::is_fat(start)
}

impl Image {
    /// Reads an ELF file, or one slice of a Mach-O file.
    pub fn parse(data: &[u8]) -> Result<Self> {
        if data.starts_with(elf::MAGIC) {
            Self::of_elf(&Elf::parse(data)?)
        } else {
            Self::of_mach_o(&MachO::parse(data)?)
        }
    }

    fn of_elf(elf: &Elf) -> Result<Self> {
        // A file that is cut short is refused here.
        for segment in elf.loaded().filter(|segment| segment.p_filesz > 0) {
            elf.bytes.part(segment.p_offset, segment.p_filesz)?;
        }
        let flags = elf.value(DT_FLAGS_1).unwrap_or_default();
        let name = elf.value(DT_SONAME).map(|at| elf.strings.string(at)).transpose()?;
        let interpreter = elf.interpreter()?;

        Ok(Self {
            os: Os::Linux,
            arch: match elf.header.e_machine {
                EM_X86_64 if elf.is_64_bit() => Some(Arch::X86_64),
                EM_AARCH64 if elf.is_64_bit() => Some(Arch::Arm64),
                _ => None,
            },
            kind: match elf.header.e_type {
                ET_DYN if flags & DF_1_PIE == 0 && (interpreter.is_none() || name.is_some()) => {
                    Kind::Library
                }
                ET_DYN | ET_EXEC => Kind::Program,
                _ => Kind::Other,
            },
            name: name.map(String::from),
            interpreter: interpreter.map(String::from),
            needed: elf.needed()?.into_iter().map(Needed::plain).collect(),
            run_paths: elf.run_paths()?.into_iter().map(String::from).collect(),
            passes_run_paths_on: elf.value(DT_RUNPATH).is_none(),
            searches_system: flags & DF_1_NODEFLIB == 0,
            min_macos: None,
            sdk: None,
        })
    }

    fn of_mach_o(file: &MachO) -> Result<Self> {
        // A file that is cut short is refused here.
        for segment in file.all(LC_SEGMENT_64) {
            let (offset, size) = segment.file_range()?;
            file.bytes.part(offset, size)?;
        }
        let needed = file.libraries().map(|command| {
            let weak = command.kind == LC_LOAD_WEAK_DYLIB;
            let reexported = command.kind == LC_REEXPORT_DYLIB;
            Ok(Needed { name: command.text()?.into(), weak, reexported })
        });
        let (minimum, sdk) = file.macos_versions()?.unzip();
        let id = file.all(LC_ID_DYLIB).next();
        let run_paths = file.all(LC_RPATH).map(|command| command.text().map(String::from));
        Ok(Self {
            os: Os::Darwin,
            arch: match field!(file.bytes, Header64.cputype)? {
                CPU_TYPE_X86_64 => Some(Arch::X86_64),
                CPU_TYPE_ARM64 => Some(Arch::Arm64),
                _ => None,
            },
            kind: match file.file_type()? {
                MH_EXECUTE => Kind::Program,
                MH_DYLIB | MH_BUNDLE => Kind::Library,
                _ => Kind::Other,
            },
            name: id.map(|command| command.text().map(String::from)).transpose()?,
            interpreter: None,
            needed: needed.collect::<Result<_>>()?,
            run_paths: run_paths.collect::<Result<_>>()?,
            passes_run_paths_on: true,
            searches_system: true,
            min_macos: minimum.map(|packed| format!("{}.{}", packed >> 16, packed >> 8 & 0xff)),
            sdk: sdk.map(|packed| packed >> 16).filter(|major| *major > 0),
        })
    }

    /// A run path that stands twice, if dyld refuses the file for that. From macOS 15.4 it spares
    /// only files that were linked with an older SDK.
    pub fn refused_run_path(&self) -> Option<&str> {
        let is_strict = self.os == Os::Darwin && self.sdk.is_none_or(|major| major >= 15);
        let mut seen = HashSet::new();
        self.run_paths.iter().map(String::as_str).find(|path| is_strict && !seen.insert(*path))
    }

    /// What the loader calls the folder of the file itself.
    pub fn origin(&self) -> &'static str {
        if self.os == Os::Darwin { "@loader_path" } else { "$ORIGIN" }
    }

    /// The rest of `path` after a leading name for the file's own folder.
    pub fn after_origin<'a>(&self, path: &'a str) -> Option<&'a str> {
        let own_program = (self.kind == Kind::Program).then_some("@executable_path");
        let mut rests = [self.origin(), "${ORIGIN}"]
            .into_iter()
            .chain(own_program)
            .filter_map(|name| path.strip_prefix(name));
        rests.find(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// The file name in the name of a library.
pub fn leaf(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
