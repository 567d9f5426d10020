//! What `gc` keeps for projects, and what it clears in the home outside the store.

use std::collections::HashSet;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use mlstore_store::{Collected, Digest, GcOptions, Lock, Store, files};

use super::work::Work;
use crate::error::{Context, Result};
use crate::manifest::{Catalogue, LockFile};
use crate::plan::{self, Plan};
use crate::settings::Settings;

/// Makes the lock at `path` a root for as long as it exists.
pub fn remember_project(store: &Store, path: &Path) {
    let bytes = path.as_os_str().as_bytes();
    let note = store.home().join(format!("projects/{}", Digest::of(bytes).short()));
    if !note.exists() {
        // In a read-only home nothing is collected either.
        let _ = files::write_atomically(&note, bytes);
    }
}

fn project_plans(store: &Store, options: GcOptions) -> Result<Vec<Plan>> {
    let mut plans = Vec::new();
    for note in files::list(&store.home().join("projects"))? {
        let path = PathBuf::from(std::ffi::OsString::from_vec(fs_err::read(&note)?));
        let cannot_tell = || format!("cannot tell what `{}` needs", path.display());
        match LockFile::read(&path).context(cannot_tell)? {
            Some(lock) => plans.push(
                plan::of_lock(&lock, &Catalogue::new(Vec::new(), store.home()))
                    .context(cannot_tell)?,
            ),
            None if options.dry_run => {}
            None => files::remove(&note)?,
        }
    }
    Ok(plans)
}

pub fn collect_garbage(
    store: &Store,
    settings: &Settings,
    options: GcOptions,
) -> Result<Collected> {
    let plans = project_plans(store, options)?;
    let nodes = || plans.iter().flat_map(|plan| &plan.nodes);
    let needed: HashSet<_> = nodes().map(|node| node.key).collect();
    // A project's joined Python is in no plan, and an editor may still name it.
    let mut joined = store.records()?;
    joined.retain(|record| {
        super::join::is_joined(record)
            && record.references.iter().all(|member| needed.contains(&member.key))
    });
    let roots: Vec<_> = joined.iter().map(|record| record.key).chain(needed).collect();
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
