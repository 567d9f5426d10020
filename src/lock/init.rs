//! Starting a project, perhaps from the file that another tool has gone by.

use std::path::Path;

use mlstore_store::files;

use super::edit::save;
use super::files::ProjectEdit;
use super::planning::{Request, plan};
use crate::catalogue::UnknownPackage;
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::model::{CondaPin, Edge, Os, Platform, Spec};
use crate::project::python_version::{self, VersionFile};
use crate::project::{
    DEFAULT_ENVIRONMENT, Imported, ItemKind, Project, PyProject, Workspace, pixi,
};
use crate::python::{NeedsNewerSystem, UvLock};

/// For a list of requirements, which says nothing about Python and is often old.
const DEFAULT_PYTHON: &str = "python =3.10";

pub struct Start<'a> {
    pub packages: &'a [String],
    /// By default, those of the file, else this machine's.
    pub platforms: &'a [Platform],
    pub from: Option<&'a Path>,
    /// The oldest macOS, or glibc, or one of each.
    pub min_os: &'a [String],
    /// Only `mlstore.toml` is written.
    pub no_lock: bool,
}

impl Start<'_> {
    /// The command that starts the project so, with `more` flags.
    fn command(&self, more: &[&str]) -> String {
        let mut words = Vec::from_iter(self.packages.iter().cloned());
        let platforms = self.platforms.iter().map(|it| ("--platform", it.to_string()));
        let from = self.from.map(|path| ("--from", path.display().to_string()));
        let systems = self.min_os.iter().map(|version| ("--min-os", version.clone()));
        for (flag, value) in from.into_iter().chain(platforms).chain(systems) {
            words.extend([flag.into(), value]);
        }
        let words = words.iter().map(String::as_str).chain(more.iter().copied());
        format!("mlstore init {}", shlex::try_join(words).unwrap_or_default())
    }

    /// A failed `init` leaves no `mlstore.toml`, which is where the usual hints lead.
    fn advise(&self, error: Error) -> Error {
        if let Some(version) = error.find::<NeedsNewerSystem>().map(|it| it.version.clone()) {
            let mut others = self.min_os.to_vec();
            others.retain(|other| Os::of_version(other) != Os::of_version(&version));
            let command = Start { min_os: &others, ..*self }.command(&["--min-os", &version]);
            return error.without_hints().hint(format!("run `{command}`"));
        }
        // Written into a project, such a name would stop every later command.
        if error.find::<UnknownPackage>().is_some() {
            return error;
        }
        let command = self.command(&["--no-lock"]);
        error.hint(format!("to change the project first, `{command}` writes its `mlstore.toml`"))
    }
}

pub fn init(context: &Context, folder: &Path, start: &Start) -> Result<()> {
    if let Some(path) = start.from
        && let Some(converted) = pixi::convert(path, folder, start.platforms)?
    {
        return init_from_pixi(context, folder, start, &converted);
    }
    let pyproject = start.from.filter(|path| files::name(path) == "pyproject.toml");
    let list = start.from.filter(|_| pyproject.is_none());
    let imported = list.map(|path| Imported::read(path, folder)).transpose()?;
    let machine = [context.settings.machine];
    let of_file = imported.as_ref().map_or(&[][..], |imported| &imported.platforms);
    let platforms = [start.platforms, of_file].into_iter().find(|list| !list.is_empty());
    let platforms = platforms.unwrap_or(&machine);
    let mut edit = ProjectEdit::start(folder, |folder| Project::new(folder, platforms))?;
    let project = &mut edit.project;
    start.min_os.iter().try_for_each(|version| project.set_min_os(version))?;
    start.packages.iter().try_for_each(|package| project.add(DEFAULT_ENVIRONMENT, package))?;
    if let Some(path) = pyproject {
        follow(context, project, path)?;
    } else if let Some(imported) = imported {
        take_over(context, project, &imported)?;
    }
    if start.no_lock {
        return edit.finish_unlocked(context);
    }
    save(context, edit).map_err(|error| start.advise(error))?;
    if let Some(name) = Project::importable_in(folder).filter(|_| start.from.is_none()) {
        context.reporter.note(&format!(
            "`{name}` is not used; to start from it, delete `mlstore.toml` and run this \
             command again with `--from {name}`"
        ));
    }
    Ok(())
}

fn init_from_pixi(
    context: &Context,
    folder: &Path,
    start: &Start,
    converted: &pixi::Converted,
) -> Result<()> {
    let mut edit = ProjectEdit::start(folder, |folder| Project::new(folder, &[]))?;
    for line in &converted.left {
        context.reporter.warn(&format!("not carried over from pixi: {line}"));
    }
    let project = &mut edit.project;
    project.edit(|document| {
        document.clone_from(&converted.document);
        Ok(())
    })?;
    start.min_os.iter().try_for_each(|version| project.set_min_os(version))?;
    start.packages.iter().try_for_each(|package| project.add(DEFAULT_ENVIRONMENT, package))?;
    if start.no_lock {
        return edit.finish_unlocked(context);
    }
    edit.start_from_other_locks(context)?;
    save(context, edit).map_err(|error| start.advise(error))
}

fn take_over(context: &Context, project: &mut Project, imported: &Imported) -> Result<()> {
    for line in &imported.left {
        context.reporter.warn(&format!("not carried over: {line}"));
    }
    project.take_over(imported)?;
    let needs_python = imported.items.iter().any(|item| item.kind == ItemKind::Requirement);
    if needs_python && !has_python(context, project)? {
        context.reporter.note(&format!(
            "the file names no Python, so `[conda]` gets `{DEFAULT_PYTHON}`; \
             a SPEC would choose another"
        ));
        project.add(DEFAULT_ENVIRONMENT, &format!("conda:{DEFAULT_PYTHON}"))?;
    }
    Ok(())
}

fn follow(context: &Context, project: &mut Project, path: &Path) -> Result<()> {
    let file = PyProject::read(&std::path::absolute(path)?.with_file_name(""))?;
    if !file.exists() {
        bail!("there is no `{}`", path.display());
    }
    let workspace = Workspace::around(&file)?;
    if !has_python(context, project)? {
        let python = python_for(context, &file, &workspace)?;
        context.reporter.note(&format!(
            "the project gets `{python}`; `mlstore add python@VERSION` chooses another"
        ));
        project.add(DEFAULT_ENVIRONMENT, &python)?;
    }
    let mut unread = Vec::from_iter(file.unread_tables());
    let other_locks = ["poetry.lock", "pdm.lock", "pixi.lock"];
    unread.extend(other_locks.into_iter().filter(|name| file.folder.join(name).exists()));
    for name in unread {
        context.reporter.warn(&format!("not carried over: `{name}`, which uv does not read"));
    }
    project.follow(DEFAULT_ENVIRONMENT, &file.folder)?;
    // As with uv, a command in a member's folder gets what that member needs.
    for member in workspace.members.iter().filter(|_| file.is_workspace_root()) {
        if let Some(name) = member.name().filter(|_| member.folder.starts_with(&project.folder)) {
            let name = name.to_string();
            let ending = if name == DEFAULT_ENVIRONMENT { "-member" } else { "" };
            project.follow(&(name + ending), &member.folder)?;
        }
    }
    Ok(())
}

/// That of `.python-version`. Else, of the catalogue's that the whole workspace allows, the newest
/// of those for which `uv.lock` has the most wheels.
fn python_for(context: &Context, file: &PyProject, workspace: &Workspace) -> Result<String> {
    let wanted = VersionFile::find(&file.folder, &workspace.root.folder)?;
    if let Some(wanted) = wanted.as_ref().filter(|wanted| wanted.is_free_threaded) {
        return Ok(format!("conda:python {}.* *_cp3*t", wanted.version));
    }
    let mut all = context.catalogue.all();
    all.retain(|manifest| manifest.name == "python");
    let is_allowed = |series: &&String| {
        let spec = Spec { version: Some(series.to_string()), ..Spec::named("python") };
        let plan = plan(context, Request::read_only(&[spec])).unwrap_or_default();
        plan.root_nodes().filter_map(|node| node.recipe.python_version()).any(|version| {
            wanted.as_ref().is_none_or(|wanted| wanted.allows(version))
                && workspace.projects().all(|file| file.allows_python(version))
        })
    };
    let lock = workspace.lock()?.as_ref().map(UvLock::parse).transpose()?.unwrap_or_default();
    let allowed = all.iter().rev().map(|manifest| &manifest.version).filter(is_allowed);
    if let Some(series) = allowed.min_by_key(|series| lock.lacking_wheels(series)) {
        return Ok(format!("python@{series}"));
    }
    let ranges = workspace.projects().filter_map(PyProject::requires_python);
    let ranges =
        ranges.map(|it| python_version::standard_form(it.rsplit('|').next().unwrap_or(it)));
    let Some(wanted) = wanted else {
        let all = Vec::from_iter(ranges).join(",");
        return Ok(format!("conda:python {}", python_version::conda_form(&all)));
    };
    let versions = [wanted.version.clone(), format!("{}.99", wanted.version)];
    let refuses = |file: &&PyProject| !versions.iter().any(|it| file.allows_python(it));
    if let Some(file) = workspace.projects().find(refuses) {
        bail!(
            "`{}` asks for Python {}, and `{}` requires {}",
            wanted.name, wanted.version, file.text.name, file.requires_python().unwrap_or_default();
            "change one of the two"
        );
    }
    Ok(format!("conda:python {}.*", wanted.version))
}

fn has_python(context: &Context, project: &Project) -> Result<bool> {
    let platform = project.platforms(DEFAULT_ENVIRONMENT, context.settings.machine)[0];
    let file = project.resolve(DEFAULT_ENVIRONMENT, platform)?;
    if file.conda.packages.iter().any(|text| CondaPin::name_in(text) == "python") {
        return Ok(true);
    } else if file.packages.is_empty() {
        return Ok(false);
    }
    let plan =
        plan(context, Request { platform: Some(platform), ..Request::read_only(&file.packages) })?;
    let needed = plan.closure(&plan.roots, &[Edge::Run]);
    Ok(needed.into_iter().any(|id| plan[id].recipe.python_version().is_some()))
}
