//! A manifest resolved for one platform and its variants, with its files and pins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::pins::{CondaPin, Pins};
use super::platform::Platform;
use super::python_pin::PythonPin;
use super::revision::Revision;
use super::source::{Download, InProject, Location, Source};
use super::spec::Id;
use super::table::is_default;
use super::target::Target;

/// The packages that a project's own tables become.
pub const OWN_CONDA: &str = "project-conda";
pub const OWN_PYTHON: &str = "project-python";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recipe {
    pub spec: Id,
    /// Set if it is cross-compiled. The lock has it, so that every machine works out one key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub build_platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifest: Manifest,
    /// The hash of each patch and `path` source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: BTreeMap<RelPath, Digest>,
    /// The text of those that lie in no `folder`. Those that start with `#!` are programs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<RelPath, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Pins,
    /// Filled in for a plan, and never in a lock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Option<ProjectFiles>,
    /// Where the manifest lies on this machine.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    /// On a builder: the folder with the copies of its local sources, each under its number.
    #[serde(skip)]
    pub copies: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PackageKind {
    Unpacked,
    CondaSet,
    Wheel,
    Compiled,
    CompiledWheel,
    /// A built wheel whose Python code is read from the project.
    Editable,
}

impl PackageKind {
    pub fn is_compiled(self) -> bool {
        matches!(self, Self::Compiled | Self::CompiledWheel | Self::Editable)
    }

    pub fn is_wheel(self) -> bool {
        matches!(self, Self::Wheel | Self::CompiledWheel | Self::Editable)
    }
}

/// The project whose files are among a recipe's sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProjectFiles {
    pub folder: PathBuf,
    /// The hash of each source, under its label.
    pub digests: BTreeMap<String, Digest>,
}

/// What is of this machine is left out, so that a recipe equals what a lock has stored of it.
impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        let Self {
            spec,
            build_platform,
            manifest,
            paths,
            files,
            pins,
            project: _,
            folder: _,
            copies: _,
        } = self;
        *spec == other.spec
            && *build_platform == other.build_platform
            && *manifest == other.manifest
            && *paths == other.paths
            && *files == other.files
            && *pins == other.pins
    }
}

impl Recipe {
    pub fn new(spec: Id, manifest: Manifest) -> Self {
        Self {
            spec,
            build_platform: None,
            manifest,
            paths: BTreeMap::new(),
            files: BTreeMap::new(),
            pins: Pins::default(),
            project: None,
            folder: None,
            copies: None,
        }
    }

    /// Whether it stands for a project's own `[conda]` or `[python]` table.
    pub fn is_own(&self) -> bool {
        [OWN_CONDA, OWN_PYTHON].contains(&self.spec.name.as_str())
    }

    pub fn python_pins(&self) -> &[PythonPin] {
        self.pins.python.as_ref().map_or(&[], |pins| &pins.files)
    }

    pub fn target(&self) -> Target {
        let host = &self.manifest.host;
        let mut target = Target::baseline(self.spec.platform);
        target.min_os = host.min_os.clone().unwrap_or(target.min_os);
        target.cpu = host.cpu.clone();
        target.cuda = host.cuda.clone();
        target
    }

    /// Where its build script runs.
    pub fn builds_on(&self) -> Platform {
        self.build_platform.unwrap_or(self.spec.platform)
    }

    pub fn conda_pins(&self) -> &[CondaPin] {
        self.pins.conda.as_ref().map_or(&[], |pins| &pins.files)
    }

    /// The version of the Python that the package puts on `PATH`.
    pub fn python_version(&self) -> Option<&str> {
        let mut packages = self.conda_pins().iter().map(CondaPin::package);
        let (_, version) = packages.find(|(name, _)| *name == "python")?;
        let is_exported =
            self.kind() == PackageKind::CondaSet && self.manifest.layout.keeps("bin/python3");
        is_exported.then_some(version)
    }

    pub fn has_free_threaded_python(&self) -> bool {
        let is_it = |pin: &CondaPin| {
            let abi = pin.build().rsplit('_').next().unwrap_or_default();
            pin.package().0 == "python" && abi.starts_with("cp3") && abi.ends_with('t')
        };
        self.conda_pins().iter().any(is_it)
    }

    /// Whether builds that depend on it run its conda set's activation scripts.
    pub fn activates_builds(&self) -> bool {
        self.conda_revision() >= Some(Revision::ACTIVATION)
    }

    /// Whether its conda packages are laid out as conda does it, and not by name.
    pub fn follows_dependency_order(&self) -> bool {
        self.conda_revision() >= Some(Revision::OWNERS_RULES)
    }

    pub fn conda_revision(&self) -> Option<Revision> {
        self.pins.conda.as_ref().map(|pins| pins.revision)
    }

    pub fn kind(&self) -> PackageKind {
        match (self.manifest.build.is_some(), self.manifest.export.wheel.is_some()) {
            _ if self.project_sources().any(|source| source.editable) => PackageKind::Editable,
            (true, true) => PackageKind::CompiledWheel,
            (true, false) => PackageKind::Compiled,
            _ if !self.conda_pins().is_empty() => PackageKind::CondaSet,
            (false, true) => PackageKind::Wheel,
            (false, false) => PackageKind::Unpacked,
        }
    }

    /// `None` for a path, and while the hash of a publisher's file or a commit is not recorded.
    pub fn download_of(&self, source: &Source) -> Option<Download> {
        match &source.location {
            Location::Remote(download) => Some(download.clone()),
            Location::Published(file) => {
                let sha256 = self.pins.checksums.get(&file.checksums_key())?;
                Some(Download::new(file.addresses.clone(), *sha256))
            }
            Location::Git(commit) => Some(Download::of_commit(
                commit,
                *self.pins.checksums.get(&commit.checksums_key())?,
            )),
            Location::Path(_) | Location::Project { .. } => None,
        }
    }

    /// The pinned files, but for those of a fetch step.
    pub fn downloads(&self) -> Vec<Download> {
        let sources = self.manifest.source.iter().filter_map(|source| self.download_of(source));
        sources.chain(self.conda_pins().iter().map(CondaPin::download)).collect()
    }

    pub fn project_sources(&self) -> impl Iterator<Item = &InProject> {
        self.manifest.source.iter().filter_map(|source| match &source.location {
            Location::Project(source) => Some(source),
            _ => None,
        })
    }

    pub fn reads_project(&self) -> bool {
        self.project_sources().next().is_some()
    }

    /// The user's folder, of which its build has a copy.
    pub fn own_folder(&self) -> Option<PathBuf> {
        let source = self.project_sources().next()?;
        Some(crate::paths::without_dots(&self.project.as_ref()?.folder.join(&source.path)))
    }

    /// Whether a source is in the project or beside the manifest.
    pub fn has_local_sources(&self) -> bool {
        let is_beside = |source: &Source| matches!(source.location, Location::Path(_));
        self.reads_project() || self.manifest.source.iter().any(is_beside)
    }

    pub fn is_editable(&self) -> bool {
        self.kind() == PackageKind::Editable
    }

    /// Whether it stays on the machine that has built it: it is editable, and has nothing compiled.
    pub fn is_private(&self) -> bool {
        self.is_editable() && !self.pins.has_compiler
    }

    pub fn stop_being_editable(&mut self) {
        for source in &mut self.manifest.source {
            if let Location::Project(InProject { editable, .. }) = &mut source.location {
                *editable = false;
            }
        }
    }

    /// The patches and `path` sources, which lie beside the manifest.
    pub fn named_paths(&self) -> Vec<RelPath> {
        let mut paths = Vec::new();
        for source in &self.manifest.source {
            if let Location::Path(path) = &source.location {
                paths.push(path.clone());
            }
            paths.extend(source.patches.iter().cloned());
        }
        paths.extend(self.manifest.python.sdist.values().flat_map(|sdist| sdist.patches.clone()));
        paths
    }
}
