//! What a `[python]` table is solved against.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use mlstore_store::{Digest, files};
use serde::{Deserialize, Serialize};

use super::wheel_name::WheelName;
use crate::error::Result;
use crate::model::{CondaPin, Distribution, Id, Manifest, Platform, Recipe, Requirement};
use crate::project::{PyProject, Workspace};

/// What the run dependencies of a package with a `[python]` table give it.
pub struct Provided {
    pub interpreter: Recipe,
    /// The interpreter's, such as `3.9.9`.
    pub version: String,
    /// The distributions that are there already as wheels, with their versions.
    pub distributions: BTreeMap<Distribution, String>,
}

/// A distribution that a conda package has put in the interpreter's prefix.
#[derive(Clone, Serialize, Deserialize)]
pub struct Installed {
    pub name: Distribution,
    pub version: String,
    pub conda_package: String,
    /// The lines of its metadata that say what its extras need. conda has seen to the rest.
    pub extras: Vec<String>,
}

impl Installed {
    fn stem(&self) -> String {
        format!("{}-{}", self.name.to_string().replace('-', "_"), self.version.replace('-', "_"))
    }

    /// Asks for its stand-in, which uv sees in the folder `seen`.
    pub(super) fn requirement(&self, seen: &Path) -> String {
        format!("{} @ file://{}/{}", self.name, seen.display(), self.wheel_name())
    }

    pub(super) fn wheel_name(&self) -> String {
        format!("{}-py3-none-any.whl", self.stem())
    }

    /// A wheel with only metadata. The index may lack that version, and its wheel may need other
    /// things than the conda package does.
    pub(super) fn write_stand_in(&self, folder: &Path) -> Result<()> {
        let Self { name, version, extras, .. } = self;
        let mut wheel =
            zip::ZipWriter::new(files::writable().open(folder.join(self.wheel_name()))?);
        for file in ["RECORD", "METADATA"] {
            let path = format!("{}.dist-info/{file}", self.stem());
            wheel.start_file(path, zip::write::SimpleFileOptions::default())?;
        }
        writeln!(wheel, "Metadata-Version: 2.1\nName: {name}\nVersion: {version}")?;
        extras.iter().try_for_each(|line| writeln!(wheel, "{line}"))?;
        Ok(wheel.finish().map(drop)?)
    }
}

impl Provided {
    /// Starts the line of a request that stands for `uv.lock` and the rest of a workspace.
    pub const WORKSPACE_LINE: &str = "uv.lock and workspace ";

    /// `recipes` come nearest first, as they are joined. `None` if none has a Python.
    pub fn by(recipes: &[&Recipe]) -> Option<Self> {
        let (interpreter, version) =
            recipes.iter().find_map(|recipe| Some((*recipe, recipe.python_version()?)))?;
        let solved = recipes.iter().filter_map(|recipe| recipe.pins.python.as_ref());
        let pinned = solved.flat_map(|pins| &pins.files);
        let pinned = pinned.map(|pin| (pin.name.clone(), pin.version.clone()));
        let downloads = interpreter.downloads();
        let wheels = downloads.iter().filter_map(|file| WheelName::parse(&file.name));
        let mut distributions = BTreeMap::new();
        for (name, version) in pinned.chain(wheels.map(|wheel| (wheel.name, wheel.version))) {
            distributions.entry(name).or_insert(version);
        }
        Some(Self { interpreter: interpreter.clone(), version: version.into(), distributions })
    }

    /// All that can change the solution of the recipe's table. A lock keeps it, to tell when it is
    /// stale.
    pub fn request(&self, recipe: &Recipe, pyproject: Option<&PyProject>) -> Result<Vec<String>> {
        let python = &recipe.manifest.python;
        let mut request = self.request_of_version_1(recipe);
        let set: String = self.interpreter.conda_pins().iter().map(ToString::to_string).collect();
        request.push(format!("beside the conda set {}", Digest::of(set).short()));
        request.extend(python.constraints.iter().map(|limit| format!("within {limit}")));
        request.extend(recipe.manifest.host.cuda.iter().map(|version| format!("CUDA {version}")));
        for index in &python.index {
            request.push(format!("index {}", Digest::of(serde_json::to_vec(index)?).short()));
        }
        if let Some(file) = pyproject {
            request.push(format!("pyproject.toml {}", file.dependency_digest()?.short()));
            let groups = python.groups.clone().unwrap_or_else(|| file.default_groups());
            request.extend(groups.iter().map(|name| format!("group {name}")));
            request.extend(python.extras.iter().map(|name| format!("extra {name}")));
            request.extend(file.is_package().then(|| "the project itself".into()));
            let others = Workspace::around(file)?.digest()?;
            request.extend(others.map(|it| format!("{}{}", Self::WORKSPACE_LINE, it.short())));
        }
        Ok(request)
    }

    /// Whether pins that a lock of version 1 has for `request` still hold.
    pub fn fits_version_1(&self, recipe: &Recipe, request: &[String]) -> bool {
        let python = &recipe.manifest.python;
        let is_plain = python.constraints.is_empty() && python.index.is_empty();
        is_plain
            && python.project.is_none()
            && recipe.manifest.host.cuda.is_none()
            && request == self.request_of_version_1(recipe)
    }

    fn request_of_version_1(&self, recipe: &Recipe) -> Vec<String> {
        let python = &recipe.manifest.python;
        let mut request: Vec<_> = python.requirements.iter().map(Requirement::to_string).collect();
        request.sort();
        let mut fixed = BTreeMap::from_iter(asked_for_by_name(&self.interpreter));
        fixed.extend(self.distributions.clone());
        let fixed: String =
            fixed.iter().map(|(name, version)| format!("{name}=={version} ")).collect();
        request.push(format!("for Python {} and {}", self.version, Digest::of(fixed).short()));
        if let Some(day) = python.exclude_newer.clone() {
            request.push(format!("as of {}", String::from(day)));
        }
        if let Some(version) = &recipe.manifest.host.min_os {
            request.push(format!("from system {version}"));
        }
        request.extend(python.no_binary.iter().map(|name| format!("compile {name}")));
        let replaced = python.replace.get(&recipe.spec.platform).into_iter().flatten();
        request.extend(replaced.map(|(name, other)| format!("replace {name} by {other}")));
        for (name, sdist) in &python.sdist {
            request.extend(
                sdist.requirements.iter().map(|other| format!("build {name} with {other}")),
            );
            request.extend(sdist.pure.then(|| format!("build {name} with no compiler")));
        }
        request
    }
}

/// The conda packages that version 1 took for distributions.
fn asked_for_by_name(interpreter: &Recipe) -> Vec<(Distribution, String)> {
    let asked_for = &interpreter.manifest.conda.packages;
    let mut installed = Vec::new();
    for pin in interpreter.conda_pins().iter().filter(|pin| pin.is_python_code()) {
        let (name, version) = pin.package();
        if asked_for.iter().any(|request| CondaPin::name_in(request) == name) {
            installed.extend(name.parse().ok().map(|name| (name, version.into())));
        }
    }
    installed
}

/// conda-forge's Python for `platform`, of that `version` and of the same kind as the provided one.
pub fn interpreter_recipe(provided: &Provided, version: String, platform: Platform) -> Recipe {
    let is_free_threaded = provided.interpreter.has_free_threaded_python();
    let build = if is_free_threaded { " *_cp3*t" } else { "" };
    let mut manifest = Manifest::default();
    manifest.conda.packages.push(format!("python {version}.*{build}"));
    let variants = [if is_free_threaded { "free-threaded" } else { "bare" }.into()].into();
    Recipe::new(Id { name: "python".into(), platform, version, variants }, manifest)
}
