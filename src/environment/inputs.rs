//! The files on which a project's environment depends, beside `mlstore.toml` and the lock.

use std::path::{Path, PathBuf};

use crate::catalogue::local_files;
use crate::error::Result;
use crate::plan::Plan;
use crate::project::{Project, inputs};
use crate::python;
use crate::settings::Settings;

/// Those that can be named without reading anything, and so also while one has an error. A folder
/// stands for the names in it.
pub fn of_folder(project: Option<&Path>, settings: &Settings) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(project.map(|it| it.join("pyproject.toml")));
    for folder in project.map(|it| it.join("manifests")).iter().chain(&settings.manifests) {
        let items = walkdir::WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
        paths.push(folder.clone());
        paths.extend(items.flatten().map(walkdir::DirEntry::into_path));
    }
    paths
}

/// Those that only the plan tells of.
pub fn of_plan(project: &Project, plan: &Plan) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for recipe in plan.nodes().iter().map(|node| &node.recipe) {
        for source in recipe.project_sources() {
            paths.extend(inputs::watched(&project.folder, source)?);
        }
        paths.extend(local_files::watched(recipe));
        if recipe.is_own() {
            paths.extend(recipe.paths.keys().map(|path| project.folder.join(path)));
            paths.extend(python::folder_inputs(recipe)?);
        }
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}
