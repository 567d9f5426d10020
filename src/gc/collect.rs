//! `gc` for a whole home: the store, and what lies beside it.

use std::collections::HashSet;
use std::path::Path;

use mlstore_store::{
    Collected, Digest, Folder, GcOptions, Lock, Record, Store, files, work_folder,
};

use crate::compile::Work;
use crate::environment::roots;
use crate::error::Result;
use crate::lock;
use crate::plan::{self, Plan};
use crate::settings::Settings;

pub fn collect(store: &Store, settings: &Settings, options: GcOptions) -> Result<Collected> {
    // Before the projects are read, so that none gains a package in between.
    let started = store.start_gc()?;
    let mut plans = Vec::new();
    for project in lock::registered(store)? {
        match roots::plan_of(&project.lock)? {
            Some(plan) => plans.push(plan),
            None if options.dry_run => {}
            None => files::remove(&project.note)?,
        }
    }
    let records = store.records()?;
    let roots: Vec<_> = plans.iter().flat_map(|plan| roots::needed_keys(plan, &records)).collect();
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
            sweep.downloads(&plans)?;
        }
    }
    collected.bytes += sweep.bytes;
    Ok(collected)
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

    fn downloads(&mut self, plans: &[Plan]) -> Result<()> {
        let nodes = plans.iter().flat_map(Plan::nodes);
        let pinned: HashSet<_> = nodes
            .flat_map(|node| node.pinned_files())
            .map(|file| file.sha256.to_string())
            .collect();
        for path in self.store.entries(Folder::Downloads)? {
            let hash = &files::name(&path)[..64];
            if !self.options.spares(&path)
                && !pinned.contains(hash)
                && let Some(_unused) =
                    Lock::try_exclusive(&path.with_file_name(".locks").join(hash))?
            {
                self.discard(&path)?;
            }
        }
        Ok(())
    }
}
