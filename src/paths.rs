//! Paths as text: nothing here looks at the disk.

use std::path::{Component, Path, PathBuf};

/// `path` with its `.` and `..` worked out, and no link followed.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            Component::CurDir => {}
            _ => plain.push(part),
        }
    }
    plain
}

/// The way from the folder `from` to `to`, which are both absolute: `.`, `a` or `../a`.
pub fn relative(from: &Path, to: &Path) -> String {
    let way = pathdiff::diff_paths(to, from).filter(|way| way != Path::new(""));
    way.map_or(".".into(), |way| way.display().to_string())
}
