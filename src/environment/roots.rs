//! What each project that the home has served needs.

use std::collections::HashSet;
use std::path::Path;

use mlstore_store::{Digest, Record};

use crate::catalogue::read_lock;
use crate::derived;
use crate::error::Result;
use crate::plan::{self, Plan};
use crate::project::inputs;

/// The plan of all that the lock at `path` holds. `None` once that file is gone.
pub fn plan_of(path: &Path) -> Result<Option<Plan>> {
    let read = || {
        let Some(lock) = read_lock(path)? else { return Ok(None) };
        // Files that are gone give no package that could be kept.
        let files = inputs::hash_sources(&lock, path.parent()).unwrap_or_default();
        plan::of_whole_lock(&lock, &files, &[]).map(Some)
    };
    read().map_err(|error| {
        let error = error.context(format!("cannot tell what `{}` needs", path.display()));
        error.hint("run `mlstore lock` in that project, or delete its lock")
    })
}

/// The keys of `plan`, and of what is derived from it.
pub fn needed_keys(plan: &Plan, records: &[Record]) -> HashSet<Digest> {
    let mut keys = with_derived(plan.nodes().iter().map(|node| node.key).collect(), records);
    keys.extend(native_builds(plan, records));
    keys
}

/// What is derived from `keys` is in no plan, but an editor may name it.
pub fn with_derived(keys: HashSet<Digest>, records: &[Record]) -> HashSet<Digest> {
    let follows = |record: &&Record| {
        derived::is_derived(record)
            && record.references.iter().all(|member| keys.contains(&member.key))
    };
    records.iter().filter(follows).map(|record| record.key).chain(keys.iter().copied()).collect()
}

/// What was compiled on its own platform, in place of a cross build that no cache had. No lock has
/// its key, so it is the newest package with that spec.
fn native_builds(plan: &Plan, records: &[Record]) -> Vec<Digest> {
    let mut affected = HashSet::new();
    let mut keys = Vec::new();
    for id in plan.ids() {
        let node = &plan[id];
        let needs_one = node.edges.iter().any(|(_, other)| affected.contains(other));
        if node.recipe.build_platform.is_none() && !needs_one {
            continue;
        }
        affected.insert(id);
        let spec = node.id().to_string();
        if records.iter().all(|record| record.key != node.key) {
            let same = records.iter().filter(|record| record.spec == spec);
            keys.extend(same.max_by_key(|record| record.made.time).map(|record| record.key));
        }
    }
    keys
}
