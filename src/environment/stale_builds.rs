//! CMake build folders that still use packages which the project has left behind.
//!
//! CMake looks for a library once and keeps its path. So after the lock has moved it links the old
//! version in silence, and the program stops loading when `gc` deletes that.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, PrefixName, files};

use super::assemble::Environment;
use super::roots;
use crate::context::Context;
use crate::error::Result;
use crate::plan::Plan;
use crate::project::Project;
use crate::words;

const CACHE_NAME: &str = "CMakeCache.txt";
/// Starts the line of a cache that names the source folder.
const SOURCE_ENTRY: &str = "CMAKE_HOME_DIRECTORY:INTERNAL=";
/// Deep enough for `build/` and `build/debug/`.
const MAX_DEPTH: usize = 2;

#[derive(Default)]
pub struct CmakeCaches {
    /// All that the project has, stale or not.
    pub paths: Vec<PathBuf>,
    pub is_any_stale: bool,
}

/// Warns of each stale build folder of the project. `environment` is that of `plan`.
pub fn check(context: &Context, plan: &Plan, environment: &Environment) -> CmakeCaches {
    let mut caches = CmakeCaches { paths: Vec::new(), is_any_stale: false };
    let Ok(project) = context.project() else { return caches };
    caches.paths = find(&project.folder);
    for path in &caches.paths {
        let Ok(bytes) = std::fs::read(path) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let mut stale = prefixes_in(&text, context.store.path());
        stale.retain(|prefix| environment.records.iter().all(|record| record.prefix != *prefix));
        if !stale.is_empty() {
            // Advice must not keep anyone out of their environment.
            let others = keys_used_elsewhere(context, project, plan).unwrap_or_default();
            stale.retain(|prefix| !others.iter().any(|key| prefix.belongs_to(key)));
        }
        if !stale.is_empty() {
            context.reporter.warn(&warning(path, &text, &stale));
            caches.is_any_stale = true;
        }
    }
    caches
}

fn find(project: &Path) -> Vec<PathBuf> {
    let may_be_ours = |item: &walkdir::DirEntry| {
        let is_other_project = || Project::files_in(item.path())[0].exists();
        item.depth() == 0
            || !item.file_type().is_file()
                && files::name(item.path()) != ".git"
                && !is_other_project()
    };
    let folders = walkdir::WalkDir::new(project).max_depth(MAX_DEPTH).into_iter();
    let paths = folders.filter_entry(may_be_ours).flatten().map(|it| it.path().join(CACHE_NAME));
    let mut paths: Vec<_> = paths.filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}

fn prefixes_in(text: &str, store: &str) -> BTreeSet<PrefixName> {
    let is_end = |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c);
    let start = format!("{store}/");
    text.split(&start).skip(1).filter_map(|rest| rest.split(is_end).next()?.parse().ok()).collect()
}

/// What the project's other environments and platforms may use. They have build folders too.
fn keys_used_elsewhere(
    context: &Context,
    project: &Project,
    plan: &Plan,
) -> Result<HashSet<Digest>> {
    let whole = roots::plan_of(&project.lock_path())?.unwrap_or_default();
    let records = context.store.records()?;
    let mut keys = roots::needed_keys(&whole, &records);
    if project.environments().count() == 1 {
        // An old version may stay in the lock only because another package is built with it.
        let own = roots::needed_keys(plan, &records);
        keys.retain(|key| !own.contains(key));
    }
    Ok(keys)
}

fn warning(cache: &Path, text: &str, stale: &BTreeSet<PrefixName>) -> String {
    let build = cache.parent().unwrap_or(cache).display().to_string();
    let source = text.lines().find_map(|line| line.strip_prefix(SOURCE_ENTRY)).unwrap_or(".");
    let labels = stale.iter().filter_map(|prefix| Some(prefix.as_str().split_once('-')?.1));
    let command = shlex::try_join(["cmake", "--fresh", "-S", source, "-B", &build]);
    format!(
        "`{build}` was configured with builds of {} that the project no longer has\n\
         hint: in the environment, run `{}` with your usual options, or delete that folder",
        words::quoted(labels),
        command.unwrap_or("cmake --fresh".into())
    )
}
