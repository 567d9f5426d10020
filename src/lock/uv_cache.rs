//! What uv has read of the indexes, kept from one lock of a project to the next.
//!
//! An sdist's code could write anything there, so uv gets it only for runs that can build nothing.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, Store, files};

use crate::error::Result;
use crate::python::UV_BUILDS;
use crate::sandbox::{Job, Mount};

/// It is taken out of the home's folder while it is in use, so that no two commands share one.
pub(super) struct UvCache {
    kept: PathBuf,
    taken: PathBuf,
    /// It has what an earlier command has read, which may be out of date.
    is_old: Cell<bool>,
}

impl UvCache {
    /// `tools` are the keys of what uv runs with. Their code can reach the cache, and a project's
    /// settings say how long its pages last, so neither shares one with any other.
    pub fn take(store: &Store, project: &Path, tools: &[Digest], scratch: &Path) -> Self {
        let name = Digest::of(format!("{project:?} {tools:?}")).short();
        let (kept, taken) = (store.file(Folder::UvCaches, name), scratch.join("uv-cache"));
        let is_old = std::fs::rename(&kept, &taken).is_ok().into();
        Self { kept, taken, is_old }
    }

    /// Gives it to a job, whose uv then fails at the start of any build, on the file `$blocker`.
    pub fn lend(&self, job: &mut Job) -> Result<()> {
        let blocker = self.taken.join(UV_BUILDS);
        // Making it anew also gives the folder the time of this use, by which `gc` goes.
        files::remove(&blocker)?;
        files::write_unflushed(&blocker, b"")?;
        job.mounts.push(Mount {
            source: self.taken.clone(),
            target: self.taken.clone(),
            writable: true,
        });
        job.env.insert("UV_CACHE_DIR".into(), self.taken.display().to_string());
        job.env.insert("blocker".into(), blocker.display().to_string());
        Ok(())
    }

    /// Drops what earlier commands have read. False if there was none of that.
    pub fn forget(&self) -> Result<bool> {
        let is_old = self.is_old.take();
        if is_old {
            files::remove(&self.taken)?;
        }
        Ok(is_old)
    }
}

impl Drop for UvCache {
    fn drop(&mut self) {
        // If this fails, or another command has put one back first, only time is lost.
        let _ = files::create_folder(&self.kept.with_file_name(""))
            .and_then(|()| std::fs::rename(&self.taken, &self.kept));
    }
}
