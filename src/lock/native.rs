//! A lock says that a package is cross-compiled. On its own platform, it is taken from the store or
//! a cache if it is there, and otherwise compiled natively, under another key. The lock stays as it
//! is.

use super::solvers::resolver;
use crate::error::{Context, Result};
use crate::model::{Edge, Id, LockFile};
use crate::plan::{Node, Plan};
use crate::workspace::Workspace;

/// With `has_builder`, builds go to a machine of the package's own platform.
pub fn plan(
    workspace: &Workspace,
    lock: &LockFile,
    has_builder: bool,
    plan_of: &dyn Fn(&LockFile) -> Result<Plan>,
) -> Result<Plan> {
    let machine = workspace.settings.machine;
    let mut plan = plan_of(lock)?;
    let has_choice = |node: &&Node| {
        node.recipe.build_platform.is_some() && (has_builder || node.id().platform == machine)
    };
    // Dependencies first, because each choice changes the keys above it.
    let ids = Vec::from_iter(plan.nodes().iter().filter(has_choice).map(|node| node.id().clone()));
    if ids.is_empty() {
        return Ok(plan);
    }
    let mut lock = lock.clone();
    for id in ids {
        let key_in = |plan: &Plan| plan.nodes().iter().find(|it| *it.id() == id).map(|it| it.key);
        let is_present =
            |key| Ok::<_, mlstore_store::Error>(workspace.store.present(&key)?.is_some());
        let Some(key) = key_in(&plan) else { continue };
        if !is_present(key)? {
            let is_cached = || workspace.caches.find(&id, &key, None).is_some();
            let native = with_native_recipe(workspace, &lock, &id)
                .and_then(|lock| Ok((plan_of(&lock)?, lock)));
            let native_key = native.as_ref().ok().and_then(|(plan, _)| key_in(plan));
            if native_key.map_or(Ok(false), is_present)? || !is_cached() {
                (plan, lock) = native.context(|| format!("no cache has `{id}`"))?;
                continue;
            }
            if id.platform == machine {
                lock = with_tools_of_check(workspace, &lock, &id)?;
                plan = plan_of(&lock)?;
            }
        }
    }
    Ok(plan)
}

fn with_native_recipe(workspace: &Workspace, lock: &LockFile, id: &Id) -> Result<LockFile> {
    let mut recipe = lock.recipe(id).context(|| format!("the lock lacks `{id}`"))?.clone();
    recipe.build_platform = None;
    let mut resolver = resolver(workspace, lock);
    resolver.new = lock.clone();
    resolver.add_dependencies(&mut recipe)?;
    resolver.new.put(recipe);
    Ok(resolver.new)
}

fn with_tools_of_check(workspace: &Workspace, lock: &LockFile, id: &Id) -> Result<LockFile> {
    let recipe = lock.recipe(id).context(|| format!("the lock lacks `{id}`"))?;
    let mut resolver = resolver(workspace, lock);
    resolver.new = lock.clone();
    resolver.add_conda_set(recipe, Edge::Check)?;
    resolver.add_all(&recipe.for_owed_check(), id.platform)?;
    Ok(resolver.new)
}
