//! Facts about this machine: its processor, its disk, and the tools that cannot be pinned.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rattler_conda_types::{ParseStrictness, Version, VersionSpec};

use crate::error::{Context, Result, bail};
use crate::manifest::HostTool;

pub fn free_bytes(path: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// What a program prints, if it succeeds.
pub fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// `wanted` has the names that compilers use: `avx2`, `sse4.2`, or a level such as `x86-64-v3`.
pub fn lacking_cpu_features(wanted: &[String]) -> Vec<&str> {
    const LEVELS: [&str; 3] =
        ["sse4.2 popcnt", "avx avx2 fma bmi2", "avx512f avx512bw avx512dq avx512vl"];
    let features = wanted.iter().flat_map(|name| {
        match name.strip_prefix("x86-64-v").and_then(|level| level.parse::<usize>().ok()) {
            Some(level @ 1..=4) => {
                LEVELS[..level - 1].iter().flat_map(|level| level.split(' ')).collect()
            }
            _ => vec![name.as_str()],
        }
    });
    let listing = std::cell::LazyCell::new(|| {
        let on_mac = || {
            ask("/usr/sbin/sysctl", &["-a"]).map(|text| {
                text.lines()
                    .filter(|line| line.contains("features:") || line.ends_with(": 1"))
                    .collect::<Vec<_>>()
                    .join(" ")
            })
        };
        let text =
            std::fs::read_to_string("/proc/cpuinfo").ok().or_else(on_mac).unwrap_or_default();
        text.to_lowercase()
            .replace("hw.optional.arm.feat_", "")
            .replace("hw.optional.", "")
            .replace("avx1.0", "avx")
            .replace("sse4_", "sse4.")
            .replace(':', " ")
    });
    features
        .filter(|feature| {
            !listing
                .split_whitespace()
                .any(|word| word.replace('_', "") == feature.replace('_', ""))
        })
        .collect()
}

pub struct Tool {
    pub version: String,
    /// What a build must be able to read.
    pub folder: PathBuf,
    pub env: Vec<(String, String)>,
}

/// Finds a tool whose version is one of those `allowed`, such as `>=13,<17`.
pub fn find_tool(tool: HostTool, allowed: &str) -> Result<Tool> {
    let (name, install, listing, before) = match tool {
        HostTool::Xcode => (
            "Xcode",
            "install Xcode, open it once, and run `sudo xcode-select --switch /Applications/Xcode.app`; the Command Line Tools are not enough",
            ("xcodebuild", &["-version"][..]),
            "Xcode ",
        ),
        HostTool::AppleClang => (
            "Apple's Clang",
            "run `xcode-select --install`",
            ("xcrun", &["clang", "--version"][..]),
            "version ",
        ),
    };
    // Asked first, because without the tools the other two open a dialogue.
    let developer = ask("xcode-select", &["--print-path"]);
    let version = developer.as_ref().and_then(|_| {
        Some(
            ask(listing.0, listing.1)?.split_once(before)?.1.split_whitespace().next()?.to_string(),
        )
    });
    let (Some(developer), Some(version)) = (developer, version) else {
        bail!("{name} is not installed"; "{install}")
    };
    let range = VersionSpec::from_str(allowed, ParseStrictness::Lenient)
        .context(|| format!("`{allowed}` is no range of versions"))?;
    if !range.matches(&version.parse::<Version>()?) {
        bail!("{name} is at {version}, and the manifest allows `{allowed}`"; "point `DEVELOPER_DIR` at another one");
    }
    let folder = developer.strip_suffix("/Contents/Developer").unwrap_or(&developer).into();
    let sdk =
        ask("xcrun", &["--sdk", "macosx", "--show-sdk-path"]).map(|path| ("SDKROOT".into(), path));
    Ok(Tool {
        version,
        folder,
        env: [("DEVELOPER_DIR".into(), developer)].into_iter().chain(sdk).collect(),
    })
}
