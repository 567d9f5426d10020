//! Pulling the wheels' bytecode with them. It only saves time, so everything works without it.

use std::collections::{BTreeMap, BTreeSet};

use mlstore_store::Record;

use crate::cache::Pulled;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::model::{Edge, python_series};
use crate::plan::{NodeId, Plan};
use crate::python::Precompiled;

/// The wheels that `nodes` need to run, under the package of the Python that each was solved for.
pub(super) fn wheels_by_python(
    plan: &Plan,
    nodes: &[NodeId],
) -> BTreeMap<NodeId, BTreeSet<NodeId>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    let mut owners = plan.closure(nodes, &[Edge::Run]);
    owners.retain(|&id| plan[id].recipe.pins.python.is_some());
    for owner in owners {
        let needed = plan.closure(&[owner], &[Edge::Run]);
        let is_wheel = |id: &&NodeId| plan[**id].recipe.kind().is_wheel();
        if let Some(python) = needed.iter().find(|&&id| plan[id].recipe.python_version().is_some())
        {
            found.entry(*python).or_default().extend(needed.iter().filter(is_wheel));
        }
    }
    found
}

pub(super) fn series_of(plan: &Plan, python: NodeId) -> String {
    python_series(plan[python].recipe.python_version().unwrap_or_default())
}

/// Takes the bytecode of a wheel that has just been pulled, if a cache has it.
pub(super) fn pull(context: &Context, wheel: &Record, series: &str) -> Result<()> {
    let Context { store, caches, .. } = context;
    let Some(Precompiled { package, .. }) = Precompiled::of(wheel, series) else { return Ok(()) };
    let Some(offer) = caches.find(&package.id()?, &package.key, None) else { return Ok(()) };
    let _hold = store.hold(&[package.key])?;
    let _lock = store.lock_key(&package.key, || ())?;
    let admit = |Pulled { record, tree, staging }: Pulled| {
        if record.references != package.references() {
            bail!("it is the bytecode of another wheel");
        }
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok(record)
    };
    if !store.has(&package.key, &offer.record().prefix) {
        caches.pull(&offer, store, &admit)?;
    }
    Ok(())
}
