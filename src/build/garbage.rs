//! `gc` for a whole home: the store, and what lies beside it.

use std::path::Path;

use mlstore_store::{Collected, GcOptions, Lock, Store, files};

use super::projects::{KnownProject, needed_keys};
use super::work::Work;
use crate::error::Result;
use crate::settings::Settings;

pub fn collect_garbage(
    store: &Store,
    settings: &Settings,
    options: GcOptions,
) -> Result<Collected> {
    let mut plans = Vec::new();
    for project in KnownProject::all(store)? {
        match project.plan(store)? {
            Some(plan) => plans.push(plan),
            None if options.dry_run => {}
            None => project.forget()?,
        }
    }
    let nodes = || plans.iter().flat_map(|plan| &plan.nodes);
    let records = store.records()?;
    let roots: Vec<_> = plans.iter().flat_map(|plan| needed_keys(plan, &records)).collect();
    let mut collected = store.gc(&roots, options)?;
    let mut discard = |path: &Path| -> Result<()> {
        let found = walkdir::WalkDir::new(path)
            .into_iter()
            .flatten()
            .filter_map(|item| item.metadata().ok());
        collected.bytes += found.filter(|item| item.is_file()).map(|item| item.len()).sum::<u64>();
        Ok(if options.dry_run { Ok(()) } else { files::remove(path) }?)
    };
    for path in Work::all(store)?.iter().filter(|path| !options.spares(path)) {
        if let Some(_unused) = Work::open(store, path)? {
            discard(path)?;
        }
    }
    for path in files::list(&store.home().join("bytecode"))? {
        if !Path::new(store.path()).join(files::name(&path)).exists() {
            discard(&path)?;
        }
    }
    // Downloads elsewhere may be shared with homes whose needs are not known here.
    let downloads = store.home().join("downloads");
    if fs_err::canonicalize(&settings.downloads).is_ok_and(|used| used == downloads)
        && !store.is_in_use()?
    {
        let pinned: Vec<_> = nodes()
            .flat_map(|node| node.pinned_files())
            .map(|file| file.sha256.to_string())
            .collect();
        for path in files::list(&downloads)?
            .iter()
            .filter(|path| !options.spares(path) && !path.ends_with(".locks"))
        {
            let hash = files::name(path).trim_end_matches(".part");
            if !pinned.iter().any(|kept| kept == hash)
                && Lock::try_exclusive(&downloads.join(".locks").join(hash))?.is_some()
            {
                discard(path)?;
            }
        }
    }
    Ok(collected)
}
