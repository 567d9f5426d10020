//! New blobs wait here, outside the store, until their package is admitted.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::flush::Disk;
use crate::layout::{Layout, Sharing, is_slow_to_rewrite};
use crate::relocate::{Inspector, Replace};
use crate::stored::{LARGE_BYTES, Stored};
use crate::{
    Blob, Digest, Error, Folder, Lock, Mark, RelPath, Result, Scratch, Store, Tree, files, locked,
};

/// A file up to this size is hashed before it is written, so a known one costs no write.
const BUFFERED_BYTES: u64 = 1 << 20;

pub struct Staging<'a> {
    store: &'a Store,
    pub(crate) scratch: Scratch,
    /// The names of the blobs that are here as whole files.
    pub(crate) staged: Mutex<HashSet<String>>,
    /// Those that are here as patches.
    pub(crate) patched: Mutex<HashSet<Blob>>,
    /// Where each large binary has the placeholder.
    pub(crate) offsets: Mutex<HashMap<Blob, Vec<u64>>>,
    pub(crate) retained: Mutex<Vec<(RelPath, Blob)>>,
    /// Held while a patched blob of the store is made whole here.
    restoring: Mutex<()>,
    /// This has a bit for each subfolder of blobs that exists. The blobs are spread over subfolders
    /// because threads that write to one folder wait for each other.
    shards: AtomicU64,
    drafts: AtomicU64,
    pub(crate) disk: &'a Arc<Disk>,
    /// Keeps `gc` off the stored blobs that this package shares.
    _blobs: Lock,
}

impl Store {
    pub fn stage(&self) -> Result<Staging<'_>> {
        let _blobs = Lock::shared(&self.lock_path("blobs"))?;
        let scratch = self.scratch()?;
        Ok(Staging {
            store: self,
            scratch,
            staged: Mutex::default(),
            patched: Mutex::default(),
            offsets: Mutex::default(),
            retained: Mutex::default(),
            restoring: Mutex::default(),
            shards: 0.into(),
            drafts: 0.into(),
            disk: self.disk()?,
            _blobs,
        })
    }
}

impl<'a> Staging<'a> {
    pub fn store(&self) -> &'a Store {
        self.store
    }

    /// Lets the blobs of `tree` enter the store with the package, until `gc` finds them unused.
    pub fn retain(&self, tree: &Tree) {
        locked(&self.retained).extend(tree.files().map(|(path, blob)| (path.clone(), *blob)));
    }

    pub(crate) fn staged_path(&self, blob: &Blob) -> PathBuf {
        self.scratch.path().join(blob.sharded_path())
    }

    /// Whether the caller is the one to write this blob. If it fails, the staging is spoilt.
    fn claim(&self, blob: &Blob, offsets: Vec<u64>) -> Result<bool> {
        if self.store.has_blob(blob) || !locked(&self.staged).insert(blob.file_name()) {
            return Ok(false);
        } else if blob.mark == Mark::Binary && blob.size > LARGE_BYTES {
            locked(&self.offsets).insert(*blob, offsets);
        }
        let shard = 1 << (blob.digest.0[0] >> 4);
        if self.shards.load(Ordering::Acquire) & shard == 0 {
            files::create_folder(&self.staged_path(blob).with_file_name(""))?;
            self.shards.fetch_or(shard, Ordering::Release);
        }

        Ok(true)
    }

    pub(crate) fn is_staged(&self, blob: &Blob) -> bool {
        locked(&self.staged).contains(&blob.file_name())
    }

    pub(crate) fn patched_path(&self, blob: &Blob) -> PathBuf {
        self.scratch.path().join(format!("patched-{}", blob.file_name()))
    }

    fn find(&self, blob: &Blob) -> Stored {
        if self.is_staged(blob) {
            Stored::Whole(self.staged_path(blob))
        } else if locked(&self.patched).contains(blob) {
            Stored::Patched(self.patched_path(blob))
        } else {
            self.store.stored(blob)
        }
    }

    /// A file with the bytes of a blob that was added, or is in the store. No `add` of that blob
    /// may be running.
    pub fn file_of(&self, blob: &Blob) -> Result<PathBuf> {
        let _alone = (blob.size > LARGE_BYTES).then(|| locked(&self.restoring));
        match self.find(blob) {
            Stored::Whole(file) => Ok(file),
            patched if self.add(patched.open(blob)?, blob.executable)? == *blob => {
                Ok(self.find(blob).file())
            }
            _ => Err(Error::MissingBlob(blob.digest)),
        }
    }

    /// A blob that comes from the store is hashed first: what is made from it gets a hash of its
    /// own, and damage could then no longer be told.
    pub fn open(&self, blob: &Blob) -> Result<fs_err::File> {
        let file = self.file_of(blob)?;
        self.check_stored(blob)?;
        Ok(fs_err::File::open(file)?)
    }

    pub(crate) fn check_stored(&self, blob: &Blob) -> Result<()> {
        if self.is_staged(blob) || self.store.stored(blob).digest(blob)? == blob.digest {
            return Ok(());
        }
        Err(Error::MissingBlob(blob.digest))
    }

    /// As `open`, it hashes what comes from the store.
    pub fn read(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(blob.size as usize);
        self.find(blob).open(blob)?.read_to_end(&mut bytes)?;
        if self.is_staged(blob) || Digest::of(&bytes) == blob.digest {
            return Ok(bytes);
        }
        Err(Error::MissingBlob(blob.digest))
    }

    /// Adds a copy of `blob` in which each `from` is replaced by `to`.
    pub fn add_replaced(&self, blob: &Blob, from: &str, to: &str) -> Result<Blob> {
        let content = Replace::new(self.find(blob).open(blob)?, from, to);
        let (added, checked) =
            rayon::join(|| self.add(content, blob.executable), || self.check_stored(blob));
        checked.and(added)
    }

    pub fn add_bytes(&self, bytes: &[u8], executable: bool) -> Result<Blob> {
        let mut inspector = Inspector::default();
        inspector.update(bytes);
        let (blob, offsets) = inspector.finish_with_offsets(executable);
        if self.claim(&blob, offsets)? {
            let mut file = files::writable().open(self.staged_path(&blob))?;
            file.write_all(bytes)?;
            self.wrote(blob.size);
            files::seal(&file, blob.mode())?;
        }
        Ok(blob)
    }

    pub fn add(&self, mut source: impl Read, executable: bool) -> Result<Blob> {
        let mut buffer = Vec::with_capacity(1 << 16);
        let mut refill = |buffer: &mut Vec<u8>| {
            buffer.clear();
            (&mut source).take(BUFFERED_BYTES).read_to_end(buffer)
        };
        if (refill(&mut buffer)? as u64) < BUFFERED_BYTES {
            return self.add_bytes(&buffer, executable);
        }
        let mut draft = self.draft()?;
        let mut inspector = Inspector::default();
        while !buffer.is_empty() {
            inspector.update(&buffer);
            draft.write_all(&buffer)?;
            self.wrote(buffer.len() as u64);
            refill(&mut buffer)?;
        }
        self.keep(draft, inspector, executable)
    }

    /// An empty file to fill in any order, and then to hand to `add_draft`.
    pub fn draft(&self) -> Result<fs_err::File> {
        let name = format!("draft-{}", self.drafts.fetch_add(1, Ordering::Relaxed));
        Ok(files::writable().open(self.scratch.path().join(name))?)
    }

    pub(crate) fn wrote(&self, bytes: u64) {
        self.disk.wrote(bytes);
    }

    /// A draft that starts as a copy of `blob`.
    pub fn draft_from(&self, blob: &Blob) -> Result<fs_err::File> {
        let mut draft = self.draft()?;
        io::copy(self.open(blob)?.file_mut(), draft.file_mut())?;
        Ok(draft)
    }

    /// As `draft_from`, for a blob that nothing needs any longer. A new one is not copied.
    pub fn draft_in_place_of(&self, blob: &Blob) -> Result<fs_err::File> {
        if locked(&self.retained).iter().any(|(_, other)| other == blob) || !self.is_staged(blob) {
            return self.draft_from(blob);
        }
        let path = self.draft()?.path().to_path_buf();
        fs_err::rename(self.staged_path(blob), &path)?;
        locked(&self.staged).remove(&blob.file_name());
        files::set_mode(&path, 0o644)?;
        Ok(files::writable().open(path)?)
    }

    pub fn add_draft(&self, draft: fs_err::File, executable: bool) -> Result<Blob> {
        let inspector = Inspector::after_file(draft.path())?;
        self.keep(draft, inspector, executable)
    }

    pub(crate) fn keep(
        &self,
        draft: fs_err::File,
        inspector: Inspector,
        executable: bool,
    ) -> Result<Blob> {
        let (blob, offsets) = inspector.finish_with_offsets(executable);
        if self.claim(&blob, offsets)? {
            files::seal(&draft, blob.mode())?;
            fs_err::rename(draft.path(), self.staged_path(&blob))?;
        } else {
            fs_err::remove_file(draft.path())?;
        }
        Ok(blob)
    }

    /// Does now, beside other work, what takes longest in laying a large blob out.
    pub fn rewrite_early(&self, blob: &Blob) -> Result<()> {
        let place = self.scratch.path().join(blob.file_name());
        if is_slow_to_rewrite(blob) {
            self.with_layout(self.store.path(), Sharing::Linked, |layout| {
                layout.write_file(blob, &place)
            })?;
        }
        Ok(())
    }

    pub(crate) fn with_layout<T>(
        &self,
        store_path: &str,
        sharing: Sharing,
        act: impl FnOnce(Layout) -> T,
    ) -> T {
        let early = (sharing == Sharing::Linked).then(|| self.scratch.path());
        act(Layout { store_path, sharing, early, store: self.store, find: &|blob| self.find(blob) })
    }

    /// Gives the blobs of `tree`, and the retained ones, their names in the store.
    pub(crate) fn move_blobs_in(&self, tree: &Tree) -> Result<()> {
        let mut staged = std::mem::take(&mut *locked(&self.staged));
        let retained = std::mem::take(&mut *locked(&self.retained));
        let blobs = tree.files().map(|(_, blob)| blob).chain(retained.iter().map(|(_, blob)| blob));
        let mut new: Vec<_> = blobs.filter(|blob| staged.remove(&blob.file_name())).collect();
        new.sort_by_key(|blob| blob.digest);
        files::create_folder(&self.store.folder(Folder::Blobs))?;
        for shard in new.chunk_by(|a, b| a.digest.0[0] >> 4 == b.digest.0[0] >> 4) {
            let from = self.staged_path(shard[0]).with_file_name("");
            let to = self.store.blob_path(shard[0]).with_file_name("");
            // Renaming the whole folder works where the store's is missing or empty.
            if std::fs::rename(from, &to).is_err() {
                files::create_folder(&to)?;
                shard.iter().try_for_each(|blob| {
                    fs_err::rename(self.staged_path(blob), self.store.blob_path(blob))
                })?;
            }
        }
        self.move_patched_in()
    }
}
