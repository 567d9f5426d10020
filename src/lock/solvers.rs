//! The solvers of conda and Python tables.

use super::resolve::{Resolver, Solvers};
use super::uv::{SandboxedUv, Tools};
use crate::conda;
use crate::context::Context;
use crate::error::Result;
use crate::model::{CondaPin, Id, LockFile, Platform, PythonPins, Recipe, Spec, python_series};
use crate::plan;
use crate::project::Workspace;
use crate::python::{self, Problem};

/// The package that solves `[python]` tables.
const PYTHON_SOLVER: &str = "uv";

/// A resolver that solves whatever is not pinned yet.
pub(super) fn resolver<'a>(context: &'a Context, old: &'a LockFile) -> Resolver<'a> {
    Resolver::new(&context.catalogue, Some(context), context.settings.machine, old)
}

/// A resolver that fails on whatever is not pinned yet.
pub(super) fn locked_resolver<'a>(context: &'a Context, old: &'a LockFile) -> Resolver<'a> {
    Resolver::new(&context.catalogue, None, context.settings.machine, old)
}

impl Solvers for Context<'_> {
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
        let tools = plan_python_tools(self, problem)?;
        let folder = recipe.folder.clone().unwrap_or_default();
        let uv = SandboxedUv::install(self, &tools, &folder)?;
        let mut installed =
            conda::distributions(&provided.interpreter, &self.downloader, &self.store)?;
        // Another package's wheel hides what conda has.
        installed.retain(|distribution| !provided.distributions.contains_key(&distribution.name));
        let label = format!("solving the Python requirements of {}", recipe.spec);
        let _task = self.reporter.start(&label, None);
        let table = &recipe.manifest.python;
        let workspace = pyproject.map(Workspace::around).transpose()?;
        let places = python::Places::of(table, &folder, workspace.as_ref())?;
        let mut indexes = python::Indexes::new(&self.downloader, places.indexes(table, &folder))?;
        indexes.project = recipe.folder.clone().filter(|_| recipe.is_own());
        let solver = python::Solver {
            problem,
            workspace: workspace.as_ref(),
            places: &places,
            markers: python::Markers::of(&recipe.target(), &provided.version)?,
            installed: &installed,
            uv: &uv,
            indexes: &indexes,
            downloader: &self.downloader,
            store: &self.store,
            catalogue: &self.catalogue,
        };
        solver.solve()
    }
}

/// All must run on this machine. The Python is the one with which uv reads an sdist's requirements.
fn plan_python_tools(context: &Context, problem: &Problem) -> Result<Tools> {
    let Problem { recipe, provided, .. } = problem;
    let machine = context.settings.machine;
    let mut known = LockFile::default();
    known.put(provided.interpreter.clone());
    let mut resolver = resolver(context, &known);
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
            .or_else(|_| add_like(&mut resolver, problem, machine))?
    };
    let mut roots = vec![uv, python];
    roots.extend(resolver.add_all(&python::rust_tools(&context.catalogue, machine)?, machine)?);
    let rust = roots.len() - 2;
    for deps in recipe.manifest.python.sdist.values().map(|sdist| &sdist.deps) {
        // One that exists only for another platform cannot help here.
        let specs = deps.build.specs.iter().chain(&deps.run.specs);
        roots.extend(specs.filter_map(|spec| resolver.add(spec, machine).ok()));
    }
    Ok(Tools { plan: plan::of_lock(&resolver.new, &roots)?, rust })
}

/// Adds a Python for `machine` like the problem's. The catalogue's needs no solving.
fn add_like(resolver: &mut Resolver, problem: &Problem, machine: Platform) -> Result<Id> {
    let Problem { provided, pyproject, .. } = problem;
    let series = python_series(&provided.version);
    let spec = Spec { version: Some(series.clone()), ..Spec::named("python") };
    let id = resolver.add(&spec, machine).ok();
    let version = id.as_ref().and_then(|id| resolver.new.recipe(id)?.python_version());
    let is_allowed = version.zip(*pyproject).is_none_or(|(it, file)| file.allows_python(it));
    match id.filter(|_| is_allowed && !provided.interpreter.has_free_threaded_python()) {
        Some(id) => Ok(id),
        None => {
            let version = if is_allowed { series } else { provided.version.clone() };
            resolver.add_recipe(python::interpreter_recipe(provided, version, machine))
        }
    }
}
