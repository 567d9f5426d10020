//! What each package in the store costs, and who keeps it.

use std::collections::{HashMap, HashSet};

use mlstore_store::{Mark, Record, Store};

use crate::environment::roots;
use crate::error::Result;
use crate::lock;
use crate::report::Reporter;

pub struct Usage {
    pub record: Record,
    /// The bytes that deleting it would free.
    pub frees: u64,
    /// The folders of the projects that need it.
    pub projects: Vec<String>,
}

/// In the order of their specs.
pub fn usage(store: &Store, reporter: &dyn Reporter) -> Result<Vec<Usage>> {
    let _no_gc = store.pause_gc().ok();
    let mut records = store.records()?;
    records.sort_by(|a, b| (&a.spec, a.made.time).cmp(&(&b.spec, b.made.time)));
    let frees = own_bytes(store, &records)?;

    let mut projects = HashMap::<_, Vec<_>>::new();
    for project in lock::registered(store)? {
        let folder = project.lock.parent().unwrap_or(&project.lock).display().to_string();
        match roots::plan_of(&project.lock) {
            Ok(plan) => {
                for key in roots::needed_keys(&plan.unwrap_or_default(), &records) {
                    projects.entry(key).or_default().push(folder.clone());
                }
            }
            Err(error) => reporter.warn(&error.to_string()),
        }
    }
    let describe = |(record, frees): (Record, u64)| {
        let mut projects = projects.remove(&record.key).unwrap_or_default();
        projects.sort();
        Usage { record, frees, projects }
    };
    Ok(records.into_iter().zip(frees).map(describe).collect())
}

/// For each record, the bytes that it shares with no other.
fn own_bytes(store: &Store, records: &[Record]) -> Result<Vec<u64>> {
    let mut bytes = vec![0; records.len()];
    let mut sole_users = HashMap::new();
    for (index, record) in records.iter().enumerate() {
        let mut seen = HashSet::new();
        for (_, blob) in store.tree(record.installed())?.files() {
            // A file that names the store's path has a copy of its own in each prefix, unless that
            // copy is what the blob is kept as.
            if blob.mark != Mark::Plain && store.has_blob(blob) {
                bytes[index] += blob.size;
            }
            if seen.insert(*blob) {
                sole_users.entry(*blob).and_modify(|user| *user = None).or_insert(Some(index));
            }
        }
    }
    for (blob, user) in sole_users {
        if let Some(index) = user {
            bytes[index] += blob.size;
        }
    }
    Ok(bytes)
}
