//! A `[python]` table → pins, by asking uv.

use std::path::{Path, PathBuf};

use mlstore_store::{Store, files};

use super::failure::explain_failure;
use super::indexes::Indexes;
use super::places::{self, Places};
use super::provided::{Installed, Provided};
use super::pylock::Solved;
use super::uv::{self, Question, Uv, UvRun};
use super::wheel_name::{Interpreter, WheelName};
use crate::catalogue::Catalogue;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{
    Distribution, PinOrigin, PythonIndex, PythonPin, PythonPins, Recipe, Spec, python_series,
    system_version,
};
use crate::net::Downloader;
use crate::paths::{relative, without_dots};
use crate::project::PyProject;

const COMPILE: &str = r#"cd "$1" && shift
# Unless it is told so, git takes no branch from a shallow clone. And it copies only the branches
# of one, while uv keeps its commits under other names.
if git=$(command -v git); then
  mkdir -p ~/bin
  printf '#!/bin/sh\n[ "$1" != fetch ] || { shift; set -- fetch --update-shallow "$@"; }
    [ "$1" != clone ] || { shift; set -- clone -c "remote.origin.fetch=+refs/*:refs/all/*" "$@"; }
    exec "%s" "$@"' "$git" > ~/bin/git
  chmod +x ~/bin/git
  PATH=~/bin:$PATH
fi
exec uv pip compile --quiet --python "$(command -v python3)" "$@""#;
/// The manifest that names the distributions whose major version is that of their CUDA.
const CUDA_WHEELS: &str = "cuda-wheels";

/// One `[python]` table, and all that its solution depends on.
pub struct Problem<'a> {
    pub recipe: &'a Recipe,
    pub provided: &'a Provided,
    pub pyproject: Option<&'a PyProject>,
    /// The last solution. Its commits and build requirements stay where they can.
    pub earlier: &'a PythonPins,
    /// These versions stay where they can.
    pub preferred: &'a [(Distribution, String)],
    /// These take their newest versions, even if others must then move.
    pub upgraded: &'a [Distribution],
}

pub struct Solver<'a> {
    pub problem: &'a Problem<'a>,
    /// What the interpreter's conda set has.
    pub installed: &'a [Installed],
    pub uv: &'a dyn Uv,
    pub named_indexes: &'a [PythonIndex],
    pub indexes: &'a Indexes<'a>,
    pub downloader: &'a Downloader<'a>,
    pub store: &'a Store,
    pub catalogue: &'a Catalogue,
}

impl Solver<'_> {
    pub fn solve(&self) -> Result<PythonPins> {
        let Problem { recipe, provided, pyproject, .. } = self.problem;
        if let Some(file) = pyproject.filter(|file| !file.allows_python(&provided.version)) {
            bail!(
                "`{}` requires Python {}, and `{}` has {}",
                file.text.name,
                file.requires_python().unwrap_or_default(),
                provided.interpreter.spec,
                provided.version;
                "choose another with `mlstore add python@VERSION`"
            );
        }
        let mut pins = PythonPins::default();
        let answer = self.ask(&self.question()?, &Places::of(recipe, *pyproject)?, *pyproject)?;
        for solved in answer {
            if !provided.distributions.contains_key(&solved.name)
                && !self.is_installed(&solved.name)
            {
                pins.files.push(self.pin(&solved)?);
            }
        }
        if let Some(file) = pyproject.filter(|file| file.is_package()) {
            let name =
                file.name().context(|| format!("`{}` has no `project.name`", file.text.name))?;
            pins.files.retain(|pin| pin.name != name);
            pins.files.push(self.pin_folder(name, &file.folder, true)?);
        }
        pins.files.sort_by(|a, b| a.name.cmp(&b.name));
        for pin in pins.files.iter().filter(|pin| !pin.is_wheel()) {
            self.tell_of_new_sdist(pin);
            let tools = self
                .build_requirements(pin, &pins.files)
                .context(|| format!("the build requirements of {}", pin.description()))?;
            pins.sdist.insert(pin.name.clone(), tools);
        }
        Ok(pins)
    }

    /// An old version often lacks a wheel only for this Python, and then does not compile either.
    fn tell_of_new_sdist(&self, pin: &PythonPin) {
        let Problem { recipe, provided, earlier, .. } = self.problem;
        let is_asked_for = recipe.manifest.python.no_binary.contains(&pin.name);
        if !pin.is_from_index() || is_asked_for || earlier.files.contains(pin) {
            return;
        }
        let PythonPin { name, version, .. } = pin;
        let platform = recipe.spec.platform;
        let fits = |file: &str, system: &str| {
            let mut interpreter = self.interpreter();
            interpreter.target.min_os = system.into();
            WheelName::parse(file).and_then(|wheel| wheel.fitness(&interpreter)).is_some()
        };
        let newer = self.indexes.newer_system_for(pin, version, &recipe.target(), fits);
        self.downloader.reporter.note(&match newer {
            Some(system) => format!(
                "the wheels of {name} {version} for {platform} need {} {system} or later, so it \
                 will be built from its source\n\
                 hint: for a wheel, set `host.min-os = \"{system}\"` under `[platform.{platform}]`",
                platform.os.system_name()
            ),
            None => format!(
                "{name} {version} has no wheel for Python {} on {platform}, so it will be built \
                 from its source; another version of it, or of Python, may have one",
                python_series(&provided.version),
            ),
        });
    }

    pub(super) fn is_installed(&self, name: &Distribution) -> bool {
        self.installed.iter().any(|installed| installed.name == *name)
    }

    fn question(&self) -> Result<Question<'_>> {
        let Problem { recipe, provided, pyproject, preferred, upgraded, .. } = self.problem;
        let python = &recipe.manifest.python;
        let mut question = Question { installed: self.installed, ..Question::default() };
        // uv settles what comes first, and fits the rest to it.
        let from_index = |name: &&Distribution| {
            self.problem.earlier.files.iter().any(|pin| pin.name == **name && pin.is_from_index())
        };
        question.wanted.extend(upgraded.iter().filter(from_index).map(ToString::to_string));
        question.wanted.extend(python.requirements.iter().map(ToString::to_string));
        let fixed = provided.distributions.iter();
        question.constraints.extend(fixed.map(|(name, version)| format!("{name}=={version}")));
        question.constraints.extend(python.constraints.iter().map(ToString::to_string));
        question.constraints.extend(self.cuda_limits()?);
        question.preferred = preferred.to_vec();
        question.preferred.retain(|(name, _)| !upgraded.contains(name));
        question.flags.extend(python.no_binary.iter().map(|name| format!("--no-binary={name}")));
        if let Some(file) = pyproject {
            let groups = python.groups.clone().unwrap_or_else(|| file.default_groups());
            question.flags.push("pyproject.toml".into());
            question.flags.extend(groups.iter().map(|name| format!("--group={name}")));
            question.flags.extend(python.extras.iter().map(|name| format!("--extra={name}")));
        }
        for (name, other) in python.replace.get(&recipe.spec.platform).into_iter().flatten() {
            // A marker that never holds is how uv is told to drop a requirement.
            question.replaced.push(match other.name == *name {
                true => other.to_string(),
                false => format!("{name}; python_version < '0'"),
            });
            question.wanted.push(other.to_string());
        }
        Ok(question)
    }

    /// A driver runs what was built for its own major version of CUDA, or an older one.
    fn cuda_limits(&self) -> Result<Vec<String>> {
        let recipe = self.problem.recipe;
        let Some(cuda) = &recipe.manifest.host.cuda else { return Ok(Vec::new()) };
        let file = self.catalogue.find(&Spec::named(CUDA_WHEELS))?;
        let names = file.manifest(recipe.spec.platform, &[].into())?.python.constraints;
        let next = system_version(cuda)[0].saturating_add(1);
        Ok(names.iter().map(|name| format!("{name}<{next}")).collect())
    }

    pub(super) fn interpreter(&self) -> Interpreter {
        let Problem { recipe, provided, .. } = self.problem;
        Interpreter {
            minor: system_version(&provided.version)[1],
            target: recipe.target(),
            free_threaded: provided.interpreter.has_free_threaded_python(),
        }
    }

    fn pin(&self, solved: &Solved) -> Result<PythonPin> {
        let Problem { recipe, earlier, .. } = self.problem;
        let (_, seen) = self.uv.folder()?;
        let local = solved.local_path().and_then(|(path, editable)| {
            let copy = without_dots(&seen.join(path));
            let real = copy.strip_prefix(places::copy_of("/".as_ref(), &seen)).ok()?;
            Some((Path::new("/").join(real), editable))
        });
        if let Some((path, editable)) = local {
            return self.pin_folder(solved.name.clone(), &path, editable);
        } else if let Some((path, _)) = solved.local_path().filter(|(path, _)| path.is_dir()) {
            bail!(
                "`{}` is named by a path of this machine, `{}`", solved.name, path.display();
                "name it from the project's folder, as `./FOLDER`"
            );
        } else if let Some(pin) = solved.pin_by_address(self.downloader)? {
            return Ok(pin);
        }
        let may_be_wheel = !recipe.manifest.python.no_binary.contains(&solved.name);
        solved.pin(&self.interpreter(), may_be_wheel, self.indexes, &earlier.files)
    }

    fn pin_folder(&self, name: Distribution, top: &Path, editable: bool) -> Result<PythonPin> {
        let Problem { recipe, pyproject, .. } = self.problem;
        if !recipe.is_own() {
            bail!("`{name}` is a folder, which only a project can require");
        }
        let path = relative(&recipe.folder.clone().unwrap_or_default(), top);
        let (file, version) = match top.is_file() {
            true => (files::name(top), files::name(top).split('-').nth(1).map(String::from)),
            false => ("folder", PyProject::read(top)?.version().map(String::from)),
        };
        if top.is_file() && !file.ends_with(".whl") {
            bail!("`{path}` is neither a folder nor a wheel"; "unpack it");
        }
        Ok(PythonPin {
            name,
            version: version.unwrap_or("0".into()),
            file: file.parse()?,
            size: 0,
            sha256: places::folder_digest(top, editable, *pyproject)?,
            origin: PinOrigin::Folder { path, editable },
        })
    }

    /// Empties uv's folder, where an sdist's code may have left anything, and gives a run that
    /// reaches the indexes.
    pub(super) fn start_run(&self, script: &'static str) -> Result<(UvRun, PathBuf, PathBuf)> {
        let (folder, seen) = self.uv.folder()?;
        files::remove(&folder)?;
        let mut access = self.indexes.for_uv()?;
        let users = access.config.remove("index").and_then(|list| list.as_array().cloned());
        // The pages link to the explicit indexes, whose logins uv learns only from their tables.
        let tied = self.problem.recipe.manifest.python.index.len();
        self.indexes.write_tied_pages(tied, &folder.join("tied"))?;
        if folder.join("tied").exists() {
            access.env.insert("UV_INDEX".into(), format!("file://{}/tied", seen.display()));
        }
        let named = self.named_indexes.iter().map(uv::index_table);
        let indexes: Vec<_> = named.chain(users.unwrap_or_default()).collect();
        access.config.insert("index".into(), indexes.into());
        uv::add_sdist_settings(&mut access.config, self.problem.recipe)?;
        let config = access.config.to_string();
        files::write_unflushed(&folder.join("config/uv/uv.toml"), config.as_bytes())?;
        let mut run =
            UvRun { script, env: access.env, readable: access.readable, ..UvRun::default() };
        let settings = [
            ("XDG_CONFIG_HOME", seen.join("config").display().to_string()),
            ("MACOSX_DEPLOYMENT_TARGET", self.problem.recipe.target().min_os),
            ("UV_PYTHON_DOWNLOADS", "never".into()),
            ("UV_NO_PROGRESS", "1".into()),
            ("NO_COLOR", "1".into()),
        ];
        run.env.extend(settings.map(|(name, value)| (name.into(), value)));
        Ok((run, folder, seen))
    }

    pub(super) fn ask(
        &self,
        question: &Question,
        places: &Places,
        pyproject: Option<&PyProject>,
    ) -> Result<Vec<Solved>> {
        let recipe = self.problem.recipe;
        let mut outcome = self.ask_once(question, places, pyproject, false)?;
        let mut tables = recipe.manifest.python.sdist.values();
        // Those packages can be large, so they come only for a build that fails without them.
        if outcome.as_ref().is_err_and(|output| output.contains("Failed to build"))
            && tables.any(|sdist| sdist.deps != Default::default())
        {
            outcome = self.ask_once(question, places, pyproject, true)?;
        }
        Solved::all(&outcome.map_err(|output| self.explain(&output))?)
    }

    /// The inner result is uv's answer, or what it printed in failing.
    fn ask_once(
        &self,
        question: &Question,
        places: &Places,
        pyproject: Option<&PyProject>,
        needs_build_deps: bool,
    ) -> Result<Result<String, String>> {
        let Problem { recipe, provided, earlier, upgraded, .. } = self.problem;
        let (mut run, folder, seen) = self.start_run(COMPILE)?;
        run.needs_build_deps = needs_build_deps;
        let mut kept = earlier.files.clone();
        kept.retain(|pin| !upgraded.contains(&pin.name));
        places.hand_over((&folder, &seen), &kept, self.downloader, &mut run)?;
        // uv reads a project's settings, and the paths in requirements, from where it starts.
        let own = recipe.folder.clone().unwrap_or_default();
        let start = pyproject.map_or(&own, |file| &file.folder);
        files::create_folder(&places::copy_of(start, &folder))?;
        run.arguments.push(places::copy_of(start, &seen).display().to_string());
        let mut question = question.clone();
        for line in &mut question.wanted {
            *line = with_path_from(line, &relative(start, &own));
        }
        run.arguments.extend(question.write_to(&folder, &seen)?);
        run.arguments.extend(uv::target_flags(recipe, &provided.version));
        match self.uv.run(run)? {
            Ok(()) => read_answer(&folder, uv::ANSWER).map(Ok),
            Err(output) => {
                let copies = places::copy_of("/".as_ref(), &seen).display().to_string();
                Ok(Err(output.replace(copies.trim_end_matches('/'), "")))
            }
        }
    }

    /// uv does not know why it may have only one version of what conda has installed.
    fn explain(&self, output: &str) -> Error {
        let words: Vec<_> =
            output.split(|c: char| c.is_whitespace() || "=<>![".contains(c)).collect();
        let is_conflict = output.contains("No solution found");
        let blamed = |it: &&Installed| is_conflict && words.contains(&it.name.to_string().as_str());
        let error = explain_failure(output, self.problem.recipe.spec.platform);
        self.installed.iter().filter(blamed).fold(error, |error, installed| {
            let Installed { name, version, conda_package, .. } = installed;
            error.hint(format!(
                "{name} is fixed at {version} by the conda package `{conda_package}` of `{}`; \
                 `mlstore add 'conda:{conda_package} VERSION'` asks for another",
                self.problem.provided.interpreter.spec
            ))
        })
    }
}

/// `line`, with any folder that it names reached by way of `way`.
fn with_path_from(line: &str, way: &str) -> String {
    let requirement = line.parse::<crate::model::Requirement>().ok();
    match requirement.as_ref().and_then(|requirement| requirement.place()) {
        Some(path) if path.starts_with('.') && way != "." => {
            line.replacen(path, &format!("{way}/{path}"), 1)
        }
        _ => line.into(),
    }
}

/// An sdist's code has run in `folder`, and may have left a link.
pub(super) fn read_answer(folder: &Path, name: &str) -> Result<String> {
    let answer = folder.join(name);
    if !fs_err::symlink_metadata(folder)?.is_dir() || !fs_err::symlink_metadata(&answer)?.is_file()
    {
        bail!("uv's answer is no plain file");
    }
    Ok(fs_err::read_to_string(answer)?)
}
