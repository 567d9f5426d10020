//! From what a command asks for to a plan, keeping the project's lock current on the way.

use mlstore_store::Digest;

use super::files::{ProjectEdit, register};
use super::resolve::Resolver;
use super::solvers::{locked_resolver, resolver};
use super::{drift, native};
use crate::catalogue::{Catalogue, read_lock};
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::model::{Id, LockFile, Platform, Recipe, Spec};
use crate::plan::{self, Plan};
use crate::project::{DEFAULT_ENVIRONMENT, Project, inputs};
use crate::words;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// If there are none, the project's packages.
    pub specs: &'a [Spec],
    /// For the project's packages, and for specs that name none. By default, this machine's.
    pub platform: Option<Platform>,
    /// A missing or stale lock is an error.
    pub locked: bool,
    /// A missing or stale lock stays as it is.
    pub read_only: bool,
    /// `--builder` was given.
    pub has_builder: bool,
    /// The project's Python packages are installed whole, and not editable.
    pub installs_own: bool,
}

impl<'a> Request<'a> {
    pub fn new(specs: &'a [Spec]) -> Self {
        Self {
            specs,
            platform: None,
            locked: false,
            read_only: false,
            has_builder: false,
            installs_own: false,
        }
    }

    /// For a command that only shows something.
    pub fn read_only(specs: &'a [Spec]) -> Self {
        Self { read_only: true, ..Self::new(specs) }
    }
}

pub fn plan(context: &Context, request: Request) -> Result<Plan> {
    let path = context.project_if_any()?.map(Project::lock_path);
    let old = path.as_deref().map(read_lock).transpose()?.flatten();
    let empty = LockFile::default();
    let mut resolver = match request.locked {
        true => locked_resolver(context, old.as_ref().unwrap_or(&empty)),
        false => resolver(context, old.as_ref().unwrap_or(&empty)),
    };
    resolver.keeps_pins = !request.read_only;
    if !request.specs.is_empty() {
        let platform = request.platform.unwrap_or(context.settings.machine);
        if let [spec] = request.specs
            && let spec = spec.on(platform)
            && context.catalogue.find(&spec).is_err()
            && old.as_ref().is_none_or(|old| old.recipe_for(&spec).is_none())
            && let Some(plan) = plan_unlisted(context, request, &mut resolver, old.as_ref(), &spec)?
        {
            return Ok(plan);
        }
        let roots = resolver.add_all(request.specs, platform)?;
        return plan_here(context, request, &resolver.new, &roots);
    }

    let project = context.project().map_err(|error| error.hint("or name a package"))?;
    let (plan, new) = plan_project(context, resolver, project, request)?;
    let is_current = old.as_ref() == Some(&new);
    drift::warn_of_uv_lock(context, project, &new);
    if request.locked && !is_current {
        let state = if old.is_some() { "stale" } else { "missing" };
        bail!(
            "`{}` is {state}, and `--locked` was given", project.lock_path().display();
            "run `mlstore lock`"
        );
    } else if request.read_only {
        return Ok(plan);
    } else if is_current {
        register(&context.store, &project.lock_path());
        return Ok(plan);
    }
    write_stale_lock(context, request, old, new)
}

/// The plan of a package that has no manifest, such as an sdist, which messages name all the same.
/// It is the project's, or else one that this home has set out to make.
fn plan_unlisted(
    context: &Context,
    request: Request,
    resolver: &mut Resolver,
    old: Option<&LockFile>,
    spec: &Spec,
) -> Result<Option<Plan>> {
    let find = |lock: &LockFile, spec: &Spec| {
        lock.recipes().map(|recipe| &recipe.spec).find(|id| spec.describes(id)).cloned()
    };
    let Some(project) =
        context.project_if_any()?.filter(|_| old.and_then(|it| find(it, spec)).is_some())
    else {
        return plan::load_latest(&context.store, spec);
    };
    resolver.add_project(project)?;
    // A change to its settings gives an sdist another variant.
    let any_variant = Spec { variants: [].into(), ..spec.clone() };
    let id = find(&resolver.new, spec).or_else(|| find(&resolver.new, &any_variant));
    id.map(|id| plan_here(context, request, &resolver.new, &[id])).transpose()
}

/// The catalogue's Python of a series such as `3.12`, for this machine.
pub fn plan_python(context: &Context, series: &str) -> Result<Plan> {
    plan(context, Request::new(&[Spec { version: Some(series.into()), ..Spec::named("python") }]))
}

/// A built-in package for this machine, whatever the project and the user's manifests say.
pub fn plan_tool(context: &Context, name: &str) -> Result<Plan> {
    let machine = context.settings.machine;
    let (catalogue, old) = (Catalogue::new(Vec::new(), context.store.home()), LockFile::default());
    let mut resolver = Resolver::new(&catalogue, Some(context), machine, &old);
    let root = resolver.add(&Spec::named(name), machine)?;
    plan::of_lock(&resolver.new, &[root])
}

/// Another command may have edited the project while `solved` was made from `old`. So this resolves
/// it once more, alone; if nothing has changed, that needs no solver.
fn write_stale_lock(
    context: &Context,
    request: Request,
    old: Option<LockFile>,
    solved: LockFile,
) -> Result<Plan> {
    let edit = ProjectEdit::of_current(context)?;
    let start = if edit.old == old { solved } else { edit.old.clone().unwrap_or_default() };
    let (plan, new) = plan_project(context, resolver(context, &start), &edit.project, request)?;
    // A lock that cannot be planned for another platform would stop `gc`, and the teammates there.
    plan::of_whole_lock(&new, &Default::default(), &[])?;
    edit.finish(context, &new)?;
    Ok(plan)
}

/// The lock has all of the project's environments and platforms, and the plan only the one.
fn plan_project(
    context: &Context,
    mut resolver: Resolver,
    project: &Project,
    request: Request,
) -> Result<(Plan, LockFile)> {
    let machine = context.settings.machine;
    let platform = request.platform.unwrap_or(machine);
    let environment = project.environment(context.settings)?;
    let platforms = project.platforms(environment, machine);
    if !platforms.contains(&platform) {
        let asker = if platform == machine { "this machine" } else { "`--platform`" };
        let subject = match environment {
            DEFAULT_ENVIRONMENT => "this project".into(),
            name => format!("the environment `{name}`"),
        };
        bail!(
            "{subject} is for {}, and {asker} is `{platform}`", words::quoted(platforms);
            "add it to `platforms` in `mlstore.toml`"
        );
    }
    let mut roots = resolver.add_project(project)?.remove(&(environment.into(), platform));
    let lock = resolver.new;
    let can_build = |recipe: &Recipe| {
        recipe.builds_on() == machine || request.has_builder || context.settings.builder.is_some()
    };
    // Of an editable package, another machine can use only what is compiled, or the whole.
    let is_of_use =
        |id: &Id| match lock.recipe(id).filter(|it| platform != machine && it.is_editable()) {
            Some(recipe) if request.installs_own => !recipe.is_private() || can_build(recipe),
            Some(recipe) => !recipe.is_private(),
            None => true,
        };
    roots.iter_mut().for_each(|roots| roots.retain(is_of_use));
    Ok((plan_here(context, request, &lock, &roots.unwrap_or_default())?, lock))
}

fn plan_here(context: &Context, request: Request, lock: &LockFile, roots: &[Id]) -> Result<Plan> {
    let has_builder = request.has_builder || context.settings.builder.is_some();
    let installed = request.installs_own.then(|| {
        let mut lock = lock.clone();
        lock.recipes_mut().for_each(Recipe::stop_being_editable);
        lock
    });
    let lock = installed.as_ref().unwrap_or(lock);
    let folder = context.project_if_any()?.map(|project| project.folder.as_path());
    let files = inputs::hash_sources(lock, folder)?;
    let plan_of = |lock: &LockFile| plan::of_project(lock, &files, roots);
    let choice = native::Choice { context, has_builder, locked: request.locked, plan_of: &plan_of };
    choice.plan(lock)
}

/// The key that `word` names: the start of a key, a prefix, or else a spec.
pub fn key_of(context: &Context, word: &str) -> Result<Digest> {
    let name = word.trim_end_matches('/').rsplit('/').next().unwrap_or(word);
    let start = match name.split_once('-') {
        Some((start, _)) if start.len() == 32 => start,
        _ => name,
    };
    if start.len() < 8 || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let spec = word.parse().map_err(Error::usage)?;
        let plan = plan(context, Request::read_only(&[spec]))?;
        for node in plan.nodes() {
            context.store.keep_inputs(&node.inputs)?;
        }
        return Ok(plan[plan.roots[0]].key);
    }
    match context.store.keys_starting(start)?[..] {
        [key] => Ok(key),
        [] => bail!(
            "no known key starts with `{start}`";
            "`mlstore list` shows the keys in the store"
        ),
        _ => bail!("several keys start with `{start}`"; "give more of it"),
    }
}
