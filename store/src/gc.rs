//! Deleting what no root needs.

use std::collections::{BTreeMap, HashSet};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rayon::prelude::*;

use crate::{Digest, Folder, Lock, Record, Result, Store, files, processes, stored};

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
    /// Packages whose records or trees cannot be read. Their prefixes stay.
    pub damaged: Vec<Digest>,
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
        let (records, damaged) = self.readable_records()?;
        let mut records: BTreeMap<_, _> = records.into_iter().map(|r| (r.key, r)).collect();
        let in_use = processes::keys_in_use(self.path());
        pending.extend(records.keys().filter(|key| in_use.contains(&key.short())));
        pending.extend(roots);
        pending.extend(records.keys().filter(|key| options.spares(&self.record_path(key))));
        let live_names: HashSet<_> = pending.iter().map(Digest::short).collect();

        let blobs_deferred = no_staging.is_none();
        let mut result = Collected { blobs_deferred, damaged, ..Collected::default() };
        while let Some(key) = pending.pop() {
            if let Some(record) = records.remove(&key) {
                pending.extend(record.references.iter().map(|reference| reference.key));
                result.kept.push(record);
            }
        }
        result.removed = records.into_values().collect();
        let kept_keys = result.kept.iter().map(|record| &record.key).chain(&result.damaged);
        let kept_names: HashSet<_> = kept_keys.map(Digest::short).collect();
        let is_named = |path: &Path, names: &HashSet<String>| {
            files::name(path).get(..32).is_some_and(|start| names.contains(start))
        };
        if !options.dry_run {
            self.remove_records(&result.removed)?;
            let mut prefixes = self.entries(Folder::Prefixes)?;
            // A prefix with no record is being made, or was left by a crash.
            prefixes.retain(|path| !(result.blobs_deferred && is_named(path, &live_names)));
            prefixes.retain(|path| !is_named(path, &kept_names));
            remove_all(&prefixes)?;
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
            self.sweep_blobs(&mut result, options)?;
        }
        Ok(result)
    }

    /// Deletes those of `unwanted` that nobody holds, with their files. Nothing may refer to them.
    /// While another `gc` or an install runs, it leaves some of the work to its next call.
    pub fn evict(&self, unwanted: &[Digest]) -> Result<()> {
        let Some(_started) = Lock::try_exclusive(&self.lock_path("gc"))? else { return Ok(()) };
        let held = self.held_keys(GcOptions { all: true, dry_run: true })?;
        for key in unwanted.iter().filter(|key| !held.contains(key)) {
            self.remove(key)?;
        }
        if let Some(_no_staging) = Lock::try_exclusive(&self.lock_path("blobs"))? {
            let (kept, damaged) = self.readable_records()?;
            if damaged.is_empty() {
                let mut result = Collected { kept, ..Collected::default() };
                self.sweep_blobs(&mut result, GcOptions::default())?;
            }
        }
        Ok(())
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

    /// The records, and the keys of those that are damaged.
    pub fn readable_records(&self) -> Result<(Vec<Record>, Vec<Digest>)> {
        let (mut records, mut damaged) = (Vec::new(), Vec::new());
        for key in self.keys()? {
            match self.record(&key) {
                Err(crate::Error::Damaged { .. }) => damaged.push(key),
                outcome => records.extend(outcome?),
            }
        }
        Ok((records, damaged))
    }

    fn sweep_blobs(&self, result: &mut Collected, options: GcOptions) -> Result<()> {
        let mut needed = HashSet::new();
        for record in &result.kept {
            for digest in [&record.tree].into_iter().chain(&record.made.linked) {
                match self.tree(digest) {
                    Err(crate::Error::Damaged { .. }) => result.damaged.push(record.key),
                    tree => needed.extend(tree?.files().map(|(_, blob)| blob.file_name())),
                }
                needed.insert(digest.to_string());
            }
        }
        let mut unneeded =
            [self.blob_files()?, self.entries(Folder::Patched)?, self.entries(Folder::Trees)?]
                .concat();
        unneeded.retain(|path| !needed.contains(files::name(path)));
        let size = |path: &PathBuf| -> Result<u64> {
            let found = fs_err::symlink_metadata(path)?;
            Ok(if found.is_dir() { stored::patched_bytes(path) } else { found.len() })
        };
        result.bytes += unneeded.par_iter().map(size).sum::<Result<u64>>()?;
        if options.dry_run { Ok(()) } else { remove_all(&unneeded) }
    }
}

/// Deleting mostly waits for the disk, so it gains from more threads than there are cores.
fn remove_all(paths: &[PathBuf]) -> Result<()> {
    const THREADS: usize = 16;
    let next = AtomicUsize::new(0);
    let work = || {
        let mut taken = std::iter::from_fn(|| paths.get(next.fetch_add(1, Relaxed)));
        taken.try_for_each(|path| files::remove(path))
    };
    std::thread::scope(|scope| {
        // With fewer threads the work only takes longer.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others = Vec::from_iter((1..THREADS.min(paths.len())).filter_map(start));
        work()?;
        others.into_iter().try_for_each(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use tempfile::TempDir;

    use super::*;
    use crate::{Entry, Error, Exports, Origin, PrefixName, Provenance, Tree};

    const USUAL: GcOptions = GcOptions { all: false, dry_run: false };
    const ALL: GcOptions = GcOptions { all: true, dry_run: false };

    fn empty_store() -> (TempDir, Store) {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path(), |_| Ok(())).unwrap();
        (home, store)
    }

    fn set_age(path: &Path, days: u64) {
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 60 * 60);
        std::fs::File::open(path).unwrap().set_modified(time).unwrap();
    }

    /// Adds a package, installed `days` ago, with one file that holds its name.
    fn install(store: &Store, name: &str, days: u64, references: &[&Record]) -> Record {
        let staging = store.stage().unwrap();
        let blob = staging.add_bytes(name.as_bytes(), false).unwrap();
        let mut tree = Tree::default();
        tree.insert("file".parse().unwrap(), Entry::File(blob)).unwrap();
        let key = Digest::of(name);
        let record = Record {
            version: Record::VERSION,
            key,
            spec: name.into(),
            prefix: PrefixName::new(&key, name, "1").unwrap(),
            tree: tree.digest(),
            size: tree.size(),
            description: String::new(),
            references: references.iter().map(|record| record.reference()).collect(),
            exports: Exports::default(),
            made: Provenance::new(Origin::Unpack, 0),
        };
        staging.lay_out(tree, &record).unwrap().admit(&record).unwrap();
        set_age(&store.record_path(&key), days);
        record
    }

    /// Runs `gc`, and gives the sorted names of the packages that are then in the store.
    fn survivors(store: &Store, roots: &[Digest], options: GcOptions) -> Vec<String> {
        store.gc(roots, options).unwrap();
        let records = store.records().unwrap();
        assert_eq!(store.entries(Folder::Prefixes).unwrap().len(), records.len());
        assert_eq!(store.blob_files().unwrap().len(), records.len());
        let mut names: Vec<_> = records.into_iter().map(|record| record.spec).collect();
        names.sort();
        names
    }

    #[test]
    fn a_root_keeps_its_closure_but_not_its_users() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        let png = install(&store, "png", 90, &[&zlib]);
        let opencv = install(&store, "opencv", 90, &[&png]);
        install(&store, "app", 90, &[&opencv]);
        for options in [USUAL, ALL] {
            assert_eq!(survivors(&store, &[opencv.key], options), ["opencv", "png", "zlib"]);
        }
    }

    #[test]
    fn a_package_from_the_last_30_days_stays_with_its_closure_unless_all_must_go() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        install(&store, "recent", 29, &[&zlib]);
        install(&store, "stale", 31, &[]);
        assert_eq!(survivors(&store, &[], USUAL), ["recent", "zlib"]);
        assert!(survivors(&store, &[], ALL).is_empty());
    }

    #[test]
    fn a_hold_that_has_ended_counts_as_a_use_for_30_days() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        drop(store.hold(&[zlib.key]).unwrap());
        assert_eq!(survivors(&store, &[], USUAL), ["zlib"]);
        set_age(&store.entries(Folder::Roots).unwrap()[0], 31);
        assert!(survivors(&store, &[], USUAL).is_empty());
    }

    #[test]
    fn a_live_hold_keeps_its_package_even_from_all() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        let hold = store.hold(&[zlib.key]).unwrap();
        assert_eq!(survivors(&store, &[], ALL), ["zlib"]);
        drop(hold);
        assert!(survivors(&store, &[], ALL).is_empty());
    }

    #[test]
    fn a_dry_run_foretells_the_real_one_and_deletes_nothing() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        let dry_run = GcOptions { dry_run: true, ..USUAL };
        assert_eq!(survivors(&store, &[], dry_run), ["zlib"]);
        let foretold = store.gc(&[], dry_run).unwrap();
        assert_eq!(foretold.removed, [zlib]);
        assert_eq!(foretold.bytes, store.gc(&[], USUAL).unwrap().bytes);
    }

    #[test]
    fn blobs_stay_while_an_install_is_staging_files() {
        let (_home, store) = empty_store();
        install(&store, "zlib", 90, &[]);
        let staging = store.stage().unwrap();
        assert!(store.gc(&[], ALL).unwrap().blobs_deferred);
        assert_eq!(store.blob_files().unwrap().len(), 1);
        drop(staging);
        assert!(survivors(&store, &[], ALL).is_empty());
    }

    #[test]
    fn a_record_in_a_newer_format_stops_gc_before_any_package_goes() {
        let (_home, store) = empty_store();
        let zlib = install(&store, "zlib", 90, &[]);
        let newer = Record { version: Record::VERSION + 2, ..install(&store, "png", 90, &[]) };
        store.write_record(&newer).unwrap();
        assert!(matches!(store.gc(&[], ALL), Err(Error::NewerFormat { .. })));
        assert!(store.has(&zlib.key, &zlib.prefix));
        assert!(store.has(&newer.key, &newer.prefix));
    }
}
