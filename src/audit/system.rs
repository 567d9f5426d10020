//! What operating systems bring, and which version of them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::model::Os;

/// What the manylinux standard lets a wheel take from the system, beside glibc.
pub const MANYLINUX: [&str; 5] =
    ["libstdc++.so.6", "libgcc_s.so.1", "libz.so.1", "libexpat.so.1", "libatomic.so.1"];

/// The same standard's libraries for windows on a screen. What they need in turn is the system's
/// affair.
pub const DESKTOP: [&str; 6] =
    ["libX11.so.6", "libXext.so.6", "libXrender.so.1", "libICE.so.6", "libSM.so.6", "libGL.so.1"];

/// What NVIDIA's driver brings.
pub const GPU_DRIVER: [&str; 2] = ["libcuda.so.1", "libnvidia-ml.so.1"];

/// Libraries that the system's own programs load, by the start of their names.
const COMMON: [&str; 22] = [
    "z", "bz2", "lzma", "ssl", "crypto", "curl", "expat", "xml2", "sqlite3", "ffi", "iconv",
    "edit", "ncurses", "ncursesw", "pam", "resolv", "archive", "c++", "c++abi", "c", "m",
    "pthread",
];
const ON_LINUX: [&str; 14] = [
    "stdc++",
    "gcc_s",
    "tinfo",
    "readline",
    "zstd",
    "lz4",
    "krb5",
    "gssapi_krb5",
    "pcre2-8",
    "selinux",
    "uuid",
    "crypt",
    "dl",
    "gnutls",
];
/// The last four are ImageIO's, which a disk that ignores case takes for the usual ones.
const ON_MACOS: [&str; 9] =
    ["system", "objc", "blas", "lapack", "charset", "jpeg", "png", "tiff", "gif"];

/// Symbols that glibc gained after 2.28. An object file names no versions, so they give it away.
pub const NEWER_GLIBC: [(&str, &str); 9] = [
    ("__isoc23_strtol", "2.38"),
    ("__isoc23_strtoul", "2.38"),
    ("__isoc23_sscanf", "2.38"),
    ("arc4random", "2.36"),
    ("_dl_find_object", "2.35"),
    ("mallinfo2", "2.33"),
    ("__libc_single_threaded", "2.32"),
    ("pthread_cond_clockwait", "2.30"),
    ("gettid", "2.30"),
];

pub fn has_library_named(os: Os, file_name: &str) -> bool {
    let lower = file_name.to_lowercase();
    let Some((stem, rest)) = lower.strip_prefix("lib").and_then(|name| name.split_once('.')) else {
        return false;
    };
    match os {
        // Programs ask for a soname, so a bare `.so` shadows nothing.
        Os::Linux => {
            rest.starts_with("so.") && COMMON.iter().chain(&ON_LINUX).any(|name| *name == stem)
        }
        Os::Darwin => {
            rest.ends_with("dylib") && COMMON.iter().chain(&ON_MACOS).any(|name| *name == stem)
        }
    }
}

/// Where this machine's loader would look for `name`, once run paths and variables have failed.
pub fn host_candidates(name: &str) -> Vec<PathBuf> {
    static CACHE: LazyLock<HashMap<String, Vec<PathBuf>>> =
        LazyLock::new(|| read_loader_cache().unwrap_or_default());
    let triple = format!("{}-linux-gnu", std::env::consts::ARCH);
    let folders = [
        &format!("/lib/{triple}"),
        &format!("/usr/lib/{triple}"),
        "/lib64",
        "/usr/lib64",
        "/lib",
        "/usr/lib",
    ];
    CACHE
        .get(name)
        .into_iter()
        .flatten()
        .cloned()
        .chain(folders.map(|folder| format!("{folder}/{name}").into()))
        .collect()
}

/// What `$LIB` in a run path can stand for: the folder of the C library, on Debian, Fedora or Arch.
pub fn values_of_lib(processor: &str, is_this_machine: bool) -> Vec<String> {
    let all = [format!("lib/{processor}-linux-gnu"), "lib64".into(), "lib".into()];
    let has_libc = |folder: &&String| {
        let holds = |root: &str| Path::new(root).join(folder).join("libc.so.6").exists();
        !Path::new("/usr").join(folder).is_symlink() && (holds("/") || holds("/usr"))
    };
    match is_this_machine.then(|| all.iter().find(has_libc)).flatten() {
        Some(own) => vec![own.clone()],
        None => all.into(),
    }
}

/// `path`, after those of its variants for newer processors that this machine would prefer.
pub fn with_hwcaps(path: PathBuf) -> Vec<PathBuf> {
    let variant = |level: &str| {
        let variant = path.with_file_name("glibc-hwcaps").join(level).join(path.file_name()?);
        let is_usable =
            variant.exists() && crate::host::lacking_cpu_features(&[level.into()]).is_empty();
        is_usable.then_some(variant)
    };
    let levels = ["x86-64-v4", "x86-64-v3", "x86-64-v2"];
    let mut paths: Vec<_> = levels.into_iter().filter_map(variant).collect();
    paths.push(path);
    paths
}

/// Reads glibc's list of the paths of each library's name.
fn read_loader_cache() -> Option<HashMap<String, Vec<PathBuf>>> {
    const COUNT_AT: usize = 20;
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    // An entry has the offsets of its two strings at these places.
    const NAME_AT: usize = 4;
    const PATH_AT: usize = 8;
    let whole = std::fs::read("/etc/ld.so.cache").ok()?;
    let data = &whole[memchr::memmem::find(&whole, b"glibc-ld.so.cache1.1")?..];
    let number = |at: usize| Some(u32::from_ne_bytes(*data.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| {
        std::ffi::CStr::from_bytes_until_nul(data.get(number(at)?..)?).ok()?.to_str().ok()
    };
    let mut cache = HashMap::<_, Vec<_>>::new();
    for entry in (0..number(COUNT_AT)?).map(|index| HEADER_BYTES + index * ENTRY_BYTES) {
        let name = text(entry + NAME_AT)?;
        let path = text(entry + PATH_AT)?;
        cache.entry(name.into()).or_default().push(path.into());
    }
    Some(cache)
}
