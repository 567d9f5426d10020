//! What Linux tells of other processes. On a system without `/proc`, nothing is known.

use std::collections::HashSet;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memchr::memmem;

use crate::files;

/// The number and command of a process that has the file locked.
pub(crate) fn lock_holder(file: &std::fs::Metadata) -> Option<(u32, String)> {
    let inode = format!(":{}", file.ino());
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, process, place, ..] if place.ends_with(&inode) => process.parse().ok(),
        _ => None,
    };
    let process: u32 = std::fs::read_to_string("/proc/locks").ok()?.lines().find_map(holder)?;
    let command_line = std::fs::read(format!("/proc/{process}/cmdline")).ok()?;
    let command_line = String::from_utf8_lossy(&command_line);
    let mut words = command_line.split('\0');
    let program = files::name(Path::new(words.next()?));
    // Only the subcommand is shown: a later argument may hold a password.
    let subcommand = words.next().filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
    Some((process, format!("{program} {}", subcommand.unwrap_or_default()).trim().into()))
}

/// The first 32 digits of the keys whose prefixes a running process has loaded, stands in, or has
/// in its environment. Such a process may have no hold: it was started after `mlstore env`, or has
/// closed its descriptors.
pub(crate) fn keys_in_use(store_path: &str) -> HashSet<String> {
    let start = format!("{store_path}/");
    let mut keys = HashSet::new();
    let processes = files::list(Path::new("/proc")).unwrap_or_default();
    for process in processes.iter().filter(|path| files::name(path).parse::<u32>().is_ok()) {
        let folder =
            std::fs::read_link(process.join("cwd")).map(|path| path.into_os_string().into_vec());
        let texts = ["maps", "environ"].map(|name| std::fs::read(process.join(name)));
        for text in texts.into_iter().chain([folder]).flatten() {
            let places = memmem::find_iter(&text, &start).map(|at| at + start.len());
            let found = places.filter_map(|at| str::from_utf8(text.get(at..at + 32)?).ok());
            keys.extend(found.map(String::from));
        }
    }
    keys
}
