//! Facts about this machine: its processor, its disk, and the tools that cannot be pinned.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rattler_conda_types::{ParseStrictness, Version, VersionSpec};

use crate::error::{Result, WithContext, bail};
use crate::model::{Host, HostTool, Os, system_version};
use crate::settings;

pub fn free_bytes(path: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// What a program prints, if it succeeds.
pub fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// What compilers call a feature, and what Linux or macOS calls it.
const CPU_ALIASES: [(&str, &str); 29] = [
    ("sse3", "pni"),
    ("avx", "avx1.0"),
    ("bmi", "bmi1"),
    ("lzcnt", "abm"),
    ("pclmul", "pclmulqdq"),
    ("sha", "sha_ni"),
    ("rdrnd", "rdrand"),
    ("prfchw", "3dnowprefetch"),
    ("sahf", "lahf_lm"),
    ("cmpxchg16b", "cx16"),
    ("crc32", "sse4_2"),
    ("sse4", "sse4_2"),
    ("shstk", "user_shstk"),
    ("neon", "asimd"),
    ("simd", "asimd"),
    ("simd", "neon"),
    ("dotprod", "asimddp"),
    ("fp16", "asimdhp"),
    ("fp16fml", "asimdfhm"),
    ("fp16fml", "fhm"),
    ("rdm", "asimdrdm"),
    ("rdma", "asimdrdm"),
    ("rdma", "rdm"),
    ("lse", "atomics"),
    ("rcpc", "lrcpc"),
    ("crc", "crc32"),
    ("crc", "armv8_crc32"),
    ("sha2", "sha256"),
    ("memtag", "mte"),
];

/// `wanted` has the names that compilers use: `avx2`, `sse4.2`, or a level such as `x86-64-v3`.
pub fn lacking_cpu_features(wanted: &[String]) -> Vec<&str> {
    if wanted.is_empty() { Vec::new() } else { lacking_in(&cpu_listing(), wanted) }
}

/// A text that has a word for each feature of this processor.
fn cpu_listing() -> String {
    let on_mac = || {
        let text = ask("/usr/sbin/sysctl", &["-a"])?.to_lowercase();
        let lines = text.lines().filter(|line| line.contains("features:") || line.ends_with(": 1"));
        let listing = lines.collect::<Vec<_>>().join(" ");
        Some(listing.replace("hw.optional.arm.feat_", "").replace("hw.optional.", ""))
    };
    std::fs::read_to_string("/proc/cpuinfo").ok().or_else(on_mac).unwrap_or_default()
}

fn lacking_in<'a>(listing: &str, wanted: &'a [String]) -> Vec<&'a str> {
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
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', '.', ':'], "");
    let present: HashSet<_> = listing.split_whitespace().map(plain).collect();
    let is_present = |feature: &str| {
        let aliases = CPU_ALIASES.iter().filter(|(name, _)| *name == plain(feature));
        let mut names = aliases.map(|(_, alias)| *alias).chain([feature]);
        names.any(|name| present.contains(&plain(name)))
    };
    features.filter(|feature| !is_present(feature)).collect()
}

/// This machine's version of macOS or glibc.
pub fn system_version_here(os: Os) -> Option<String> {
    match os {
        Os::Darwin => ask("/usr/bin/sw_vers", &["-productVersion"]),
        Os::Linux => Some(ask("getconf", &["GNU_LIBC_VERSION"])?.replace("glibc ", "")),
    }
}

/// Fails if this machine's system or driver is older than `wanted`, or it has no driver.
pub fn check_system(wanted: &Host, os: Os) -> Result<()> {
    if let Some(oldest) = &wanted.min_os
        && let Some(found) = system_version_here(os)
        && system_version(&found) < system_version(oldest)
    {
        bail!(
            "it needs {} {oldest}, and this machine has {found}", os.system_name();
            "upgrade the system, or lower `host.min-os`"
        );
    }
    let Some(oldest) = &wanted.cuda else { return Ok(()) };
    let found = match settings::variable("CONDA_OVERRIDE_CUDA").or_else(driver_version) {
        Some(found) if system_version(&found) >= system_version(oldest) => return Ok(()),
        Some(found) => format!("this machine's supports {found}"),
        None => "this machine has none".into(),
    };
    bail!(
        "it needs an NVIDIA driver for CUDA {oldest}, and {found}";
        "use another environment, or set `CONDA_OVERRIDE_CUDA={oldest}` to go on without a GPU"
    )
}

/// The newest CUDA that the machine's driver supports.
fn driver_version() -> Option<String> {
    let mut version = 0;
    // SAFETY: the names end in NUL, and the driver's function has this signature in every version.
    let status = unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let function = libc::dlsym(driver, c"cuDriverGetVersion".as_ptr()).as_mut()?;
        type GetVersion = unsafe extern "C" fn(*mut libc::c_int) -> libc::c_int;
        std::mem::transmute::<*mut libc::c_void, GetVersion>(function)(&mut version)
    };
    (status == 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}

pub struct Tool {
    pub version: String,
    /// What a build must be able to read.
    pub folder: PathBuf,
    /// The folders of its programs.
    pub programs: Vec<String>,
    pub env: Vec<(String, String)>,
}

/// Finds a tool whose version is one of those `allowed`, such as `>=13,<17`.
pub fn find_tool(tool: HostTool, allowed: &str) -> Result<Tool> {
    let (name, install) = match tool {
        HostTool::Xcode => (
            "Xcode",
            "install Xcode, open it once, and run \
             `sudo xcode-select --switch /Applications/Xcode.app`; \
             the Command Line Tools are not enough",
        ),
        HostTool::AppleClang => ("Apple's Clang", "run `xcode-select --install`"),
    };
    // Asked first, because without the tools the other programs open a dialogue.
    let developer = ask("xcode-select", &["--print-path"]);
    let version = developer.as_ref().and_then(|_| version_of(tool));
    let (Some(developer), Some(version)) = (developer, version) else {
        bail!("{name} is not installed"; "{install}")
    };
    let range = VersionSpec::from_str(allowed, ParseStrictness::Lenient)
        .context(|| format!("`{allowed}` is no range of versions"))?;
    if !range.matches(&version.parse::<Version>()?) {
        bail!(
            "{name} is at {version}, and the manifest allows `{allowed}`";
            "point `DEVELOPER_DIR` at another one"
        );
    }
    let folder = developer.strip_suffix("/Contents/Developer").unwrap_or(&developer).into();
    let sdk = ask("xcrun", &["--sdk", "macosx", "--show-sdk-path"]);
    // Xcode keeps its compilers in one folder, and `make` and `git` in another.
    let [clang, make] = ["clang", "make"].map(|name| ask("xcrun", &["--find", name]));
    let folder_of = |path: &String| Some(path.rsplit_once('/')?.0.to_string());
    let mut programs = Vec::from_iter(clang.iter().chain(&make).filter_map(folder_of));
    programs.dedup();
    let env =
        [("DEVELOPER_DIR", Some(developer)), ("SDKROOT", sdk), ("MLSTORE_APPLE_CLANG", clang)];
    let env = env.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    Ok(Tool { version, folder, programs, env })
}

fn version_of(tool: HostTool) -> Option<String> {
    let (answer, word_before) = match tool {
        HostTool::Xcode => (ask("xcodebuild", &["-version"])?, "Xcode "),
        HostTool::AppleClang => (ask("xcrun", &["clang", "--version"])?, "version "),
    };
    let (_, rest) = answer.split_once(word_before)?;
    rest.split_whitespace().next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_are_found_under_the_systems_names() {
        for (listing, wanted, lacking) in [
            ("flags\t: pni abm bmi1 sha_ni", "sse3 lzcnt bmi sha bmi2 ssse3", "bmi2 ssse3"),
            ("flags\t: sse4_1 avx512_vnni amx_tile", "sse4.1 sse4_1 avx512vnni amx-tile", ""),
            ("flags\t: sse4_2 popcnt avx fma", "x86-64-v3", "avx2 bmi2"),
            ("Features\t: asimd asimddp atomics", "neon dotprod lse fp16", "fp16"),
            ("machdep.cpu.features: sse3 sse4.2 avx1.0", "sse3 sse4.2 avx avx2", "avx2"),
        ] {
            let wanted: Vec<_> = wanted.split(' ').map(String::from).collect();
            assert_eq!(lacking_in(listing, &wanted).join(" "), lacking);
        }
    }
}
