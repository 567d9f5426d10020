//! Deleting what no root needs.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use crate::{Digest, Folder, Lock, Record, Result, Store, files, processes};

const RECENT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, Default)]
pub struct GcOptions {
    /// Do not spare what was used in the last 30 days.
    pub all: bool,
    pub dry_run: bool,
}

impl GcOptions {
    /// Whether the file at `path` is young enough to stay.
    pub fn spares(&self, path: &Path) -> bool {
        let changed = std::fs::symlink_metadata(path).and_then(|found| found.modified());
        !self.all && changed.is_ok_and(|time| time.elapsed().unwrap_or_default() < RECENT)
    }
}

#[derive(Debug, Default)]
pub struct Collected {
    pub removed: Vec<Record>,
    pub kept: Vec<Record>,
    /// The size of the blobs that were deleted, or would be.
    pub bytes: u64,
    /// An install was running, so unused blobs wait for the next run.
    pub blobs_deferred: bool,
}

impl Store {
    /// Keeps `roots`, held keys, what was used lately, and all that those refer to.
    pub fn gc(&self, roots: &[Digest], options: GcOptions) -> Result<Collected> {
        self.gc_with(&self.start_gc()?, roots, options)
    }

    /// No hold starts while the lock lives, so roots that are read afterwards stay true.
    pub fn start_gc(&self) -> Result<Lock> {
        Ok(Lock::exclusive(&self.lock_path("gc"), || ())?)
    }

    /// As `gc`, under the lock of `start_gc`.
    pub fn gc_with(
        &self,
        _started: &Lock,
        roots: &[Digest],
        options: GcOptions,
    ) -> Result<Collected> {
        let no_staging = Lock::try_exclusive(&self.lock_path("blobs"))?;
        let mut pending = self.held_keys(options)?;
        let mut records: BTreeMap<_, _> = self.records()?.into_iter().map(|r| (r.key, r)).collect();
        let in_use = processes::keys_in_use(self.path());
        pending.extend(records.keys().filter(|key| in_use.contains(&key.short())));
        pending.extend(roots);
        pending.extend(records.keys().filter(|key| options.spares(&self.record_path(key))));
        let live_names: HashSet<_> = pending.iter().map(Digest::short).collect();

        let mut result = Collected { blobs_deferred: no_staging.is_none(), ..Collected::default() };
        while let Some(key) = pending.pop() {
            if let Some(record) = records.remove(&key) {
                pending.extend(record.references.iter().map(|reference| reference.key));
                result.kept.push(record);
            }
        }
        result.removed = records.into_values().collect();
        let kept_names: HashSet<_> = result.kept.iter().map(|record| record.key.short()).collect();
        let is_named = |path: &Path, names: &HashSet<String>| {
            files::name(path).get(..32).is_some_and(|start| names.contains(start))
        };
        if !options.dry_run {
            self.remove_records(&result.removed)?;
            for path in self.entries(Folder::Prefixes)? {
                // A prefix with no record is being made, or was left by a crash.
                let being_made = result.blobs_deferred && is_named(&path, &live_names);
                if !being_made && !is_named(&path, &kept_names) {
                    files::remove(&path)?;
                }
            }
            for path in self.entries(Folder::Logs)? {
                if !is_named(&path, &kept_names)
                    && !is_named(&path, &live_names)
                    && !options.spares(&path)
                {
                    files::remove(&path)?;
                }
            }
            self.remove_views(|name| options.all || !is_named(name.as_ref(), &kept_names))?;
            self.sweep_scratch()?;
            files::clear_drafts(self.home());
            for folder in Folder::ALL {
                files::clear_drafts(&self.folder(folder));
            }
        }
        if !result.blobs_deferred {
            result.bytes = self.sweep_blobs(&result.kept, options)?;
        }
        Ok(result)
    }

    /// Users go before what they use, so that a crash leaves no record without its references.
    fn remove_records(&self, records: &[Record]) -> Result<()> {
        let mut left: Vec<_> = records.iter().collect();
        while !left.is_empty() {
            let used: HashSet<_> = left.iter().flat_map(|r| &r.references).map(|r| r.key).collect();
            let is_cycle = left.iter().all(|record| used.contains(&record.key));
            for record in left.extract_if(.., |record| is_cycle || !used.contains(&record.key)) {
                files::remove(&self.record_path(&record.key))?;
            }
        }
        Ok(())
    }

    fn held_keys(&self, options: GcOptions) -> Result<Vec<Digest>> {
        let mut keys = Vec::new();
        for path in self.entries(Folder::Roots)? {
            if options.spares(&path) || Lock::try_exclusive(&path)?.is_none() {
                let listing = fs_err::read_to_string(&path)?;
                keys.extend(listing.lines().filter_map(|line| line.parse::<Digest>().ok()));
            } else if !options.dry_run {
                files::remove(&path)?;
            }
        }
        Ok(keys)
    }

    fn sweep_blobs(&self, kept: &[Record], options: GcOptions) -> Result<u64> {
        let mut needed = HashSet::new();
        for record in kept {
            needed.extend(self.tree(&record.tree)?.files().map(|(_, blob)| blob.file_name()));
            needed.insert(record.tree.to_string());
        }
        let stored = [self.blob_files()?, self.entries(Folder::Trees)?].concat();
        let mut bytes = 0;
        for path in stored.iter().filter(|path| !needed.contains(files::name(path))) {
            bytes += fs_err::symlink_metadata(path)?.len();
            if !options.dry_run {
                files::remove(path)?;
            }
        }
        Ok(bytes)
    }
}
