//! New blobs wait here, outside the store, until their package is admitted.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::layout::{Layout, Sharing, is_slow_to_rewrite};
use crate::relocate::Inspector;
use crate::{Blob, Digest, Entry, Error, Folder, Lock, Result, Scratch, Store, Tree, files, flush};

/// A file up to this size is hashed before it is written, so a known one costs no write.
const BUFFERED_BYTES: u64 = 1 << 20;

pub struct Staging<'a> {
    store: &'a Store,
    scratch: Scratch,
    staged: Mutex<HashSet<String>>,
    retained: Mutex<Vec<Blob>>,
    /// This has a bit for each subfolder of blobs that exists. The blobs are spread over subfolders
    /// because threads that write to one folder wait for each other.
    shards: AtomicU64,
    drafts: AtomicU64,
    pub(crate) disk: flush::Disk,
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
            retained: Mutex::default(),
            shards: 0.into(),
            drafts: 0.into(),
            disk: flush::Disk::holding(self.home())?,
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
        locked(&self.retained).extend(tree.files().map(|(_, blob)| *blob));
    }

    fn staged_path(&self, blob: &Blob) -> PathBuf {
        self.scratch.path().join(blob.sharded_path())
    }

    /// Whether the caller is the one to write this blob. If it fails, the staging is spoilt.
    fn claim(&self, blob: &Blob) -> Result<bool> {
        if self.store.has_blob(blob) || !locked(&self.staged).insert(blob.file_name()) {
            return Ok(false);
        }
        let shard = 1 << (blob.digest.0[0] >> 4);
        if self.shards.load(Ordering::Acquire) & shard == 0 {
            files::create_folder(&self.staged_path(blob).with_file_name(""))?;
            self.shards.fetch_or(shard, Ordering::Release);
        }

        Ok(true)
    }

    /// Where a blob that was added, or is in the store, can be read once no `add` is running.
    pub fn locate(&self, blob: &Blob) -> PathBuf {
        match locked(&self.staged).contains(&blob.file_name()) {
            true => self.staged_path(blob),
            false => self.store.blob_path(blob),
        }
    }

    /// A blob that comes from the store is hashed first: what is made from it gets a hash of its
    /// own, and damage could then no longer be told.
    pub fn open(&self, blob: &Blob) -> Result<fs_err::File> {
        self.check_stored(blob)?;
        Ok(fs_err::File::open(self.locate(blob))?)
    }

    fn check_stored(&self, blob: &Blob) -> Result<()> {
        let is_new = locked(&self.staged).contains(&blob.file_name());
        if is_new || Digest::of_file(&self.store.blob_path(blob))? == blob.digest {
            return Ok(());
        }
        Err(Error::MissingBlob(blob.digest))
    }

    pub fn read(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(blob.size as usize);
        self.open(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn add_bytes(&self, bytes: &[u8], executable: bool) -> Result<Blob> {
        let mut inspector = Inspector::default();
        inspector.update(bytes);
        let blob = inspector.finish(executable);
        if self.claim(&blob)? {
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
        self.keep(draft, inspector.finish(executable))
    }

    /// An empty file to fill in any order, and then to hand to `add_draft`.
    pub fn draft(&self) -> Result<fs_err::File> {
        let name = format!("draft-{}", self.drafts.fetch_add(1, Ordering::Relaxed));
        Ok(files::writable().open(self.scratch.path().join(name))?)
    }

    pub(crate) fn wrote(&self, bytes: u64) {
        flush::wrote(self.store.home(), bytes);
    }

    /// A draft that starts as a copy of `blob`.
    pub fn draft_from(&self, blob: &Blob) -> Result<fs_err::File> {
        let mut draft = self.draft()?;
        io::copy(self.open(blob)?.file_mut(), draft.file_mut())?;
        Ok(draft)
    }

    /// As `draft_from`, for a blob that nothing needs any longer. A new one is not copied.
    pub fn draft_in_place_of(&self, blob: &Blob) -> Result<fs_err::File> {
        if locked(&self.retained).contains(blob)
            || !locked(&self.staged).contains(&blob.file_name())
        {
            return self.draft_from(blob);
        }
        let path = self.draft()?.path().to_path_buf();
        fs_err::rename(self.staged_path(blob), &path)?;
        locked(&self.staged).remove(&blob.file_name());
        files::set_mode(&path, 0o644)?;
        Ok(files::writable().open(path)?)
    }

    pub fn add_draft(&self, draft: fs_err::File, executable: bool) -> Result<Blob> {
        let blob = Inspector::of_file(draft.path(), executable)?;
        self.keep(draft, blob)
    }

    pub(crate) fn keep(&self, draft: fs_err::File, blob: Blob) -> Result<Blob> {
        if self.claim(&blob)? {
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
        act(Layout {
            store_path,
            sharing,
            early,
            store: self.store,
            locate: &|blob| self.locate(blob),
        })
    }

    /// Writes a working copy of `tree` at `root`, for a store at `store_path`.
    pub fn check_out(&self, tree: &Tree, root: &Path, store_path: &str) -> Result<()> {
        let blobs: Vec<_> = tree.files().collect();
        blobs.par_iter().try_for_each(|(_, blob)| self.check_stored(blob))?;
        self.with_layout(store_path, Sharing::Writable, |layout| layout.write_tree(tree, root))
    }

    /// Turns a working copy of `old` into one of `new`. Only what changed gets a new time.
    pub fn update_checkout(
        &self,
        old: &Tree,
        new: &Tree,
        root: &Path,
        store_path: &str,
    ) -> Result<()> {
        // A build has run here, and may have left a link, or nothing, in place of the folder.
        if !root.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            files::remove(root)?;
            return self.check_out(new, root, store_path);
        }
        let real_root = fs_err::canonicalize(root)?;
        for path in old.differences(new) {
            let place = real_root.join(path);
            // The same goes for each folder in it.
            let parent = place.parent().unwrap_or(&real_root);
            if files::optional(fs_err::canonicalize(parent))?.is_some_and(|real| real != parent) {
                return Err(Error::NotUnderFolder {
                    path: path.to_string(),
                    parent: parent.display().to_string(),
                });
            }
            files::remove(&place)?;
            if let Some(entry) = new.get(path.as_str()) {
                if let Entry::File(blob) = entry {
                    self.check_stored(blob)?;
                }
                self.with_layout(store_path, Sharing::Writable, |layout| {
                    layout.write_entry(root, path, entry)
                })?;
                if matches!(entry, Entry::File(_)) {
                    fs_err::File::open(place)?.file().set_modified(std::time::SystemTime::now())?;
                }
            }
        }
        Ok(())
    }

    /// Gives the blobs of `tree`, and the retained ones, their names in the store.
    pub(crate) fn move_blobs_in(&self, tree: &Tree) -> Result<()> {
        let mut staged = std::mem::take(&mut *locked(&self.staged));
        let retained = std::mem::take(&mut *locked(&self.retained));
        let blobs = tree.files().map(|(_, blob)| blob).chain(&retained);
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
        Ok(())
    }
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
