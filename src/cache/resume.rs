//! What a pull has fetched so far, kept in the home so that the next one can go on from there.
//!
//! `pulls/KEY/PACK` has the pack's chunks at their own offsets, with holes between them. A chunk
//! counts only if it has its checksum, so nothing here needs to be flushed or trusted. All of it
//! only saves time, so a failure to keep a chunk does not fail the pull.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Store, files};

use super::index::{self, Chunk};

/// A smaller package is fetched again in about the time that keeping it would take.
pub const MIN_BYTES: u64 = 4 << 20;

/// Only the holder of the key's lock uses it.
pub fn folder(store: &Store, key: &Digest) -> PathBuf {
    store.home().join(format!("pulls/{key}"))
}

pub fn discard(store: &Store, key: &Digest) {
    // What cannot go now is cleared by `gc`.
    let _ = files::remove(&folder(store, key));
}

pub struct PartialPack(File);

impl PartialPack {
    pub fn open(folder: &Path, pack: &Digest) -> Option<Self> {
        files::create_folder(folder).ok()?;
        Some(Self(files::writable().open(folder.join(pack.to_string())).ok()?.into()))
    }

    pub fn is_empty(&self) -> bool {
        !self.0.metadata().is_ok_and(|found| found.len() > 0)
    }

    pub fn frame(&self, chunk: &Chunk) -> Option<Vec<u8>> {
        let mut frame = vec![0; chunk.length as usize];
        self.0.read_exact_at(&mut frame, chunk.offset.into()).ok()?;
        (index::checksum(&frame) == chunk.checksum).then_some(frame)
    }

    pub fn keep(&self, chunk: &Chunk, frame: &[u8]) {
        if self.0.write_all_at(frame, chunk.offset.into()).is_err() {
            // The disk is probably full, and the package itself needs the room more.
            let _ = self.0.set_len(0);
        }
    }
}
