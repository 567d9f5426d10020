//! `mlstore lock`: pin what is not pinned yet, and record what making each package has given.

use super::edit::plan_all_platforms;
use super::files::{ProjectEdit, keep_pins};
use super::solvers::resolver;
use crate::compile::fetch_step;
use crate::context::Context;
use crate::error::Result;
use crate::model::{Id, LockFile, Spec};
use crate::plan::{self, NodeId, Plan};
use crate::realise::{self, Options, Realiser};

pub fn record_project(context: &Context) -> Result<()> {
    let edit = ProjectEdit::of_current(context)?;
    let old = edit.old.clone().unwrap_or_default();
    let (mut plan, mut new, _) =
        plan_all_platforms(context, resolver(context, &old), &edit.project)?;
    for id in plan.ids() {
        observe(context, &mut plan, id)?;
        new.put(plan[id].recipe.clone());
    }
    super::drift::warn_of_uv_lock(context, &edit.project, &new);
    edit.finish(context, &new)
}

/// Writes the lock beside each manifest. With `refresh`, current pins are solved again too.
pub fn record_manifests(context: &Context, specs: &[Spec], refresh: bool) -> Result<()> {
    let no_project = LockFile::default();
    let is_refreshed =
        |id: &Id| refresh && specs.iter().any(|spec| spec.describes(id) || spec.owns_conda_set(id));
    let mut resolver = resolver(context, &no_project);
    resolver.refresh = &is_refreshed;
    let roots = resolver.add_all(specs, context.settings.machine)?;
    let mut plan = plan::of_lock(&resolver.new, &roots)?;
    for root in plan.roots.clone() {
        observe(context, &mut plan, root)?;
        let recipe = &plan[root].recipe;
        keep_pins(&context.catalogue, recipe, recipe)?;
    }
    Ok(())
}

/// Puts in the node's pins its tree, if the store has it, and the files of its fetch step.
fn observe(context: &Context, plan: &mut Plan, id: NodeId) -> Result<()> {
    let node = &plan[id];
    let mut fetched = fetch_step::listed(&context.store, node);
    if fetched.is_none()
        && node.recipe.manifest.fetch.is_some()
        && node.recipe.builds_on() == context.settings.machine
        // Its key changes with every edit, so nothing that is recorded for it would hold.
        && !node.recipe.reads_project()
        && plan.reachable().contains(&id)
    {
        let _hold = context.hold(plan)?;
        fetched = Some(Realiser::new(context, plan, Options::default()).fetch_step(node)?);
    }
    let record = context.store.record(&node.key)?.filter(|record| !record.made.resumed);
    if let Some(record) = &record {
        realise::compare_with_lock(node, record, false, context.reporter)?;
    }
    plan[id].recipe = context.downloader.with_published_hashes(&node.recipe, false)?;
    plan[id].observe(|observed| {
        observed.tree = record.map(|record| record.tree).or(observed.tree);
        observed.fetched = fetched;
    });
    Ok(())
}
