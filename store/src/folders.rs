//! The folders of a home, and which names in each are mlstore's.
//!
//! Whatever deletes in a home goes by `Store::entries`, so a user's file there is never touched.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::relocate::PLACEHOLDER;
use crate::{Digest, PrefixName, Store, files};

/// Starts the name of each scratch folder.
pub(crate) const SCRATCH_START: &str = "mlstore-";

/// `docs/formats.md` says what each holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folder {
    Blobs,
    Bytecode,
    Checksums,
    Downloads,
    Fetched,
    Git,
    Inputs,
    Locks,
    Logs,
    Patched,
    Pins,
    Prefixes,
    Projects,
    Provided,
    Pulls,
    Recipes,
    Records,
    Roots,
    Scratch,
    Scripts,
    Stamps,
    Trees,
    Unpacked,
    UvCaches,
    Views,
    Work,
}

impl Folder {
    pub const ALL: [Self; 26] = [
        Self::Blobs,
        Self::Bytecode,
        Self::Checksums,
        Self::Downloads,
        Self::Fetched,
        Self::Git,
        Self::Inputs,
        Self::Locks,
        Self::Logs,
        Self::Patched,
        Self::Pins,
        Self::Prefixes,
        Self::Projects,
        Self::Provided,
        Self::Pulls,
        Self::Recipes,
        Self::Records,
        Self::Roots,
        Self::Scratch,
        Self::Scripts,
        Self::Stamps,
        Self::Trees,
        Self::Unpacked,
        Self::UvCaches,
        Self::Views,
        Self::Work,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Blobs => "blobs",
            Self::Bytecode => "bytecode",
            Self::Checksums => "checksums-v1",
            Self::Downloads => "downloads",
            Self::Fetched => "fetched-v1",
            Self::Git => "git-v1",
            Self::Inputs => "inputs",
            Self::Locks => "locks",
            Self::Logs => "logs",
            Self::Patched => "patched-v1",
            Self::Pins => "pins",
            Self::Prefixes => "store",
            Self::Projects => "projects",
            Self::Provided => "provided-v1",
            Self::Pulls => "pulls",
            Self::Recipes => "recipes-v1",
            Self::Records => "records",
            Self::Roots => "roots",
            Self::Scratch => "tmp",
            Self::Scripts => "scripts",
            Self::Stamps => "stamps",
            Self::Trees => "trees",
            Self::Unpacked => "unpacked-v1",
            Self::UvCaches => "uv-v1",
            Self::Views => "views",
            Self::Work => "work",
        }
    }

    /// Whether mlstore could have made `path`, which lies directly in this folder.
    fn owns(self, path: &Path) -> bool {
        let name = files::name(path);
        match self {
            Self::Checksums
            | Self::Fetched
            | Self::Inputs
            | Self::Logs
            | Self::Provided
            | Self::Recipes
            | Self::Records
            | Self::Roots
            | Self::Trees
            | Self::Unpacked => is_hex(name, 64),
            Self::Git | Self::Projects | Self::Scripts | Self::Stamps | Self::UvCaches => {
                is_hex(name, 32)
            }
            Self::Bytecode | Self::Prefixes | Self::Work => name.parse::<PrefixName>().is_ok(),
            Self::Blobs => is_hex(name, 1),
            Self::Patched => is_hex(name.trim_end_matches('x'), 64),
            Self::Downloads => is_hex(name.split(".part").next().unwrap_or(name), 64),
            Self::Pulls => name.get(..64).is_some_and(|start| is_hex(start, 64)),
            Self::Scratch => name.starts_with(SCRATCH_START) || is_older_scratch(path),
            Self::Views => name == "mounted" || name.len() >= 16 && PLACEHOLDER.ends_with(name),
            // Nothing in these is ever deleted.
            Self::Locks | Self::Pins => true,
        }
    }
}

fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Version 0.1.0 gave its scratch folders names that a person might too, such as `samples`.
fn is_older_scratch(path: &Path) -> bool {
    const CONTENT: [&str; 8] =
        ["job.json", "root", "source", "home", "tmp", "fetched", "files", "v1"];
    let name = files::name(path);
    let is_ours = |inner: &PathBuf| {
        let name = files::name(inner);
        let is_blob = name.trim_end_matches('x').parse::<Digest>().is_ok();
        is_blob || is_hex(name, 1) || name.starts_with("draft-") || CONTENT.contains(&name)
    };
    // Six random letters and digits are all in lower case once in 180 times. Those folders stay.
    let is_random = name.len() == 7 && !name.bytes().all(|byte| byte.is_ascii_lowercase());
    name.starts_with('s')
        && is_random
        && path.symlink_metadata().is_ok_and(|found| found.mode() & 0o777 == 0o700)
        && files::list(path).is_ok_and(|content| content.iter().all(is_ours))
}

impl Store {
    pub fn folder(&self, folder: Folder) -> PathBuf {
        self.home().join(folder.name())
    }

    /// The place of `name` in one of the home's folders.
    pub fn file(&self, folder: Folder, name: impl std::fmt::Display) -> PathBuf {
        self.home().join(format!("{}/{name}", folder.name()))
    }

    /// What mlstore has put in the folder, in order.
    pub fn entries(&self, folder: Folder) -> io::Result<Vec<PathBuf>> {
        let mut paths = files::list(&self.folder(folder))?;
        paths.retain(|path| folder.owns(path));
        Ok(paths)
    }

    /// The files of all blobs.
    pub(crate) fn blob_files(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for shard in self.entries(Folder::Blobs)?.iter().filter(|path| path.is_dir()) {
            paths.extend(files::list(shard)?);
        }
        paths.retain(|path| is_hex(files::name(path).trim_end_matches('x'), 64));
        Ok(paths)
    }
}

/// Something in `home` that mlstore did not put there, if there is any.
pub(crate) fn find_foreign_file(home: &Path) -> io::Result<Option<PathBuf>> {
    // These names are mlstore's own, or are made by a file system or a file manager.
    let is_harmless = |path: &Path| {
        let name = files::name(path);
        name.starts_with('.') && !path.is_dir() && (files::is_draft(path) || name == ".DS_Store")
            || ["format.json", "trust.json", "lost+found", ".locks", ".repodata"].contains(&name)
    };
    for path in files::list(home)?.into_iter().filter(|path| !is_harmless(path)) {
        let folder = Folder::ALL.into_iter().find(|folder| folder.name() == files::name(&path));
        let Some(folder) = folder.filter(|_| path.is_dir()) else { return Ok(Some(path)) };
        let mut content = files::list(&path)?.into_iter();
        if let Some(stranger) = content.find(|inner| !folder.owns(inner) && !is_harmless(inner)) {
            return Ok(Some(stranger));
        }
    }
    Ok(None)
}
