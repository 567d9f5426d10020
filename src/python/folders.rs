//! What a lock records of a requirement that is a folder, and whether that still holds.

use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};

use super::cargo_files::digest_of_cargo_files;
use crate::error::Result;
use crate::model::{Distribution, PinOrigin, PythonPin, PythonPins, Recipe, Revision, SdistPins};
use crate::paths::without_dots;
use crate::project::{self, BuildFiles, PyProject, Sources, Workspace, file_kinds};

/// The top of the repository, if the package lies below that and its build looks beyond itself.
pub fn outer_top(package: &Sources, is_git_asked: bool) -> Option<PathBuf> {
    let top = &package.repository.as_ref()?.top;
    (*top != package.top && (is_git_asked || project::reaches_out(package))).then(|| top.clone())
}

/// Whether a folder's build still needs what `pins` give it.
fn has_same_needs(
    project: &Path,
    top: &Path,
    pins: &SdistPins,
    revision: Revision,
) -> Result<bool> {
    let is_git_asked = BuildFiles::in_folder(top).asks_git();
    if is_git_asked != pins.git || revision < Revision::REPOSITORY {
        return Ok(is_git_asked == pins.git);
    }
    // With no repository, as in an image's build, what was found in one still holds.
    let sources = Sources::at(top)?;
    let has_same_top = sources.repository.is_none()
        || outer_top(&sources, is_git_asked).is_some() == pins.top.is_some();
    let outer = pins.top.as_ref().filter(|_| pins.rust);
    let sources = outer.map_or(Ok(sources), |outer| Sources::in_project(project, outer))?;
    let cargo_files = sources.hash(|path| pins.rust && files::name(path).starts_with("Cargo."))?;
    Ok(has_same_top && digest_of_cargo_files(&cargo_files) == pins.cargo_files)
}

/// What a pin has for a folder's hash: that of its files, or for an editable one, of what decides
/// its requirements and how it is built.
pub fn folder_digest(top: &Path, editable: bool, edited: Option<&PyProject>) -> Result<Digest> {
    let sources = Sources::at(top)?;
    if !editable {
        return Ok(sources.hash(|_| true)?.digest());
    }
    let file = edited.map_or_else(|| PyProject::read(top), |file| file.read_other(top))?;
    let has_code = sources.files.iter().any(|path| file_kinds::is_compiled(path));
    Ok(Digest::of(format!("{} {:?} {has_code}", file.dependency_digest()?, file.version())))
}

/// The first folder among `pins` that is no longer as it was when it was pinned.
pub fn changed_folder(
    recipe: &Recipe,
    pins: &PythonPins,
    edited: Option<&PyProject>,
) -> Option<Distribution> {
    let is_current = |(pin, top): &(&PythonPin, PathBuf)| {
        let is_same = |sdist: &SdistPins| {
            let project = recipe.folder.clone().unwrap_or_default();
            let is_set = recipe.manifest.python.sdist.get(&pin.name).is_some_and(|it| it.pure);
            let has_code = || {
                Sources::at(top)
                    .is_ok_and(|it| it.files.iter().any(|it| file_kinds::is_compiled(it)))
            };
            let lacks_compiler =
                sdist.pure && !is_set && BuildFiles::in_folder(top).has_own_steps() && has_code();
            !lacks_compiler && has_same_needs(&project, top, sdist, pins.revision).unwrap_or(false)
        };
        folder_digest(top, pin.is_editable(), edited).is_ok_and(|digest| digest == pin.sha256)
            && pins.sdist.get(&pin.name).is_none_or(is_same)
    };
    folders(recipe, &pins.files).find(|folder| !is_current(folder)).map(|(pin, _)| pin.name.clone())
}

/// The files from which the recipe's `pyproject.toml` and folders take their requirements.
pub fn folder_inputs(recipe: &Recipe) -> Result<Vec<PathBuf>> {
    let own = recipe.folder.as_ref().zip(recipe.manifest.python.project.as_ref());
    let tops = folders(recipe, recipe.python_pins()).map(|(_, top)| top).filter(|top| top.is_dir());
    let mut paths = Vec::new();
    for top in tops.chain(own.map(|(folder, path)| folder.join(path))) {
        let file = PyProject::read(&top)?;
        paths.push(file.path());
        paths.extend(file.dependency_files());
    }
    if let Some((folder, path)) = own {
        paths.extend(Workspace::around(&PyProject::read(&folder.join(path))?)?.watched());
    }
    Ok(paths)
}

fn folders<'a>(
    recipe: &'a Recipe,
    pins: &'a [PythonPin],
) -> impl Iterator<Item = (&'a PythonPin, PathBuf)> {
    pins.iter().filter_map(|pin| match &pin.origin {
        PinOrigin::Folder { path, .. } => {
            Some((pin, without_dots(&recipe.folder.as_ref()?.join(path))))
        }
        _ => None,
    })
}
