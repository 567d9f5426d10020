//! `lock` and `update`.

use super::App;
use super::planning::Solving;
use crate::build::Options;
use crate::error::{Result, bail};
use crate::manifest::{Id, LockFile, Platform, Spec};
use crate::plan::Plan;

/// Pin what is not pinned yet, and record the tree of each package that is in the store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore lock")]
pub struct Lock {
    /// Lock these manifests, each in a file beside it, and not the project
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    /// Solve the named manifests again, even if their pins are current
    #[arg(long, requires = "specs")]
    refresh: bool,
}

/// Move the project's packages to the newest that it allows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore update cmake")]
pub struct Update {
    /// The packages to move; by default, all
    #[arg(value_name = "NAME")]
    names: Vec<Spec>,
}

impl Lock {
    pub fn run(&self, app: &App) -> Result<()> {
        if self.specs.is_empty() {
            let (_alone, project) = &app.edit_project()?;
            let old = app.project_lock()?;
            let (mut plan, mut new) =
                app.plan_project(project, &old.clone().unwrap_or_default(), Solving::IfStale)?;
            for index in 0..plan.nodes.len() {
                observe(app, &mut plan, index)?;
                new.put(plan.nodes[index].recipe.clone());
            }
            return app.keep_lock(project, old.as_ref(), &new);
        }
        let again = |id: &Id| self.refresh && self.specs.iter().any(|spec| spec.describes(id));
        let mut plan = app.plan_specs(&self.specs, &LockFile::default(), Solving::Again(&again))?;
        for root in plan.roots.clone() {
            observe(app, &mut plan, root)?;
            app.catalogue.keep_pins(&plan.nodes[root].recipe)?;
        }
        Ok(())
    }
}

/// Records a node's tree, and the files of its fetch step.
fn observe(app: &App, plan: &mut Plan, index: usize) -> Result<()> {
    let (node, workshop) = (&plan.nodes[index], app.workshop(plan, Options::default()));
    let mut fetched = workshop.known_fetched(node);
    let is_wanted = plan.closure(&plan.roots, &crate::plan::Edge::ALL).contains(&index);
    if fetched.is_none()
        && node.recipe.manifest.fetch.is_some()
        && node.id().platform == Platform::HOST
        && is_wanted
    {
        let _hold = app.hold(plan)?;
        fetched = Some(workshop.gather(node)?);
    }
    let record = app.store.record(&node.key)?.filter(|record| !record.made.resumed);
    record.iter().try_for_each(|record| workshop.compare_with_lock(node, record))?;
    plan.nodes[index].recipe = app.fetcher.with_published_hashes(&node.recipe, false)?;
    plan.nodes[index].observe(|observed| {
        observed.tree = record.map(|record| record.tree).or(observed.tree);
        observed.fetched = fetched;
    });
    Ok(())
}

impl Update {
    pub fn run(&self, app: &App) -> Result<()> {
        let (_alone, project) = &app.edit_project()?;
        let old = app.project_lock()?;
        let mut kept = old.clone().unwrap_or_default();
        if let Some(name) = self
            .names
            .iter()
            .find(|name| !kept.recipes().iter().any(|recipe| name.describes(&recipe.spec)))
        {
            bail!("the lock has no `{name}`"; "`mlstore update` alone moves everything, conda-forge and PyPI packages too");
        }
        let picks =
            |id: &Id| self.names.is_empty() || self.names.iter().any(|name| name.describes(id));
        kept.forget(picks);
        let (mut plan, mut new) = app.plan_project(project, &kept, Solving::Again(&picks))?;
        for node in &mut plan.nodes {
            // What was recorded for a key that has not changed still holds.
            let before = old.as_ref().and_then(|old| old.recipe(node.id())?.pins.observed.clone());
            if let Some(before) = before.filter(|before| before.key == node.key) {
                node.observe(|observed| *observed = before);
                new.put(node.recipe.clone());
            }
        }
        app.keep_lock(project, old.as_ref(), &new)
    }
}
