//! A look into an archive: how much to strip, and which files then lie at the top.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use mlstore_store::{RelPath, Staging};

use crate::archive::Unpacker;
use crate::error::{Result, bail};

/// An archive that has only one of these on top is a prefix already, and must keep it.
const PREFIX_FOLDERS: [&str; 5] = ["bin", "include", "lib", "lib64", "share"];

pub struct Contents {
    pub strip: usize,
    /// The folder that `strip` drops.
    pub wrapper: Option<String>,
    pub top_files: BTreeSet<String>,
}

impl Contents {
    pub fn of(file: &Path, name: &str, staging: &Staging) -> Result<Self> {
        let paths = list(file, name, staging, 0)?;
        if paths.is_empty() {
            bail!(
                "`{name}` is not a tar, zip or deb archive with files in it";
                "give the address of the archive itself, not of a page; for a git repository, \
                 start the address with `git+`"
            );
        }
        let Some(wrapper) = wrapper_of(&paths) else {
            return Ok(Self { strip: 0, wrapper: None, top_files: top_files(&paths) });
        };
        let inner = paths.iter().filter_map(|path| path.strip_prefix(wrapper)?.strip_prefix('/'));
        let inner = inner.map(String::from).collect();
        // A leading `./` counts as a part, and shows only in that stripping it changes nothing.
        let strip = if list(file, name, staging, 1)? == paths { 2 } else { 1 };
        Ok(Self { strip, wrapper: Some(wrapper.into()), top_files: top_files(&inner) })
    }
}

/// The paths in the archive. No file is written.
fn list(file: &Path, name: &str, staging: &Staging, strip: usize) -> Result<BTreeSet<String>> {
    let paths = RefCell::new(BTreeSet::new());
    let note_and_skip = |path: &RelPath| {
        paths.borrow_mut().insert(path.to_string());
        false
    };
    Unpacker::unpack(file, name, staging, strip, &note_and_skip)?;
    Ok(paths.into_inner())
}

/// The one folder in which all else lies.
fn wrapper_of(paths: &BTreeSet<String>) -> Option<&str> {
    let (folder, _) = paths.iter().find_map(|path| path.split_once('/'))?;
    let holds_all = paths.iter().all(|path| path.split('/').next() == Some(folder));
    (holds_all && !PREFIX_FOLDERS.contains(&folder)).then_some(folder)
}

fn top_files(paths: &BTreeSet<String>) -> BTreeSet<String> {
    let folders: BTreeSet<_> =
        paths.iter().filter_map(|path| Some(path.split_once('/')?.0)).collect();
    let is_top_file = |path: &&String| !path.contains('/') && !folders.contains(path.as_str());
    paths.iter().filter(is_top_file).cloned().collect()
}
