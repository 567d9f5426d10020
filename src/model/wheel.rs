//! A pinned wheel as a package of its own, so that stores and caches share it.
//!
//! A lock of version 2 has only the pin, so what this gives must never change its key.

use super::manifest::Manifest;
use super::platform::Platform;
use super::python_pin::{PinOrigin, PythonPin};
use super::recipe::Recipe;
use super::source::{InProject, Location, Source};
use super::spec::Id;
use crate::error::Result;

const WHEEL_FOLDER: &str = "wheel";
/// A prefix's name has room for this much of a package's name and version together.
const MAX_LABEL_BYTES: usize = 63;

/// The name of a distribution's package.
pub fn python_package_name(distribution: impl std::fmt::Display) -> String {
    format!("pypi-{distribution}")
}

impl Recipe {
    /// For a Python package that is built, which has no manifest: where its settings go.
    pub fn where_settings_go(&self) -> Option<String> {
        let name = self.spec.name.strip_prefix(&python_package_name(""))?;
        self.manifest.build.as_ref()?;
        Some(format!("the settings of this build go under `[python.sdist.{name}]`"))
    }
}

impl PythonPin {
    /// `tag` tells apart the files, or the builds, of one version.
    pub fn id(&self, platform: Platform, tag: String) -> Id {
        let version = self.version.replace(['+', '!'], "_");
        let room = MAX_LABEL_BYTES.saturating_sub(version.len());
        let name = python_package_name(&self.name).chars().take(room).collect();
        Id { name, platform, version, variants: [tag].into() }
    }

    pub fn source(&self) -> Source {
        let path = match &self.origin {
            PinOrigin::Folder { path, .. } => path.clone(),
            _ => String::new(),
        };
        let in_project =
            Location::Project(InProject { path, editable: self.is_editable(), history: false });
        Source::at(self.download().map_or(in_project, Location::Remote))
    }

    pub fn is_from_index(&self) -> bool {
        use PinOrigin::{FlatIndex, Index, MainIndex};
        matches!(self.origin, MainIndex | Index { .. } | FlatIndex { .. })
    }

    pub fn is_editable(&self) -> bool {
        matches!(self.origin, PinOrigin::Folder { editable: true, .. })
    }

    pub fn description(&self) -> String {
        let place = match &self.origin {
            PinOrigin::MainIndex => "PyPI",
            PinOrigin::Index { url, .. } | PinOrigin::FlatIndex { url, .. } => url,
            PinOrigin::Address(url) => url,
            PinOrigin::Git(git) => return format!("{} from {}", self.name, git.url),
            PinOrigin::Folder { path, .. } => return format!("{} from `{path}`", self.name),
        };
        format!("{} from {place}", self.file)
    }

    pub fn wheel_id(&self, platform: Platform) -> Id {
        self.id(platform, self.sha256.short()[..8].into())
    }

    pub fn wheel_recipe(&self, platform: Platform) -> Result<Recipe> {
        let mut manifest = Manifest { description: self.description(), ..Manifest::default() };
        manifest.source.push(Source { dest: Some(WHEEL_FOLDER.parse()?), ..self.source() });
        manifest.export.wheel = Some(WHEEL_FOLDER.parse()?);
        Ok(Recipe::new(self.wheel_id(platform), manifest))
    }
}
