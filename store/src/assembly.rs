//! A blob that arrives in parts, in any order. It is hashed as far as they join up.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use crate::relocate::Inspector;
use crate::{Blob, Result, Staging, files, locked};

pub struct Assembly<'a> {
    staging: &'a Staging<'a>,
    /// The file is not kept open: a package may have more large files than a process may have open.
    draft: PathBuf,
    size: u64,
    executable: bool,
    progress: Mutex<Progress>,
}

struct Progress {
    /// Where each part that has come starts and ends.
    taken: BTreeMap<u64, u64>,
    /// The offset and length of each part that is written, and not yet hashed.
    waiting: BTreeMap<u64, usize>,
    hashed: u64,
    /// The thread that has taken this hashes the parts that the other threads wrote too.
    inspector: Option<Inspector>,
}

impl Staging<'_> {
    pub fn assemble(&self, size: u64, executable: bool) -> Result<Assembly<'_>> {
        let progress = Progress {
            taken: BTreeMap::new(),
            waiting: BTreeMap::new(),
            hashed: 0,
            inspector: Some(Inspector::default()),
        };
        Ok(Assembly {
            staging: self,
            draft: self.draft()?.path().into(),
            size,
            executable,
            progress: progress.into(),
        })
    }
}

impl Assembly<'_> {
    /// No byte is written twice, so what was hashed is what the file holds.
    fn reserve(&self, start: u64, end: u64) -> Result<()> {
        let taken = &mut locked(&self.progress).taken;
        if end > self.size
            || taken.range(..end).next_back().is_some_and(|(_, other_end)| *other_end > start)
        {
            return Err(io::Error::other("the parts of a file overlap, or pass its end").into());
        }
        taken.insert(start, end);
        Ok(())
    }

    /// Once all parts are there, one caller gets the blob.
    pub fn add(&self, part: &[u8], offset: u64) -> Result<Option<Blob>> {
        if part.is_empty() {
            return Ok(None);
        }
        self.reserve(offset, offset.saturating_add(part.len() as u64))?;
        let draft = files::writable().open(&self.draft)?;
        draft.file().write_all_at(part, offset)?;
        self.staging.wrote(part.len() as u64);
        let mut progress = locked(&self.progress);
        progress.waiting.insert(offset, part.len());
        let Some(mut inspector) = progress.inspector.take() else { return Ok(None) };
        let mut next = progress.hashed;
        let mut earlier = Vec::new();
        while let Some(length) = progress.waiting.remove(&next) {
            drop(progress);
            if next == offset {
                inspector.update(part);
            } else {
                earlier.resize(length, 0);
                draft.file().read_exact_at(&mut earlier, next)?;
                inspector.update(&earlier);
            }
            next += length as u64;
            progress = locked(&self.progress);
        }
        if next == self.size {
            return self.staging.keep(draft, inspector, self.executable).map(Some);
        }
        (progress.hashed, progress.inspector) = (next, Some(inspector));
        Ok(None)
    }
}
