//! From a command line or a project to a plan, keeping the project's lock current.

use super::App;
use crate::build;
use crate::error::{Result, bail};
use crate::fetch;
use crate::manifest::{Id, LockFile, Platform, Project, PythonPins, Recipe, Spec};
use crate::plan::{Given, Plan, Resolver, Solvers};
use crate::words;

/// The package that solves `[python]` tables.
const PYTHON_SOLVER: &str = "uv";

/// How freely pins may change.
#[derive(Clone, Copy)]
pub enum Solving<'a> {
    Never,
    IfStale,
    /// Also for the packages that this picks.
    Again(&'a dyn Fn(&Id) -> bool),
}

impl App<'_> {
    /// The plan for `specs`, or for the project on this machine if there are none.
    pub fn plan(&self, specs: &[Spec], locked: bool) -> Result<Plan> {
        self.plan_for(specs, Platform::HOST, locked)
    }

    /// As `plan`, for the project on `platform`, and for specs that name none of their own.
    pub fn plan_for(&self, specs: &[Spec], platform: Platform, locked: bool) -> Result<Plan> {
        self.plan_and_maybe_lock(specs, platform, locked, true)
    }

    /// As `plan_for`, for a command that only shows something, and so leaves the lock as it is.
    pub fn plan_to_show(&self, specs: &[Spec], platform: Platform) -> Result<Plan> {
        self.plan_and_maybe_lock(specs, platform, false, false)
    }

    /// As `plan_for`; without `writes`, a stale lock stays as it is.
    pub fn plan_and_maybe_lock(
        &self,
        specs: &[Spec],
        platform: Platform,
        locked: bool,
        writes: bool,
    ) -> Result<Plan> {
        let solving = if locked { Solving::Never } else { Solving::IfStale };
        if !specs.is_empty() {
            let specs: Vec<_> = specs.iter().map(|spec| spec.on(platform)).collect();
            return self.plan_specs(&specs, &self.project_lock()?.unwrap_or_default(), solving);
        }
        let (project, old) = (self.project()?, self.project_lock()?);
        if !project.platforms().contains(&platform) {
            let asker = if platform == Platform::HOST { "this machine" } else { "`--platform`" };
            bail!(
                "this project is for {}, and {asker} is `{platform}`", words::quoted(project.platforms());
                "add it to `platforms` in `mlstore.toml`"
            );
        }
        let (plan, new) =
            self.plan_project_for(project, platform, &old.clone().unwrap_or_default(), solving)?;
        if locked && old.as_ref() != Some(&new) {
            let state = if old.is_some() { "stale" } else { "missing" };
            bail!("`{}` is {state}, and `--locked` was given", project.lock_path().display(); "run `mlstore lock`");
        }
        if !writes {
            return Ok(plan);
        } else if old.as_ref() == Some(&new) {
            build::KnownProject::remember(&self.store, &project.lock_path());
            return Ok(plan);
        }
        // Another command may have edited the project since it was read. If none has, what was just
        // solved is used again.
        let (_alone, project) = self.edit_project()?;
        let current = self.project_lock()?;
        let start = if current == old { new } else { current.clone().unwrap_or_default() };
        let (plan, new) = self.plan_project_for(&project, platform, &start, solving)?;
        self.keep_lock(&project, current.as_ref(), &new)?;
        Ok(plan)
    }

    pub fn project_lock(&self) -> Result<Option<LockFile>> {
        Ok(self
            .project
            .as_ref()
            .map(|project| LockFile::read(&project.lock_path()))
            .transpose()?
            .flatten())
    }

    pub fn keep_lock(
        &self,
        project: &Project,
        old: Option<&LockFile>,
        new: &LockFile,
    ) -> Result<()> {
        if old != Some(new) {
            new.write(&project.lock_path())?;
            self.reporter.note(&format!("wrote {}", project.lock_path().display()));
        }
        build::KnownProject::remember(&self.store, &project.lock_path());
        Ok(())
    }

    pub fn plan_specs(&self, specs: &[Spec], lock: &LockFile, solving: Solving) -> Result<Plan> {
        let add = |resolver: &mut Resolver| {
            specs.iter().map(|spec| resolver.add(spec, Platform::HOST)).collect()
        };
        Ok(self.resolve(lock, solving, add)?.0)
    }

    /// The plan holds every platform of the project. Its roots are this machine's.
    pub fn plan_project(
        &self,
        project: &Project,
        lock: &LockFile,
        solving: Solving,
    ) -> Result<(Plan, LockFile)> {
        self.plan_project_for(project, Platform::HOST, lock, solving)
    }

    fn plan_project_for(
        &self,
        project: &Project,
        wanted: Platform,
        lock: &LockFile,
        solving: Solving,
    ) -> Result<(Plan, LockFile)> {
        self.resolve(lock, solving, |resolver| {
            let mut roots = Vec::new();
            for platform in project.platforms() {
                let specs = project.file.packages.iter();
                let mut nodes =
                    specs.map(|spec| resolver.add(spec, platform)).collect::<Result<Vec<_>>>()?;
                for recipe in project.own_recipes(platform)? {
                    nodes.push(resolver.add_recipe(recipe)?);
                }
                if platform == wanted {
                    roots = nodes;
                }
            }
            Ok(roots)
        })
    }

    fn solve_python(
        &self,
        recipe: &Recipe,
        given: &Given,
        earlier: Option<&PythonPins>,
    ) -> Result<PythonPins> {
        let (mut lock, id) = (LockFile::default(), &given.interpreter.spec);
        lock.put(given.interpreter.clone());
        let (plan, _) = self.resolve(&lock, Solving::IfStale, |resolver| {
            let solver = resolver.add(&PYTHON_SOLVER.parse()?, Platform::HOST)?;
            // uv reads an sdist's requirements with a Python that runs here.
            let python = match id.platform == Platform::HOST {
                true => resolver.add_recipe(given.interpreter.clone()),
                false => resolver
                    .add(&Id { platform: Platform::HOST, ..id.clone() }.into(), Platform::HOST)
                    .or_else(|_| resolver.add_recipe(Recipe::of_python(&given.version))),
            };
            Ok(vec![solver, python?])
        })?;
        let _hold = self.hold(&plan)?;
        self.workshop(&plan, build::Options::default()).solve_python(recipe, given, earlier)
    }

    fn resolve(
        &self,
        lock: &LockFile,
        solving: Solving,
        add: impl FnOnce(&mut Resolver) -> Result<Vec<usize>>,
    ) -> Result<(Plan, LockFile)> {
        let may_solve = |recipe: &Recipe| match solving {
            Solving::Never => {
                bail!("the pins of `{}` are missing or stale, and `--locked` was given", recipe.spec; "run `mlstore lock`")
            }
            _ => Ok(()),
        };
        let solve = Solvers {
            conda: &|recipe| {
                may_solve(recipe).and_then(|()| fetch::solve_conda(recipe, &self.fetcher))
            },
            python: &|recipe, given, earlier| {
                may_solve(recipe).and_then(|()| self.solve_python(recipe, given, earlier))
            },
        };
        let mut resolver = Resolver::new(&self.catalogue, lock, solve);
        if let Solving::Again(picks) = solving {
            resolver.refresh = picks;
        }
        let roots = add(&mut resolver)?;
        Ok(resolver.finish(roots))
    }
}
