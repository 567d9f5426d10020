//! The system that a package is for.

use super::platform::{Os, Platform};

/// A platform, and the least that a machine of it must offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub platform: Platform,
    /// The oldest macOS or glibc.
    pub min_os: String,
    /// Processor features or levels, as compilers name them.
    pub cpu: Vec<String>,
    /// The oldest CUDA that its driver supports, if it has one.
    pub cuda: Option<String>,
}

impl Target {
    /// Any machine of the platform that mlstore supports.
    pub fn baseline(platform: Platform) -> Self {
        Self { platform, min_os: platform.os.baseline().into(), cpu: Vec::new(), cuda: None }
    }
}

impl Os {
    /// The system that `host.min-os` is for when it has this value. glibc is still at 2.
    pub fn of_version(version: &str) -> Self {
        if system_version(version)[0] >= 10 { Self::Darwin } else { Self::Linux }
    }
}

/// A version of macOS or glibc, for comparing.
pub fn system_version(text: &str) -> [u32; 2] {
    let mut numbers = text.split('.').map(|part| part.parse().unwrap_or_default());
    [(); 2].map(|()| numbers.next().unwrap_or_default())
}
