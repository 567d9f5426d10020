//! Changing a project or its pins. Nothing is written unless the result resolves.

use std::path::Path;

use super::files::ProjectEdit;
use super::resolve::Resolver;
use super::solvers::resolver;
use crate::catalogue::Project;
use crate::error::{Result, bail};
use crate::model::{Edge, Id, LockFile, Platform, Spec};
use crate::plan::{self, Plan};
use crate::python;
use crate::workspace::Workspace;

/// Starts a project in `folder`, with what `fill` adds to it.
pub fn init(
    workspace: &Workspace,
    folder: &Path,
    platforms: &[Platform],
    fill: impl FnOnce(&mut Project) -> Result<()>,
) -> Result<()> {
    let mut edit = ProjectEdit::start(folder, |folder| Project::new(folder, platforms))?;
    fill(&mut edit.project)?;
    save(workspace, edit)
}

pub fn edit(workspace: &Workspace, change: impl FnOnce(&mut Project) -> Result<()>) -> Result<()> {
    let mut edit = ProjectEdit::of_current(workspace)?;
    change(&mut edit.project)?;
    save(workspace, edit)
}

fn save(workspace: &Workspace, edit: ProjectEdit) -> Result<()> {
    let old = edit.old.clone().unwrap_or_default();
    let (plan, new) = plan_all_platforms(workspace, resolver(workspace, &old), &edit.project)?;
    let needed = plan.closure(&plan.roots, &[Edge::Run]);
    let mut pythons =
        needed.iter().map(|&id| &plan[id]).filter(|node| node.recipe.python_version().is_some());
    if let (Some(one), Some(other)) = (pythons.next(), pythons.next()) {
        return Err(python::two_pythons(one.id(), other.id()));
    }
    edit.project.save()?;
    let [path, _] = Project::files_in(&edit.project.folder);
    workspace.reporter.note(&format!("wrote {}", path.display()));
    edit.finish(workspace, &new)
}

/// Moves the named packages, or all, to the newest that the project allows.
pub fn update(workspace: &Workspace, names: &[Spec]) -> Result<()> {
    let edit = ProjectEdit::of_current(workspace)?;
    let old = edit.old.clone().unwrap_or_default();
    let is_locked = |name: &Spec| old.recipes().iter().any(|recipe| name.describes(&recipe.spec));
    if let Some(name) = names.iter().find(|name| !is_locked(name)) {
        bail!(
            "the lock has no `{name}`";
            "`mlstore update` alone moves everything, conda-forge and PyPI packages too"
        );
    }
    let is_picked = |id: &Id| names.is_empty() || names.iter().any(|name| name.describes(id));
    let mut kept = old.clone();
    kept.forget(is_picked);
    let mut resolver = resolver(workspace, &kept);
    resolver.refresh = &is_picked;
    let (mut plan, mut new) = plan_all_platforms(workspace, resolver, &edit.project)?;
    for id in plan.ids() {
        let node = &mut plan[id];
        // What was recorded for a key that has not changed still holds.
        let before = old.recipe(node.id()).and_then(|recipe| recipe.pins.observed.clone());
        if let Some(before) = before.filter(|before| before.key == node.key) {
            node.observe(|observed| *observed = before);
            new.put(node.recipe.clone());
        }
    }
    edit.finish(workspace, &new)
}

/// The plan holds every platform of the project. Its roots are this machine's.
pub(super) fn plan_all_platforms(
    workspace: &Workspace,
    mut resolver: Resolver,
    project: &Project,
) -> Result<(Plan, LockFile)> {
    let mut roots = resolver.add_project(project)?;
    let roots = roots.remove(&workspace.settings.machine).unwrap_or_default();
    Ok((plan::of_whole_lock(&resolver.new, &roots)?, resolver.new))
}
