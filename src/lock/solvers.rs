//! The real solvers, and the one for `--locked`.

use super::resolve::{Resolver, Solvers};
use super::uv::SandboxedUv;
use crate::conda;
use crate::error::{Error, Result};
use crate::model::{CondaPin, Id, LockFile, PythonPins, Recipe, Spec};
use crate::plan::{self, Plan};
use crate::python::{self, Provided};
use crate::workspace::Workspace;

/// The package that solves `[python]` tables.
const PYTHON_SOLVER: &str = "uv";

/// A resolver that solves whatever is not pinned yet.
pub(super) fn resolver<'a>(workspace: &'a Workspace, old: &'a LockFile) -> Resolver<'a> {
    Resolver::new(&workspace.catalogue, workspace, workspace.settings.machine, old)
}

/// A resolver that fails on whatever is not pinned yet.
pub(super) fn locked_resolver<'a>(workspace: &'a Workspace, old: &'a LockFile) -> Resolver<'a> {
    Resolver::new(&workspace.catalogue, &Refusing, workspace.settings.machine, old)
}

impl Solvers for Workspace<'_> {
    fn conda(&self, recipe: &Recipe) -> Result<Vec<CondaPin>> {
        conda::solve(recipe, &self.downloader)
    }

    fn python(
        &self,
        recipe: &Recipe,
        provided: &Provided,
        earlier: &PythonPins,
    ) -> Result<PythonPins> {
        let tools = plan_python_tools(self, provided)?;
        let uv = SandboxedUv::install(self, &tools)?;
        let label = format!("solving the Python requirements of {}", recipe.spec);
        let _task = self.reporter.start(&label, None);
        let solver = python::Solver {
            recipe,
            provided,
            uv: &uv,
            indexes: &python::Indexes::new(&self.downloader, recipe.manifest.python.index.clone())?,
            downloader: &self.downloader,
            store: &self.store,
            catalogue: &self.catalogue,
        };
        solver.solve(earlier)
    }
}

/// uv, then the Python with which it reads an sdist's requirements. Both must run on this machine.
fn plan_python_tools(workspace: &Workspace, provided: &Provided) -> Result<Plan> {
    let machine = workspace.settings.machine;
    let mut known = LockFile::default();
    known.put(provided.interpreter.clone());
    let mut resolver = resolver(workspace, &known);
    let uv = resolver.add(&Spec::named(PYTHON_SOLVER), machine)?;
    let id = &provided.interpreter.spec;
    let python = if id.platform == machine {
        resolver.add_recipe(provided.interpreter.clone())?
    } else {
        let same_package = Id { platform: machine, ..id.clone() };
        resolver.add(&same_package.into(), machine).or_else(|_| {
            resolver.add_recipe(python::interpreter_recipe(&provided.version, machine))
        })?
    };
    plan::of_lock(&resolver.new, &[uv, python])
}

struct Refusing;

impl Solvers for Refusing {
    fn conda(&self, recipe: &Recipe) -> Result<Vec<CondaPin>> {
        Err(refusal(recipe))
    }

    fn python(&self, recipe: &Recipe, _: &Provided, _: &PythonPins) -> Result<PythonPins> {
        Err(refusal(recipe))
    }
}

fn refusal(recipe: &Recipe) -> Error {
    let spec = &recipe.spec;
    Error::new(format!("the pins of `{spec}` are missing or stale, and `--locked` was given"))
        .hint("run `mlstore lock`")
}
