//! `gc` for a whole home: the store, and what lies beside it.

use std::collections::HashSet;
use std::path::Path;

use mlstore_store::{
    Collected, Digest, Folder, GcOptions, Lock, Record, Store, files, work_folder,
};

use crate::compile::{Work, objects};
use crate::context::Context;
use crate::environment::roots;
use crate::error::Result;
use crate::lock;
use crate::model::{Id, LockFile, python_package_name};
use crate::plan::{self, Plan};
use crate::text::Text;

pub fn collect(context: &Context, options: GcOptions) -> Result<Collected> {
    let Context { store, settings, reporter, .. } = context;
    if !options.dry_run {
        objects::trim(store, settings.compile_cache_bytes)?;
    }
    // Before the projects are read, so that none gains a package in between.
    let started = store.start_gc()?;
    let mut plans = Vec::new();
    let mut odd_locks = Vec::new();
    for project in lock::registered(store)? {
        match roots::plan_of(&project.lock) {
            Ok(Some(plan)) => plans.push(plan),
            Ok(None) if options.dry_run => {}
            Ok(None) => files::remove(&project.note)?,
            Err(error) => {
                let hints = error.hints().join("; ");
                reporter.warn(&format!("{error}\nall that it may need is kept\nhint: {hints}"));
                odd_locks.push(OddLock::read(&project.lock));
            }
        }
    }
    let (records, _) = store.readable_records()?;
    let mut roots = Vec::from_iter(plans.iter().flat_map(|it| roots::needed_keys(it, &records)));
    roots.extend(odd_locks.iter().flat_map(|lock| lock.keys(&records)));
    let mut collected = store.gc_with(&started, &roots, options)?;

    let mut sweep = Sweep { store, options, bytes: 0 };
    sweep.work()?;
    sweep.derived_files()?;
    // Both are shared by whoever may be about to use a download, or the parts of a pull.
    let no_command = Lock::try_exclusive(&store.lock_path("downloads"))?;
    if no_command.is_some() && !store.is_in_use()? {
        sweep.old_entries(Folder::Pulls)?;
        sweep.old_entries(Folder::Git)?;
        sweep.notes_of_keys(roots, &collected.kept)?;
        // Downloads elsewhere may be shared with homes whose needs are not known here.
        if fs_err::canonicalize(&settings.downloads)
            .is_ok_and(|used| used == store.folder(Folder::Downloads))
        {
            sweep.downloads(&plans, &odd_locks)?;
        }
    }
    collected.bytes += sweep.bytes;
    Ok(collected)
}

/// The text of a lock that gives no plan. With no text, it may need anything.
struct OddLock(Option<String>);

impl OddLock {
    fn read(path: &Path) -> Self {
        let text = path.is_file().then(|| Text::read(path).ok()).flatten();
        Self(text.map(|text| text.content).filter(|text| text.starts_with(LockFile::HEADER)))
    }

    fn may_name(&self, word: &str) -> bool {
        self.0.as_ref().is_none_or(|text| text.contains(word))
    }

    fn keys(&self, records: &[Record]) -> HashSet<Digest> {
        let may_be_needed = |record: &&Record| {
            let id = record.spec.parse::<Id>().ok();
            id.is_some_and(|id| self.may_name(id.name.trim_start_matches(&python_package_name(""))))
        };
        roots::with_derived(
            records.iter().filter(may_be_needed).map(|it| it.key).collect(),
            records,
        )
    }
}

struct Sweep<'a> {
    store: &'a Store,
    options: GcOptions,
    /// What was deleted, or would be.
    bytes: u64,
}

impl Sweep<'_> {
    fn count(&mut self, path: &Path) {
        let items = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
        let found = items.filter_map(|item| item.metadata().ok());
        self.bytes += found.filter(|item| item.is_file()).map(|item| item.len()).sum::<u64>();
    }

    fn discard(&mut self, path: &Path) -> Result<()> {
        self.count(path);
        if !self.options.dry_run {
            files::remove(path)?;
        }
        Ok(())
    }

    fn old_entries(&mut self, folder: Folder) -> Result<()> {
        for path in self.store.entries(folder)? {
            if !self.options.spares(&path) {
                self.discard(&path)?;
            }
        }
        Ok(())
    }

    fn work(&mut self) -> Result<()> {
        for path in self.store.entries(Folder::Work)? {
            if !self.options.spares(&path)
                && let Some(unused) = Work::open(self.store, &path)?
                && !unused.is_of_newer_format()
            {
                let folder = work_folder::of(&path);
                if !folder.starts_with(&path) {
                    self.count(&folder);
                }
                self.count(&path);
                if !self.options.dry_run {
                    unused.discard()?;
                }
            }
        }
        Ok(())
    }

    /// Scripts stay: a shell that was given one by `env` holds nothing, and they are tiny.
    fn derived_files(&mut self) -> Result<()> {
        for path in self.store.entries(Folder::Bytecode)? {
            if !self.store.file(Folder::Prefixes, files::name(&path)).exists() {
                self.discard(&path)?;
            }
        }
        self.old_entries(Folder::Stamps)?;
        self.old_entries(Folder::Provided)?;
        self.old_entries(Folder::UvCaches)?;
        self.old_entries(Folder::Unpacked)
    }

    /// The recipe, the inputs and the lock of each key that no repair could need.
    fn notes_of_keys(&mut self, mut pending: Vec<Digest>, kept: &[Record]) -> Result<()> {
        pending.extend(kept.iter().map(|record| record.key));
        let mut needed = HashSet::new();
        while let Some(key) = pending.pop() {
            if needed.insert(key) {
                pending.extend(plan::saved_dependencies(self.store, &key));
            }
        }
        let locks = files::list(&self.store.folder(Folder::Locks))?;
        let notes = [self.store.entries(Folder::Recipes)?, self.store.entries(Folder::Inputs)?];
        for path in notes.into_iter().flatten().chain(locks) {
            let is_unneeded = files::name(&path).parse().is_ok_and(|key| !needed.contains(&key));
            if is_unneeded && !self.options.spares(&path) {
                self.discard(&path)?;
            }
        }
        Ok(())
    }

    fn downloads(&mut self, plans: &[Plan], odd_locks: &[OddLock]) -> Result<()> {
        let nodes = plans.iter().flat_map(Plan::nodes);
        let pinned: HashSet<_> = nodes
            .flat_map(|node| node.pinned_files())
            .map(|file| file.sha256.to_string())
            .collect();
        for path in self.store.entries(Folder::Downloads)? {
            let hash = &files::name(&path)[..64];
            if !self.options.spares(&path)
                && !pinned.contains(hash)
                && !odd_locks.iter().any(|lock| lock.may_name(hash))
                && let Some(_unused) =
                    Lock::try_exclusive(&path.with_file_name(".locks").join(hash))?
            {
                self.discard(&path)?;
            }
        }
        Ok(())
    }
}
