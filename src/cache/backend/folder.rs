//! A cache in a folder. What it makes takes the folder's own permissions, whatever the umask.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bytes::Bytes;
use mlstore_store::files;
use tempfile::NamedTempFile;

use super::{Backend, Content, Object, Shelf};
use crate::error::{Result, bail};

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn path(&self, shelf: Shelf, name: &str) -> PathBuf {
        self.0.join(shelf.path(name))
    }

    pub fn draft(&self, shelf: Shelf) -> Result<NamedTempFile> {
        if !self.0.exists() {
            files::create_folder(&self.0)?;
            files::set_mode(&self.0, 0o755)?;
        }
        let (mode, folder) = (fs_err::metadata(&self.0)?.mode() & 0o2777, self.path(shelf, ""));
        for level in [&self.0.join("v1"), &folder] {
            match fs_err::create_dir(level) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome.and_then(|()| files::set_mode(level, mode))?,
            }
        }
        let draft = NamedTempFile::new_in(folder)?;
        files::set_mode(draft.path(), mode & 0o644)?;
        Ok(draft)
    }

    pub fn publish(&self, shelf: Shelf, name: &str, draft: NamedTempFile) -> Result<bool> {
        draft.as_file().sync_all()?;
        let path = self.path(shelf, name);
        match if shelf == Shelf::Records {
            draft.persist_noclobber(path)
        } else {
            draft.persist(path)
        } {
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            outcome => Ok(outcome.map(|_| true).map_err(|failure| failure.error)?),
        }
    }
}

impl Backend for Folder {
    fn read(&self, shelf: Shelf, name: &str, range: Option<Range<u64>>) -> Result<Option<Content>> {
        let Some(mut file) = files::optional(fs_err::File::open(self.path(shelf, name)))? else {
            if !self.0.exists() {
                bail!("there is no such folder");
            }
            return Ok(None);
        };
        let range = range.unwrap_or(0..u64::MAX);
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Some(Content {
            bytes: Box::new(file.take(range.end - range.start)),
            ignores_range: false,
        }))
    }

    fn write(&self, shelf: Shelf, name: &str, bytes: Bytes) -> Result<bool> {
        let mut draft = self.draft(shelf)?;
        draft.write_all(&bytes)?;
        self.publish(shelf, name, draft)
    }

    fn list(&self, shelf: Shelf) -> Result<Vec<Object>> {
        let describe = |path: PathBuf| {
            let found = std::fs::metadata(&path).ok()?;
            Some(Object {
                name: files::name(&path).into(),
                size: found.len(),
                modified: found.mtime().try_into().ok()?,
            })
        };
        Ok(files::list(&self.path(shelf, ""))?.into_iter().filter_map(describe).collect())
    }

    fn delete(&self, shelf: Shelf, name: &str) -> Result<()> {
        Ok(files::remove(&self.path(shelf, name))?)
    }
}
