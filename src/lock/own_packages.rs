//! The packages that a project's own `[conda]` and `[python]` tables become.

use std::path::Path;

use crate::catalogue::{Catalogue, local_files};
use crate::error::Result;
use crate::model::{Id, Manifest, OWN_CONDA, OWN_PYTHON, Platform, Recipe, Spec};
use crate::project::{DEFAULT_ENVIRONMENT, ProjectFile};

/// An environment has one Python, and conda packages must be solved together with it. So a package
/// that is only an interpreter moves into the project's set, if that has one.
pub fn join_conda_sets(file: &mut ProjectFile, platform: Platform, catalogue: &Catalogue) {
    if file.conda.packages.is_empty() {
        return;
    }
    let joining = |spec: &Spec| {
        let manifest = catalogue.find(spec).ok()?.manifest(platform, &spec.variants).ok()?;
        let is_here = spec.platform.is_none_or(|own| own == platform);
        Some(manifest.conda).filter(|conda| conda.joins && is_here)
    };
    file.packages.retain(|spec| match joining(spec) {
        Some(conda) => {
            file.conda.packages.extend(conda.packages);
            false
        }
        None => true,
    });
}

pub fn id(name: &str, environment: &str, platform: Platform) -> Id {
    let variants = (environment != DEFAULT_ENVIRONMENT).then(|| environment.into());
    Id {
        name: name.into(),
        platform,
        version: "0".into(),
        variants: variants.into_iter().collect(),
    }
}

fn recipe(
    name: &str,
    source: &str,
    file: &ProjectFile,
    environment: &str,
    platform: Platform,
) -> Recipe {
    let id = id(name, environment, platform);
    let description = format!("A project's own packages from {source}");
    Recipe::new(id, Manifest { description, host: file.host.clone(), ..Manifest::default() })
}

pub fn conda(file: &ProjectFile, environment: &str, platform: Platform) -> Option<Recipe> {
    let mut own = recipe(OWN_CONDA, "conda-forge", file, environment, platform);
    own.manifest.conda = file.conda.clone();
    Some(own).filter(|_| !file.conda.packages.is_empty())
}

/// `beside` are the environment's other packages.
pub fn python(
    file: &ProjectFile,
    environment: &str,
    platform: Platform,
    folder: &Path,
    beside: Vec<Spec>,
) -> Result<Option<Recipe>> {
    if !file.python.asks_for_any() {
        return Ok(None);
    }
    let mut own = recipe(OWN_PYTHON, "PyPI", file, environment, platform);
    own.folder = Some(folder.into());
    own.manifest.python = file.python.clone();
    own.manifest.deps.run.specs = beside;
    local_files::hash(&mut own)?;
    Ok(Some(own))
}
