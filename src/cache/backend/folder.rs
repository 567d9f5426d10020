//! A cache in a folder. What it makes takes the folder's own permissions, whatever the umask.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use mlstore_store::files;
use tempfile::NamedTempFile;

use super::contract::{Answer, Backend, Content, Object, ObjectKind, Query};
use crate::error::{Error, Result};
use crate::net::http::Failure;
use crate::net::shared_folder;

const DRAFT_PREFIX: &str = ".tmp";

pub struct Folder {
    pub top: PathBuf,
    /// It does not outlast the command, so nothing in it is flushed.
    pub is_scratch: bool,
}

impl Folder {
    pub fn new(top: PathBuf) -> Self {
        Self { top, is_scratch: false }
    }

    pub fn path(&self, kind: ObjectKind, name: &str) -> PathBuf {
        self.top.join(kind.path(name))
    }

    /// The draft is locked while it is open, which tells it from one whose writer has died.
    pub fn draft(&self, kind: ObjectKind) -> Result<NamedTempFile> {
        if !self.top.exists() {
            files::create_folder(&self.top)?;
            files::set_mode(&self.top, 0o755)?;
        }
        let folder = self.path(kind, "");
        shared_folder::create_subfolder(&self.top.join("v1"))?;
        shared_folder::create_subfolder(&folder)?;
        loop {
            let draft = NamedTempFile::with_prefix_in(DRAFT_PREFIX, &folder)?;
            // Where the file system has no locks, `clear_if_abandoned` goes by age.
            let _ = draft.as_file().lock();
            // It may have been cleared in the moment before it was locked.
            if draft.path().exists() {
                shared_folder::inherit(draft.path(), &self.top, 0o644)?;
                return Ok(draft);
            }
        }
    }

    pub fn publish(&self, kind: ObjectKind, name: &str, draft: NamedTempFile) -> Result<bool> {
        if !self.is_scratch {
            files::flush(draft.as_file())?;
        }
        let path = self.path(kind, name);
        let outcome = match kind {
            ObjectKind::Records => draft.persist_noclobber(path),
            _ => draft.persist(path),
        };
        match outcome {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            outcome => Ok(outcome.map(|_| true).map_err(|failure| failure.error)?),
        }
    }
}

impl Backend for Folder {
    fn read(&self, query: &Query) -> Result<Answer<Content>, Failure> {
        let path = self.path(query.kind, query.name);
        let Some(mut file) = files::optional(fs_err::File::open(path))? else {
            if !self.top.exists() {
                return Err(Error::new("there is no such folder").into());
            }
            return Ok(Answer::Missing);
        };
        let range = query.range.clone().unwrap_or(0..u64::MAX);
        file.seek(SeekFrom::Start(range.start))?;
        let bytes = Box::new(file.take(range.end - range.start));
        Ok(Answer::Found(Content { bytes, ignores_range: false }))
    }

    fn write(&self, kind: ObjectKind, name: &str, bytes: Bytes) -> Result<bool> {
        let mut draft = self.draft(kind)?;
        draft.write_all(&bytes)?;
        self.publish(kind, name, draft)
    }

    fn list(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        let describe = |entry: fs_err::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| kind.accepts(name))?;
            let found = std::fs::metadata(entry.path()).ok()?;
            Some(Object { name, size: found.len(), modified: found.mtime().max(0).unsigned_abs() })
        };
        let entries = files::optional(fs_err::read_dir(self.path(kind, "")))?;
        let objects = entries.into_iter().flatten().map(|entry| Ok(describe(entry?)));
        objects.filter_map(Result::transpose).collect()
    }

    fn delete(&self, kind: ObjectKind, name: &str) -> Result<()> {
        Ok(files::remove(&self.path(kind, name))?)
    }

    fn clear_drafts(&self) -> Result<()> {
        for kind in ObjectKind::ALL {
            let paths = files::list(&self.path(kind, ""))?;
            for path in paths.iter().filter(|path| files::name(path).starts_with(DRAFT_PREFIX)) {
                clear_if_abandoned(path)?;
            }
        }
        Ok(())
    }
}

fn clear_if_abandoned(draft: &Path) -> Result<()> {
    const DAY_SECONDS: i64 = 86_400;
    let Some(found) = files::optional(fs_err::symlink_metadata(draft))? else { return Ok(()) };
    if !found.is_file() {
        return Ok(());
    }
    // The lock is held until the draft is gone, so that its writer cannot take it in between.
    let file = std::fs::File::open(draft);
    let is_abandoned = match file.as_ref().map(std::fs::File::try_lock_shared) {
        Ok(Ok(())) => true,
        Ok(Err(std::fs::TryLockError::WouldBlock)) => false,
        _ => crate::settings::now().cast_signed() - found.mtime() > DAY_SECONDS,
    };
    if is_abandoned {
        files::remove(draft)?;
    }
    Ok(())
}
