//! Changing a project. Nothing is written unless the result resolves.

use super::files::ProjectEdit;
use super::resolve::{Resolver, Roots};
use super::solvers::resolver;
use crate::context::Context;
use crate::error::Result;
use crate::model::{Edge, LockFile};
use crate::plan::{self, Plan};
use crate::project::Project;
use crate::python;

pub fn edit(context: &Context, change: impl FnOnce(&mut Project) -> Result<()>) -> Result<()> {
    let mut edit = ProjectEdit::of_current(context)?;
    change(&mut edit.project)?;
    save(context, edit)
}

pub(super) fn save(context: &Context, edit: ProjectEdit) -> Result<()> {
    let old = edit.old.clone().unwrap_or_default();
    let (_, new, roots) = plan_all_platforms(context, resolver(context, &old), &edit.project)?;
    for roots in roots.values() {
        check_one_python(&plan::of_lock(&new, roots)?)?;
    }
    edit.finish(context, &new)
}

fn check_one_python(plan: &Plan) -> Result<()> {
    let needed = plan.closure(&plan.roots, &[Edge::Run]);
    let mut pythons =
        needed.iter().map(|&id| &plan[id]).filter(|node| node.recipe.python_version().is_some());
    match (pythons.next(), pythons.next()) {
        (Some(one), Some(other)) => Err(python::two_pythons(one.id(), other.id())),
        _ => Ok(()),
    }
}

/// The plan holds every environment and platform of the project. Its roots are this machine's.
pub(super) fn plan_all_platforms(
    context: &Context,
    mut resolver: Resolver,
    project: &Project,
) -> Result<(Plan, LockFile, Roots)> {
    let roots = resolver.add_project(project)?;
    let own = roots.iter().filter(|((_, platform), _)| *platform == context.settings.machine);
    let own: Vec<_> = own.flat_map(|(_, ids)| ids).cloned().collect();
    Ok((plan::of_whole_lock(&resolver.new, &Default::default(), &own)?, resolver.new, roots))
}
