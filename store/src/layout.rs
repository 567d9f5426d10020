//! Writing a tree out as real files.

use std::io::{self, BufWriter, ErrorKind, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::relocate::{PLACEHOLDER, Replace, pad};
use crate::{Blob, Entry, Error, Mark, RelPath, Result, Signer, Tree, files};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// Read-only; files that need no rewriting are hard links to their blobs.
    Linked,
    /// Read-only, and no inode is shared with the store.
    Copied,
    /// A working copy.
    Writable,
}

pub(crate) struct Layout<'a> {
    /// What the placeholder becomes.
    pub store_path: &'a str,
    pub sharing: Sharing,
    pub sign: Signer,
    pub locate: &'a (dyn Fn(&Blob) -> PathBuf + Sync),
}

impl Layout<'_> {
    /// Creates `root`, which must not exist.
    pub fn write_tree(&self, tree: &Tree, root: &Path) -> Result<()> {
        files::create_folder(root)?;
        let (folders, leaves): (Vec<_>, Vec<_>) =
            tree.iter().partition(|(_, entry)| **entry == Entry::Folder);
        folders.iter().try_for_each(|(path, entry)| self.write_entry(root, path, entry))?;
        leaves
            .par_iter()
            .with_max_len(128)
            .try_for_each(|(path, entry)| self.write_entry(root, path, entry))?;
        let mode = if self.sharing == Sharing::Writable { 0o755 } else { 0o555 };
        let folders = folders.par_iter().map(|(path, _)| root.join(path)).chain([root.into()]);
        Ok(folders.try_for_each(|folder| files::seal(&fs_err::File::open(folder)?, mode))?)
    }

    pub fn write_entry(&self, root: &Path, path: &RelPath, entry: &Entry) -> Result<()> {
        let place = root.join(path);
        let outcome = match entry {
            Entry::Folder => fs_err::create_dir(place),
            Entry::Link(target) => fs_err::os::unix::fs::symlink(self.link_target(target), place),
            Entry::File(blob) => self.write_file(blob, &place),
        };
        outcome.map_err(|error| match (error.kind(), entry) {
            (ErrorKind::AlreadyExists, _) => Error::CaseCollision(path.to_string()),
            (ErrorKind::NotFound, Entry::File(blob)) => Error::MissingBlob(blob.digest),
            _ => error.into(),
        })
    }

    pub fn link_target(&self, target: &str) -> String {
        target.replace(PLACEHOLDER, self.store_path)
    }

    /// Hands `consume` the blob's bytes as they lie at `store_path`, before any signing.
    pub fn relocated<T>(
        &self,
        blob: &Blob,
        consume: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        let length = if blob.mark == Mark::Text { 0 } else { PLACEHOLDER.len() };
        let source = fs_err::File::open((self.locate)(blob))?.into_file();
        consume(&mut Replace::new(source, PLACEHOLDER, &pad(self.store_path, length)))
    }

    pub fn write_file(&self, blob: &Blob, place: &Path) -> io::Result<()> {
        let source = (self.locate)(blob);
        let rewritten = blob.mark != Mark::Plain && self.store_path != PLACEHOLDER;
        let mode = blob.mode() | if self.sharing == Sharing::Writable { 0o200 } else { 0 };
        if !rewritten && share(&source, place, self.sharing, mode) {
            return Ok(());
        }
        let mut file = files::writable().create_new(true).open(place)?;
        if rewritten {
            let mut output = BufWriter::with_capacity(1 << 17, &mut file);
            self.relocated(blob, |bytes| io::copy(bytes, &mut output))?;
            output.into_inner()?;
            if blob.mark == Mark::MachO {
                (self.sign)(file.file())?;
            }
        } else {
            // Between plain files the kernel copies, or clones where the file system can.
            io::copy(fs_err::File::open(source)?.file_mut(), file.file_mut())?;
        }
        files::seal(&file, mode)
    }
}

/// False when the file has to be copied: another file system, or too many links.
#[cfg(not(target_os = "macos"))]
fn share(source: &Path, place: &Path, sharing: Sharing, _mode: u32) -> bool {
    sharing == Sharing::Linked && std::fs::hard_link(source, place).is_ok()
}

/// Clones, because dyld may resolve `@loader_path` against any one of a file's hard links.
#[cfg(target_os = "macos")]
fn share(source: &Path, place: &Path, _sharing: Sharing, mode: u32) -> bool {
    use rustix::fs::{CWD, CloneFlags, fclonefileat};
    let clone = || {
        fclonefileat(fs_err::File::open(source)?, CWD, place, CloneFlags::empty())?;
        files::seal(&fs_err::File::open(place)?, mode)
    };
    clone().is_ok()
}
