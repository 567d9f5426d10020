//! A `[python]` table → pins.

use std::path::Path;

use mlstore_store::{Store, files};

use super::folders::folder_digest;
use super::indexes::Indexes;
use super::markers::Markers;
use super::places::Places;
use super::provided::{Installed, Provided};
use super::pylock::Solved;
use super::question::Memory;
use super::uv::Uv;
use super::wheel_name::Interpreter;
use crate::catalogue::Catalogue;
use crate::error::{Result, WithContext, bail};
use crate::model::{
    Distribution, PinOrigin, PythonPin, PythonPins, Recipe, python_series, system_version,
};
use crate::net::Downloader;
use crate::paths::relative;
use crate::project::python_version::VersionFile;
use crate::project::{PyProject, Workspace};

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
    /// All are to take their newest versions.
    pub is_update: bool,
    pub memory: &'a Memory,
}

pub struct Solver<'a> {
    pub problem: &'a Problem<'a>,
    /// That of the problem's `pyproject.toml`.
    pub workspace: Option<&'a Workspace>,
    pub places: &'a Places,
    pub markers: Markers,
    /// What the interpreter's conda set has.
    pub installed: &'a [Installed],
    pub uv: &'a dyn Uv,
    pub indexes: &'a Indexes<'a>,
    pub downloader: &'a Downloader<'a>,
    pub store: &'a Store,
    pub catalogue: &'a Catalogue,
}

impl Solver<'_> {
    /// An index's page that uv has kept may lack the latest files. So it never decides an update, a
    /// failure, or a change to what is locked.
    pub fn solve(&self) -> Result<PythonPins> {
        self.check_python()?;
        let Problem { is_update, upgraded, memory, .. } = self.problem;
        if *is_update || !upgraded.is_empty() {
            self.uv.forget()?;
        }
        let outcome = self.solve_once();
        if outcome.as_ref().is_ok_and(|pins| !self.moves_any(pins)) || !self.uv.forget()? {
            return outcome;
        }
        memory.forget_answers();
        self.solve_once()
    }

    /// Whether `pins` have another version or file of something that was locked.
    fn moves_any(&self, pins: &PythonPins) -> bool {
        let Problem { earlier, preferred, .. } = self.problem;
        let differ = |old: &[PythonPin], new: &[PythonPin]| {
            let is_other = |pin: &PythonPin| old.iter().any(|it| it.name == pin.name && it != pin);
            new.iter().filter(|pin| pin.is_from_index()).any(is_other)
        };
        let is_unwanted = |pin: &PythonPin| {
            preferred.iter().any(|(name, version)| *name == pin.name && *version != pin.version)
        };
        let mut builds =
            pins.sdist.iter().filter_map(|(name, it)| Some((earlier.sdist.get(name)?, it)));
        differ(&earlier.files, &pins.files)
            || pins.files.iter().filter(|pin| pin.is_from_index()).any(is_unwanted)
            || builds.any(|(old, new)| {
                differ(&old.requirements, &new.requirements)
                    || differ(&old.cross_requirements, &new.cross_requirements)
            })
    }

    fn solve_once(&self) -> Result<PythonPins> {
        let mut pins = PythonPins::default();
        for solved in self.choose()?.iter().filter(|solved| !self.is_provided(&solved.name)) {
            pins.files.push(self.pin(solved)?);
        }
        // uv installs only a project with a build system. That decides where the team uses uv.
        let uses_uv =
            self.workspace.is_some_and(|it| it.lock_path().exists() || !it.members.is_empty());
        if let Some(file) = self.problem.pyproject.filter(|file| file.is_package() && !uses_uv)
            && let Some(name) = file.name()
        {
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

    fn check_python(&self) -> Result<()> {
        let Problem { recipe, provided, pyproject, .. } = self.problem;
        let Provided { interpreter, version, .. } = provided;
        let Some((own, workspace)) = pyproject.zip(self.workspace) else { return Ok(()) };
        if let Some(file) = workspace.projects().find(|file| !file.allows_python(version)) {
            bail!(
                "`{}` requires Python {}, and `{}` has {version}",
                file.text.name, file.requires_python().unwrap_or_default(), interpreter.spec;
                "choose another with `mlstore add python@VERSION`"
            );
        }
        // A Python that `mlstore.toml` names is like uv's `--python`.
        let wanted = VersionFile::find(&own.folder, &workspace.root.folder).ok().flatten();
        if let Some(file) =
            wanted.filter(|it| !it.allows(version) && recipe.spec.variants.is_empty())
        {
            let VersionFile { name, version: wanted, .. } = file;
            self.warn_once(&format!(
                "`{name}` asks for Python {wanted}, and `mlstore.toml` for {version}, which is used"
            ));
        }
        Ok(())
    }

    /// An old version often lacks a wheel only for this Python, and then does not compile either.
    fn tell_of_new_sdist(&self, pin: &PythonPin) {
        let Problem { recipe, provided, earlier, .. } = self.problem;
        let (may_be_wheel, _) = self.allowed_forms(&pin.name, false);
        if !pin.is_from_index() || !may_be_wheel || earlier.files.contains(pin) {
            return;
        }
        let PythonPin { name, version, .. } = pin;
        let platform = recipe.spec.platform;
        let newer = self.newer_system_for(&self.indexes.release(pin, version));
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

    /// Whether the environment has it from conda, or from another package.
    pub(super) fn is_provided(&self, name: &Distribution) -> bool {
        self.is_installed(name) || self.problem.provided.distributions.contains_key(name)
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
        let local = solved.local_path();
        if let Some((path, (_, editable))) = solved.copied_from.as_ref().zip(local) {
            return self.pin_folder(solved.name.clone(), path, editable);
        } else if let Some((path, _)) = local.filter(|(path, _)| path.is_dir()) {
            bail!(
                "`{}` is named by a path of this machine, `{}`", solved.name, path.display();
                "name it from the project's folder, as `./FOLDER`"
            );
        } else if let Some(pin) = solved.pin_by_address(self.downloader)? {
            return Ok(pin);
        }
        let (may_be_wheel, _) = self.allowed_forms(&solved.name, false);
        solved.pin(&self.interpreter(), may_be_wheel, self.indexes, &self.problem.earlier.files)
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
            sha256: folder_digest(top, editable, *pyproject)?,
            origin: PinOrigin::Folder { path, editable },
        })
    }
}
