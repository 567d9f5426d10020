//! What each project that the home has served needs.

use std::collections::HashSet;
use std::path::Path;

use mlstore_store::{Digest, Record};

use crate::catalogue::read_lock;
use crate::error::Result;
use crate::plan::{self, Plan};
use crate::python;

/// The plan of all that the lock at `path` holds. `None` once that file is gone.
pub fn plan_of(path: &Path) -> Result<Option<Plan>> {
    let read = || read_lock(path)?.map(|lock| plan::of_whole_lock(&lock, &[])).transpose();
    read().map_err(|error| {
        let error = error.context(format!("cannot tell what `{}` needs", path.display()));
        error.hint("run `mlstore lock` in that project, or delete its lock")
    })
}

/// The keys of `plan`, and of its joined Pythons. Those are in no plan, but an editor may name
/// them.
pub fn needed_keys(plan: &Plan, records: &[Record]) -> HashSet<Digest> {
    let planned: HashSet<_> = plan.nodes().iter().map(|node| node.key).collect();
    let is_joined_from_plan = |record: &&Record| {
        python::is_joined(record)
            && record.references.iter().all(|member| planned.contains(&member.key))
    };
    let joined = records.iter().filter(is_joined_from_plan).map(|record| record.key);
    joined.chain(planned.iter().copied()).collect()
}
