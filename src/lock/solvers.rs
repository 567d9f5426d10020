//! The real solvers, and the one for `--locked`.

use super::resolve::{Resolver, Solvers};
use super::uv::{SandboxedUv, Tools};
use crate::conda;
use crate::error::{Error, Result};
use crate::model::{CondaPin, Id, LockFile, PythonPins, Recipe, Spec};
use crate::plan;
use crate::python::{self, Problem, Provided};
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
    fn conda(
        &self,
        recipe: &Recipe,
        earlier: &[CondaPin],
        upgraded: &[String],
    ) -> Result<Vec<CondaPin>> {
        conda::solve(recipe, earlier, upgraded, &self.downloader)
    }

    fn python(&self, problem: &Problem) -> Result<PythonPins> {
        let Problem { recipe, provided, pyproject, .. } = problem;
        let tools = plan_python_tools(self, recipe, provided)?;
        let uv = SandboxedUv::install(self, &tools)?;
        let mut installed =
            conda::distributions(&provided.interpreter, &self.downloader, &self.store)?;
        // Another package's wheel hides what conda has.
        installed.retain(|distribution| !provided.distributions.contains_key(&distribution.name));
        let label = format!("solving the Python requirements of {}", recipe.spec);
        let _task = self.reporter.start(&label, None);
        let folder = recipe.folder.clone().unwrap_or_default();
        let named_indexes = python::named_indexes(&recipe.manifest.python, &folder, *pyproject);
        let solver = python::Solver {
            problem,
            installed: &installed,
            uv: &uv,
            named_indexes: &named_indexes,
            indexes: &python::Indexes::new(&self.downloader, named_indexes.clone())?,
            downloader: &self.downloader,
            store: &self.store,
            catalogue: &self.catalogue,
        };
        solver.solve()
    }
}

/// All must run on this machine. The Python is the one with which uv reads an sdist's requirements.
fn plan_python_tools(workspace: &Workspace, recipe: &Recipe, provided: &Provided) -> Result<Tools> {
    let machine = workspace.settings.machine;
    let mut known = LockFile::default();
    known.put(provided.interpreter.clone());
    let mut resolver = resolver(workspace, &known);
    let uv = resolver.add(&Spec::named(PYTHON_SOLVER), machine)?;
    let id = &provided.interpreter.spec;
    // A set for CUDA has gigabytes, which whoever only locks it may never need.
    let is_for_cuda = provided.interpreter.manifest.host.cuda.is_some();
    let python = if id.platform == machine && !is_for_cuda {
        resolver.add_recipe(provided.interpreter.clone())?
    } else {
        let same_package = Id { platform: machine, ..id.clone() };
        resolver
            .add(&same_package.into(), machine)
            .or_else(|_| resolver.add_recipe(python::interpreter_recipe(provided, machine)))?
    };
    let mut roots = vec![uv, python];
    roots.extend(resolver.add_all(&python::rust_tools(&workspace.catalogue, machine)?, machine)?);
    let rust = roots.len() - 2;
    for deps in recipe.manifest.python.sdist.values().map(|sdist| &sdist.deps) {
        // One that exists only for another platform cannot help here.
        let specs = deps.build.specs.iter().chain(&deps.run.specs);
        roots.extend(specs.filter_map(|spec| resolver.add(spec, machine).ok()));
    }
    Ok(Tools { plan: plan::of_lock(&resolver.new, &roots)?, rust })
}

struct Refusing;

impl Solvers for Refusing {
    fn conda(&self, recipe: &Recipe, _: &[CondaPin], _: &[String]) -> Result<Vec<CondaPin>> {
        Err(refusal(recipe))
    }

    fn python(&self, problem: &Problem) -> Result<PythonPins> {
        Err(refusal(problem.recipe))
    }
}

fn refusal(recipe: &Recipe) -> Error {
    let spec = &recipe.spec;
    let owner = match recipe.is_own() {
        true => format!("the project's packages for {}", spec.platform),
        false => format!("`{spec}`"),
    };
    Error::new(format!("the pins of {owner} are missing or stale, and `--locked` was given"))
        .hint("run `mlstore lock`, and commit the lock")
}
