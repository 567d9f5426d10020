//! `mlstore lock`: pin what is not pinned yet, and record what making each package has given.

use super::edit::plan_all_platforms;
use super::files::{ProjectEdit, keep_pins};
use super::solvers::resolver;
use crate::compile::fetch_step;
use crate::error::Result;
use crate::model::{Id, LockFile, Spec};
use crate::plan::{self, NodeId, Plan};
use crate::realise::{self, Options, Realiser};
use crate::workspace::Workspace;

pub fn record_project(workspace: &Workspace) -> Result<()> {
    let edit = ProjectEdit::of_current(workspace)?;
    let old = edit.old.clone().unwrap_or_default();
    let (mut plan, mut new, _) =
        plan_all_platforms(workspace, resolver(workspace, &old), &edit.project)?;
    for id in plan.ids() {
        observe(workspace, &mut plan, id)?;
        new.put(plan[id].recipe.clone());
    }
    edit.finish(workspace, &new)
}

/// Writes the lock beside each manifest. With `refresh`, current pins are solved again too.
pub fn record_manifests(workspace: &Workspace, specs: &[Spec], refresh: bool) -> Result<()> {
    let no_project = LockFile::default();
    let is_refreshed =
        |id: &Id| refresh && specs.iter().any(|spec| spec.describes(id) || spec.owns_conda_set(id));
    let mut resolver = resolver(workspace, &no_project);
    resolver.refresh = &is_refreshed;
    let roots = resolver.add_all(specs, workspace.settings.machine)?;
    let mut plan = plan::of_lock(&resolver.new, &roots)?;
    for root in plan.roots.clone() {
        observe(workspace, &mut plan, root)?;
        let recipe = &plan[root].recipe;
        keep_pins(&workspace.catalogue, recipe, recipe)?;
    }
    Ok(())
}

/// Puts in the node's pins its tree, if the store has it, and the files of its fetch step.
fn observe(workspace: &Workspace, plan: &mut Plan, id: NodeId) -> Result<()> {
    let node = &plan[id];
    let mut fetched = fetch_step::listed(&workspace.store, node);
    if fetched.is_none()
        && node.recipe.manifest.fetch.is_some()
        && node.recipe.builds_on() == workspace.settings.machine
        // Its key changes with every edit, so nothing that is recorded for it would hold.
        && !node.recipe.reads_project()
        && plan.reachable().contains(&id)
    {
        let _hold = workspace.hold(plan)?;
        fetched = Some(Realiser::new(workspace, plan, Options::default()).fetch_step(node)?);
    }
    let record = workspace.store.record(&node.key)?.filter(|record| !record.made.resumed);
    if let Some(record) = &record {
        realise::compare_with_lock(node, record, false, workspace.reporter)?;
    }
    plan[id].recipe = workspace.downloader.with_published_hashes(&node.recipe, false)?;
    plan[id].observe(|observed| {
        observed.tree = record.map(|record| record.tree).or(observed.tree);
        observed.fetched = fetched;
    });
    Ok(())
}
