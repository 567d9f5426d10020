//! The projects that a home has served, and what each of them needs.

use std::collections::HashSet;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, Record, Store, files};

use super::join;
use crate::error::{Context, Result};
use crate::manifest::{Catalogue, LockFile};
use crate::plan::{self, Plan};

pub struct KnownProject {
    pub lock: PathBuf,
    note: PathBuf,
}

impl KnownProject {
    /// Makes `lock` a root for as long as it exists.
    pub fn remember(store: &Store, lock: &Path) {
        let bytes = lock.as_os_str().as_bytes();
        let note = store.file(Folder::Projects, Digest::of(bytes).short());
        // A `gc` that has not seen the lock may be about to delete the note.
        let _no_gc = store.pause_gc();
        if std::fs::read(&note).ok().as_deref() != Some(bytes) {
            // In a read-only home nothing is collected either.
            let _ = files::write_atomically(&note, bytes);
        }
    }

    pub fn all(store: &Store) -> Result<Vec<Self>> {
        let read = |note| {
            Ok(Self { lock: std::ffi::OsString::from_vec(fs_err::read(&note)?).into(), note })
        };
        store.entries(Folder::Projects)?.into_iter().map(read).collect()
    }

    /// `None` once the lock is gone.
    pub fn plan(&self, store: &Store) -> Result<Option<Plan>> {
        let catalogue = Catalogue::new(Vec::new(), store.home());
        let plan = LockFile::read(&self.lock)
            .and_then(|lock| lock.map(|lock| plan::of_lock(&lock, &catalogue)).transpose());
        plan.context(|| format!("cannot tell what `{}` needs", self.lock.display()))
    }

    pub(super) fn forget(self) -> Result<()> {
        Ok(files::remove(&self.note)?)
    }
}

/// The keys of `plan`, and of its joined Pythons, which are in no plan though an editor may name them.
pub fn needed_keys(plan: &Plan, records: &[Record]) -> HashSet<Digest> {
    let planned: HashSet<_> = plan.nodes.iter().map(|node| node.key).collect();
    let is_its = |record: &&Record| {
        join::is_joined(record)
            && record.references.iter().all(|member| planned.contains(&member.key))
    };
    records.iter().filter(is_its).map(|record| record.key).chain(planned.iter().copied()).collect()
}
