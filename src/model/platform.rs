//! An operating system and a processor.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Os {
    Darwin,
    Linux,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    Arm64,
    X86_64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Platform {
    pub os: Os,
    pub arch: Arch,
}

impl Platform {
    pub const ALL: [Self; 4] = [
        Self { os: Os::Linux, arch: Arch::X86_64 },
        Self { os: Os::Linux, arch: Arch::Arm64 },
        Self { os: Os::Darwin, arch: Arch::Arm64 },
        Self { os: Os::Darwin, arch: Arch::X86_64 },
    ];

    /// What this program was compiled for. Only `main` asks, and hands the answer on as
    /// `Settings::machine`, so that a test can stand in for any machine.
    pub fn of_this_program() -> Self {
        Self {
            os: if cfg!(target_os = "macos") { Os::Darwin } else { Os::Linux },
            arch: if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 },
        }
    }

    pub fn conda_subdir(self) -> &'static str {
        match (self.os, self.arch) {
            (Os::Darwin, Arch::Arm64) => "osx-arm64",
            (Os::Darwin, Arch::X86_64) => "osx-64",
            (Os::Linux, Arch::Arm64) => "linux-aarch64",
            (Os::Linux, Arch::X86_64) => "linux-64",
        }
    }
}

impl Os {
    pub fn loader_variable(self) -> &'static str {
        match self {
            Self::Darwin => "DYLD_LIBRARY_PATH",
            Self::Linux => "LD_LIBRARY_PATH",
        }
    }

    /// Whether every machine of this system has the library that a file needs under `name`.
    pub fn is_system_library(self, name: &str) -> bool {
        const GLIBC: [&str; 12] = [
            "libc.so.6",
            "libm.so.6",
            "libmvec.so.1",
            "libdl.so.2",
            "libpthread.so.0",
            "librt.so.1",
            "libutil.so.1",
            "libresolv.so.2",
            "libanl.so.1",
            "libnsl.so.1",
            "ld-linux-x86-64.so.2",
            "ld-linux-aarch64.so.1",
        ];
        match self {
            Self::Darwin => name.starts_with("/usr/lib/") || name.starts_with("/System/"),
            Self::Linux => GLIBC.contains(&name),
        }
    }

    /// What `host.min-os` is a version of.
    pub fn system_name(self) -> &'static str {
        match self {
            Self::Darwin => "macOS",
            Self::Linux => "glibc",
        }
    }

    /// The oldest macOS, or glibc, that packages run on unless they say otherwise.
    pub fn baseline(self) -> &'static str {
        match self {
            Self::Darwin => "12.0",
            Self::Linux => "2.28",
        }
    }
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (os, arch) = text.split_once('-').unwrap_or_default();
        let os = match os {
            "darwin" | "macos" | "osx" => Some(Os::Darwin),
            "linux" => Some(Os::Linux),
            _ => None,
        };
        match (os, arch) {
            (Some(os), "arm64" | "aarch64") => Ok(Self { os, arch: Arch::Arm64 }),
            (Some(os), "x86_64" | "amd64") => Ok(Self { os, arch: Arch::X86_64 }),
            _ => bail!(
                "`{text}` is not a platform: use `darwin-arm64`, `darwin-x86_64`, \
                 `linux-x86_64` or `linux-arm64`"
            ),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Arm64 { "arm64" } else { "x86_64" })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", if self.os == Os::Darwin { "darwin" } else { "linux" }, self.arch)
    }
}

mlstore_store::string_conversions!(Platform, Error);
