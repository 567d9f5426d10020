//! Writing a tree out as real files.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::relocate::{PLACEHOLDER, Replace, pad};
use crate::stored::{LARGE_BYTES, Stored};
use crate::{Blob, Entry, Error, Mark, RelPath, Result, Store, Tree, files};

/// A large binary is not, since it is patched where it lies.
pub(crate) fn is_slow_to_rewrite(blob: &Blob) -> bool {
    matches!(blob.mark, Mark::Text | Mark::MachO) && blob.size > LARGE_BYTES
}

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
    pub store: &'a Store,
    /// What the placeholder becomes.
    pub store_path: &'a str,
    pub sharing: Sharing,
    /// A folder that may have large files rewritten already, under their blobs' names.
    pub early: Option<&'a Path>,
    pub find: &'a (dyn Fn(&Blob) -> Stored + Sync),
}

impl Store {
    /// Calls `act` with a layout of the blobs that are in the store.
    pub(crate) fn with_layout<T>(
        &self,
        store_path: &str,
        sharing: Sharing,
        act: impl FnOnce(Layout) -> T,
    ) -> T {
        act(Layout {
            store: self,
            store_path,
            sharing,
            early: None,
            find: &|blob| self.stored(blob),
        })
    }
}

impl Layout<'_> {
    /// Creates `root`, which must not exist.
    pub fn write_tree(&self, tree: &Tree, root: &Path) -> Result<()> {
        files::create_folder(root)?;
        let (mut folders, leaves): (Vec<_>, Vec<_>) =
            tree.iter().partition(|(_, entry)| **entry == Entry::Folder);
        let write = |(path, entry): &(&RelPath, &Entry)| self.write_entry(root, path, entry);
        let depth = |(path, _): &(&RelPath, _)| path.as_str().matches('/').count();
        folders.sort_by_cached_key(depth);
        for level in folders.chunk_by(|a, b| depth(a) == depth(b)) {
            level.par_iter().with_min_len(16).try_for_each(write)?;
        }
        let size = |entry: &Entry| match entry {
            Entry::File(blob) if blob.mark != Mark::Plain || self.sharing != Sharing::Linked => {
                blob.size
            }
            _ => 0,
        };
        let (mut large, small): (Vec<_>, Vec<_>) =
            leaves.into_iter().partition(|(_, entry)| size(entry) > LARGE_BYTES);
        large.sort_by_key(|(_, entry)| std::cmp::Reverse(size(entry)));
        // The largest start first, because the disk needs longest for them.
        let (large, small) = rayon::join(
            || large.iter().par_bridge().try_for_each(write),
            || small.par_iter().with_max_len(128).try_for_each(write),
        );
        large.and(small)?;
        let mode = if self.sharing == Sharing::Writable { 0o755 } else { 0o555 };
        let folders = folders.par_iter().map(|(path, _)| root.join(path)).chain([root.into()]);
        Ok(folders.try_for_each(|folder| files::seal(&fs_err::File::open(folder)?, mode))?)
    }

    pub fn write_entry(&self, root: &Path, path: &RelPath, entry: &Entry) -> Result<()> {
        let place = root.join(path);
        let outcome = match entry {
            Entry::Folder => fs_err::create_dir(place),
            Entry::Link(target) => fs_err::os::unix::fs::symlink(self.link_target(target), place),
            Entry::File(blob) if self.take_early(blob, &place) => Ok(()),
            Entry::File(blob) => self.write_file(blob, &place),
        };
        outcome.map_err(|error| match (error.kind(), entry) {
            (ErrorKind::AlreadyExists, _) => Error::CaseCollision(path.to_string()),
            (ErrorKind::NotFound, Entry::File(blob)) => Error::MissingBlob(blob.digest),
            _ => error.into(),
        })
    }

    fn take_early(&self, blob: &Blob, place: &Path) -> bool {
        let folder = self.early.filter(|_| is_slow_to_rewrite(blob));
        folder.is_some_and(|folder| {
            renameat_with(CWD, folder.join(blob.file_name()), CWD, place, RenameFlags::NOREPLACE)
                .is_ok()
        })
    }

    /// Whether the laid-out file has other bytes than its blob.
    pub fn rewrites(&self, blob: &Blob) -> bool {
        blob.mark != Mark::Plain && self.store_path != PLACEHOLDER
    }

    pub fn link_target(&self, target: &str) -> String {
        target.replace(PLACEHOLDER, self.store_path)
    }

    /// Hands `consume` the blob's bytes in parts, as they lie at `store_path` before any signing.
    pub fn relocated(
        &self,
        blob: &Blob,
        mut consume: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = if blob.mark == Mark::Text { 0 } else { PLACEHOLDER.len() };
        let source = (self.find)(blob).open(blob)?;
        let path = pad(self.store_path, length);
        let mut bytes = Replace::new(source, PLACEHOLDER, &path);
        while let part @ [_, ..] = bytes.fill_buf()? {
            let length = part.len();
            consume(part)?;
            bytes.consume(length);
        }
        Ok(())
    }

    pub fn write_file(&self, blob: &Blob, place: &Path) -> io::Result<()> {
        let source = (self.find)(blob);
        let rewritten = self.rewrites(blob);
        let mode = blob.mode() | if self.sharing == Sharing::Writable { 0o200 } else { 0 };
        let is_ready = match source {
            Stored::Whole(_) => !rewritten,
            Stored::Patched(_) => source.is_laid_out_for(self.store_path),
        };
        if is_ready && share(&source.file(), place, self.sharing, mode) {
            return Ok(());
        }
        let mut file = files::writable().create_new(true).open(place)?;
        if rewritten {
            let mut output =
                BufWriter::with_capacity(blob.size.min(LARGE_BYTES) as usize, &mut file);
            self.relocated(blob, |part| {
                if self.sharing == Sharing::Linked {
                    self.store.disk()?.wrote(part.len() as u64);
                }
                output.write_all(part)
            })?;
            output.into_inner()?;
            if blob.mark == Mark::MachO {
                (self.store.sign)(file.file())?;
            }
        } else if let Stored::Whole(source) = source {
            // Between plain files the kernel copies, or clones where the file system can.
            io::copy(fs_err::File::open(source)?.file_mut(), file.file_mut())?;
        } else {
            io::copy(&mut BufReader::with_capacity(1 << 17, source.open(blob)?), &mut file)?;
        }
        files::seal(&file, mode)
    }
}

/// False when the file has to be copied: another file system, or too many links.
#[cfg(not(target_os = "macos"))]
pub(crate) fn share(source: &Path, place: &Path, sharing: Sharing, _mode: u32) -> bool {
    sharing == Sharing::Linked && std::fs::hard_link(source, place).is_ok()
}

/// Clones, because dyld may resolve `@loader_path` against any one of a file's hard links.
#[cfg(target_os = "macos")]
pub(crate) fn share(source: &Path, place: &Path, _sharing: Sharing, mode: u32) -> bool {
    use rustix::fs::{CloneFlags, fclonefileat};
    let clone = || {
        fclonefileat(fs_err::File::open(source)?, CWD, place, CloneFlags::empty())?;
        files::seal(&fs_err::File::open(place)?, mode)
    };
    clone().is_ok()
}
