//! glibc's `/etc/ld.so.cache`. Programs ask `ldconfig -p` for it, as Python's `find_library` does.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use mlstore_store::{Entry, Staging, Tree};

use super::layer::Part;
use crate::error::Result;
use crate::model::{Arch, Platform};

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;

/// The part that lists the libraries in `folders`. Of two with one name, the first counts.
pub fn part(
    parts: &[Part],
    folders: &[String],
    platform: Platform,
    staging: &Staging,
) -> Result<Part> {
    let mut seen = BTreeSet::new();
    let mut libraries = Vec::new();
    for folder in folders {
        for part in parts {
            let Some(inner) = folder[1..].strip_prefix(&part.place) else { continue };
            let inner = inner.trim_start_matches('/');
            let names = part.tree.under(inner).filter_map(|(path, _)| path.below(inner));
            let names =
                names.filter(|it| it.contains(".so") && !it.contains('/') && seen.insert(*it));
            libraries.extend(names.map(|name| (name, format!("{folder}/{name}"))));
        }
    }
    let mut tree = Tree::default();
    // NVIDIA's container toolkit makes the cache again, from the second file.
    let settings = format!("include ld.so.conf.d/*.conf\n{}\n", folders.join("\n"));
    for (name, bytes) in
        [("ld.so.cache", encode(libraries, platform)), ("ld.so.conf", settings.into())]
    {
        tree.insert(name.parse()?, Entry::File(staging.add_bytes(&bytes, false)?))?;
    }
    Ok(Part { name: "the loader's cache".into(), place: "etc".into(), tree, is_own: true })
}

fn encode(mut libraries: Vec<(&str, String)>, platform: Platform) -> Vec<u8> {
    libraries.sort_by(|one, other| compare(other.0, one.0));
    let kind: u32 = match platform.arch {
        Arch::X86_64 => 0x0303,
        Arch::Arm64 => 0x0a03,
    };
    let start = HEADER_BYTES + ENTRY_BYTES * libraries.len();
    let (mut entries, mut strings) = (Vec::new(), Vec::new());
    for (name, path) in &libraries {
        let path_at = start + strings.len();
        let name_at = path_at + path.len() - name.len();
        entries.extend([kind, name_at as u32, path_at as u32, 0, 0, 0].map(u32::to_le_bytes));
        strings.extend(path.bytes().chain([0]));
    }
    // The third says that the numbers are little-endian.
    let header =
        [libraries.len() as u32, strings.len() as u32, 2, 0, 0, 0, 0].map(u32::to_le_bytes);
    [MAGIC, header.as_flattened(), entries.as_flattened(), &strings].concat()
}

/// The order in which the loader searches: numbers go by their value, and after all else.
fn compare(one: &str, other: &str) -> Ordering {
    let key = |name: &str| {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let number = |run: &[u8]| str::from_utf8(run).ok()?.parse::<u64>().ok();
        Vec::from_iter(runs.map(|run| number(run).map_or((false, run[0].into()), |it| (true, it))))
    };
    key(one).cmp(&key(other))
}

#[test]
fn names_are_in_the_loaders_order() {
    let names = ["libc.so", "libc.so.6", "libc.so.10", "libcap.so", "libc2.so"];
    assert!(names.is_sorted_by(|one, other| compare(one, other).is_lt()));
}
