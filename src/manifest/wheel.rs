//! What a wheel's file name says about where it runs.

use super::{Arch, Os, Platform};

/// One of the platforms in a wheel's name.
#[derive(Clone, Debug, PartialEq)]
pub struct WheelTag {
    /// `None` for pure Python.
    pub platform: Option<Platform>,
    /// The oldest macOS or glibc.
    pub min_os: Option<String>,
}

impl WheelTag {
    /// Systems that mlstore has no platform for are left out.
    pub fn all(file_name: &str) -> Vec<Self> {
        let tags = file_name
            .strip_suffix(".whl")
            .and_then(|stem| stem.rsplit('-').next())
            .unwrap_or_default();
        tags.split('.').flat_map(|tag| Self::parse(tag).unwrap_or_default()).collect()
    }

    /// This machine's if the wheel has it, else its first.
    pub fn best_guess(file_name: &str) -> Option<Self> {
        Self::all(file_name).into_iter().min_by_key(|tag| tag.platform != Some(Platform::HOST))
    }

    fn parse(tag: &str) -> Option<Vec<Self>> {
        if tag == "any" {
            return Some(vec![Self { platform: None, min_os: None }]);
        }
        let older = [
            ("manylinux1_", "manylinux_2_5_"),
            ("manylinux2010_", "manylinux_2_12_"),
            ("manylinux2014_", "manylinux_2_17_"),
        ];
        let tag = older.into_iter().fold(tag.to_string(), |tag, (old, new)| tag.replace(old, new));
        let (os, min_os, processor) = match tag.splitn(4, '_').collect::<Vec<_>>()[..] {
            ["macosx", major, minor, processor] => {
                (Os::Darwin, Some(format!("{major}.{minor}")), processor)
            }
            ["manylinux", major, minor, processor] => {
                (Os::Linux, Some(format!("{major}.{minor}")), processor)
            }
            _ => (Os::Linux, None, tag.strip_prefix("linux_")?),
        };
        let processors: &[Arch] = match processor {
            "arm64" | "aarch64" => &[Arch::Arm64],
            "x86_64" | "intel" => &[Arch::X86_64],
            "universal2" => &[Arch::Arm64, Arch::X86_64],
            _ => &[],
        };
        // No Mac with Apple Silicon is older than 11.0, whatever a universal wheel says.
        let oldest = |arch| {
            min_os.clone().map(|version| {
                if (os, arch) == (Os::Darwin, Arch::Arm64) && version.starts_with("10.") {
                    "11.0".into()
                } else {
                    version
                }
            })
        };
        Some(
            processors
                .iter()
                .map(|&arch| Self { platform: Some(Platform { os, arch }), min_os: oldest(arch) })
                .collect(),
        )
    }
}
