//! The two forms in which a blob lies on the disk.
//!
//! Most are whole files. A large binary that names the store would then be there twice, as a blob
//! and laid out. So it is kept as a link to the laid-out file, with patches that give it back.

use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::patches::Patches;
use crate::relocate::{PLACEHOLDER, pad};
use crate::{Blob, Digest, FIXED_TIME, Folder, Hasher, Store, files};

/// A file that takes longer to write than a folder full of links. No smaller one is ever patched.
pub(crate) const LARGE_BYTES: u64 = 1 << 20;
/// The two files in the folder of a patched blob.
pub(crate) const BASE: &str = "base";
pub(crate) const PATCHES: &str = "patches";

#[derive(Clone)]
pub(crate) enum Stored {
    Whole(PathBuf),
    /// A folder.
    Patched(PathBuf),
}

impl Stored {
    /// The file that has all of the blob's bytes, or nearly all.
    pub fn file(&self) -> PathBuf {
        match self {
            Self::Whole(file) => file.clone(),
            Self::Patched(folder) => folder.join(BASE),
        }
    }

    /// The inode of that file, if it looks untouched; a write through a link changes its time.
    pub fn sealed_inode(&self, blob: &Blob) -> Option<u64> {
        let found = self.file().symlink_metadata().ok()?;
        let is_untouched = match self {
            Self::Whole(_) => is_sealed(&found, blob),
            // A deletion that was cut off may have left only one of the two files.
            Self::Patched(folder) => {
                found.len() >= blob.size
                    && [0o444, 0o555].contains(&(found.mode() & 0o7777))
                    && found.mtime() == FIXED_TIME as i64
                    && read_patches(folder).is_ok()
            }
        };
        is_untouched.then(|| found.ino())
    }

    pub fn open(&self, blob: &Blob) -> io::Result<Box<dyn Read + Send>> {
        let file = fs_err::File::open(self.file())?.into_file();
        Ok(match self {
            Self::Whole(_) => Box::new(file),
            Self::Patched(folder) => Box::new(read_patches(folder)?.over(file.take(blob.size))),
        })
    }

    pub fn digest(&self, blob: &Blob) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        io::copy(&mut BufReader::with_capacity(1 << 17, self.open(blob)?), &mut hasher)?;
        Ok(hasher.finish())
    }

    /// Whether `file` is the blob as it is laid out for a store at `store_path`.
    pub fn is_laid_out_for(&self, store_path: &str) -> bool {
        let Self::Patched(folder) = self else { return false };
        let path = pad(store_path, PLACEHOLDER.len());
        let both = read_patches(folder).ok().zip(std::fs::File::open(self.file()).ok());
        both.is_some_and(|(patches, file)| {
            patches.are_placeholders() && patches.all_cover(&file, &path)
        })
    }

    /// Deletes a blob whose bytes are wrong. Others that share its file then look touched.
    pub fn discard(&self) -> io::Result<()> {
        if self.file().symlink_metadata().is_ok_and(|found| found.is_file()) {
            let now = std::time::SystemTime::now();
            // A file that cannot be opened does not look untouched either.
            let _ = std::fs::File::open(self.file()).and_then(|file| file.set_modified(now));
        }
        let (Self::Whole(path) | Self::Patched(path)) = self;
        files::remove(path)
    }
}

fn read_patches(folder: &Path) -> io::Result<Patches> {
    let path = folder.join(PATCHES);
    let damaged = || io::Error::other(format!("`{}` is damaged", path.display()));
    Patches::decode(&fs_err::read(&path)?).ok_or_else(damaged)
}

/// What deleting a patched blob frees. Of those that share a base, the laid-out one counts it.
pub(crate) fn patched_bytes(folder: &Path) -> u64 {
    let is_laid_out = read_patches(folder).is_ok_and(|patches| patches.are_placeholders());
    let counted = folder.join(if is_laid_out { BASE } else { PATCHES });
    counted.symlink_metadata().map_or(0, |found| found.len())
}

pub(crate) fn is_sealed(found: &std::fs::Metadata, blob: &Blob) -> bool {
    found.is_file()
        && found.len() == blob.size
        && found.mode() & 0o7777 == blob.mode()
        && found.mtime() == FIXED_TIME as i64
}

impl Store {
    /// Where the blob lies if it is kept whole. [`Store::open_blob`] reads it in either form.
    pub fn blob_path(&self, blob: &Blob) -> PathBuf {
        self.file(Folder::Blobs, blob.sharded_path())
    }

    pub(crate) fn patched_path(&self, blob: &Blob) -> PathBuf {
        self.file(Folder::Patched, blob.file_name())
    }

    pub(crate) fn stored(&self, blob: &Blob) -> Stored {
        let whole = self.blob_path(blob);
        match blob.size > LARGE_BYTES && !whole.exists() && self.patched_path(blob).exists() {
            true => Stored::Patched(self.patched_path(blob)),
            false => Stored::Whole(whole),
        }
    }

    /// Whether the blob is at its [`Store::blob_path`], and looks untouched.
    pub fn has_blob(&self, blob: &Blob) -> bool {
        std::fs::symlink_metadata(self.blob_path(blob)).is_ok_and(|found| is_sealed(&found, blob))
    }

    /// Whether the blob is there in either form, and looks untouched.
    pub fn can_open_blob(&self, blob: &Blob) -> bool {
        self.stored(blob).sealed_inode(blob).is_some()
    }

    /// The bytes are not hashed.
    pub fn open_blob(&self, blob: &Blob) -> io::Result<Box<dyn Read + Send>> {
        self.stored(blob).open(blob)
    }
}
