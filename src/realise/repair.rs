//! `verify --repair`: mend what the store still has the bytes of, and make the rest again.

use std::collections::HashSet;

use mlstore_store::{Damage, Digest, Store, Verified};

use crate::error::Result;
use crate::model::Edge;
use crate::plan::{self, Plan};
use crate::report::Reporter;

/// Realises a plan, and makes the given keys again though they have records.
pub type Remake<'a> = dyn Fn(&Plan, HashSet<Digest>) -> Result<()> + 'a;

/// Returns the state of the store afterwards.
///
/// A package that is made again may come out otherwise, which leaves its users stale. So this goes
/// on in rounds, for as long as each finds something new.
pub fn repair(
    store: &Store,
    mut report: Verified,
    remake: &Remake,
    reporter: &dyn Reporter,
) -> Result<Verified> {
    let mut seen = HashSet::new();
    loop {
        let is_new = |damage: &&Damage| seen.insert((damage.key, damage.problems.clone()));
        if report.damage.iter().filter(is_new).count() == 0 {
            store.settle()?;
            return Ok(report);
        }
        let mut lost = HashSet::new();
        for damage in &report.damage {
            if !store.repair(damage)? {
                lost.insert(damage.key);
            }
        }
        store.settle()?;
        for damage in &report.damage {
            if !lost.contains(&damage.key) {
                continue;
            }
            match plan::load(store, &damage.key)? {
                Some(plan) => {
                    remake(&plan, lost.clone())?;
                    let made = plan.keys(&plan.closure(&plan.roots, &[Edge::Run]));
                    lost.retain(|key| !made.contains(key));
                }
                None => {
                    let _lock = store.lock_key(&damage.key, || ())?;
                    store.remove(&damage.key)?;
                    let name = damage
                        .record
                        .as_ref()
                        .map_or(damage.key.to_string(), |record| record.spec.clone());
                    reporter.warn(&format!(
                        "deleted {name}, whose recipe is not known here; \
                         the next command that needs it makes it again"
                    ));
                }
            }
        }
        report = store.verify()?;
    }
}
