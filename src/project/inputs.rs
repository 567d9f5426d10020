//! A project's files as the sources of recipes. Their hash is in the package's key, and never in
//! the lock, or each edit would change that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Staging, Tree, files};

use super::file_kinds::is_compiled;
use super::python_build::EditableInputs;
use super::repository::Repository;
use super::sources::Sources;
use crate::error::{Result, WithContext, bail};
use crate::model::{InProject, LockFile, ProjectFiles};

/// The hashes of all that the lock's recipes read from the project in `folder`.
pub fn hash_sources(lock: &LockFile, folder: Option<&Path>) -> Result<ProjectFiles> {
    let mut digests = BTreeMap::new();
    for recipe in lock.recipes() {
        for source in recipe.project_sources() {
            let Some(folder) = folder else {
                bail!(
                    "`{}` is made from a project's files, and there is no project here",
                    recipe.spec;
                    "run `mlstore init` in the folder that has them"
                );
            };
            if let std::collections::btree_map::Entry::Vacant(slot) = digests.entry(source.label())
            {
                slot.insert(digest(&Sources::in_project(folder, &source.path)?, source, None)?);
            }
        }
    }
    Ok(ProjectFiles { folder: folder.map(PathBuf::from).unwrap_or_default(), digests })
}

/// `whole` has all of the files, if they have been read already.
fn digest(sources: &Sources, source: &InProject, whole: Option<&Tree>) -> Result<Digest> {
    let of_files = match whole {
        _ if source.editable => EditableInputs::of(sources).digest()?,
        Some(tree) => tree.digest(),
        None => sources.hash(|_| true)?.digest(),
    };
    // As with other installers, a commit is no reason to compile an editable package again.
    let only_tag = source.editable && sources.files.iter().any(|path| is_compiled(path));
    let history = sources.repository.as_ref().filter(|_| source.history);
    let described = history.and_then(|repository| repository.describe(only_tag));
    Ok(described.map_or(of_files, |text| Digest::of(format!("{of_files} {text}"))))
}

/// The files of `source`, as they were when its hash was taken.
pub fn stage(
    project: &ProjectFiles,
    source: &InProject,
    staging: &Staging,
) -> Result<(Sources, Tree)> {
    let sources = Sources::in_project(&project.folder, &source.path)?;
    let mut tree = sources.stage(staging)?;
    if project.digests.get(&source.label()) != Some(&digest(&sources, source, Some(&tree))?) {
        bail!("`{}` changed since its hash was taken", sources.top.display(); "try again");
    }
    let is_top = |repository: &&Repository| source.history && repository.top == sources.top;
    if let Some(repository) = sources.repository.as_ref().filter(is_top) {
        let scratch = staging.store().scratch()?;
        let folder = scratch.path().join("history");
        files::create_folder(&folder)?;
        repository.copy_history(&folder).context(|| "cannot copy the repository's history")?;
        let add = |path: &Path, executable| staging.add(fs_err::File::open(path)?, executable);
        for (path, entry) in Tree::from_folder(&folder, add)? {
            tree.insert(path, entry)?;
        }
    }
    Ok((sources, tree))
}

/// The paths on which the hash of `source` depends. A folder stands for the names in it.
pub fn watched(project: &Path, source: &InProject) -> Result<Vec<PathBuf>> {
    let sources = Sources::in_project(project, &source.path)?;
    let mut paths = sources.listed_from();
    match source.editable {
        true => paths.extend(EditableInputs::of(&sources).paths()),
        false => paths.extend(sources.files),
    }
    Ok(paths)
}
