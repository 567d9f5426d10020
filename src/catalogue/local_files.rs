//! The patches and `path` sources of a recipe: files beside its manifest, or built into mlstore.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::Inspector;
use mlstore_store::{Blob, Entry, RelPath, Staging, Tree, files};

use crate::error::{Result, bail};
use crate::model::{Location, Recipe, Source};
use crate::project::{Repository, Sources};

/// macOS writes it into any folder that is opened in Finder.
const FINDER_FILE: &str = ".DS_Store";

/// Takes a file's bytes and its run bit.
type AddBlob<'a> = dyn Fn(&mut dyn Read, bool) -> mlstore_store::Result<Blob> + Sync + 'a;

/// Fills in `recipe.paths`, which go into its key.
pub fn hash(recipe: &mut Recipe) -> Result<()> {
    recipe.named_paths().into_iter().try_for_each(|path| hash_one(recipe, path))
}

/// Gives the recipe a file that lies in no folder.
pub fn embed(recipe: &mut Recipe, path: &RelPath, text: String) -> Result<()> {
    recipe.files.insert(path.clone(), text);
    hash_one(recipe, path.clone())
}

fn hash_one(recipe: &mut Recipe, path: RelPath) -> Result<()> {
    let inspect = |source: &mut dyn Read, executable| {
        let mut inspector = Inspector::default();
        std::io::copy(source, &mut inspector)?;
        Ok(inspector.finish(executable))
    };
    let digest = list(recipe, &path, &inspect)?.digest();
    recipe.paths.insert(path, digest);
    Ok(())
}

/// The contents of the folder at `path`, or the one file, as they were when the key was made.
pub fn stage(recipe: &Recipe, path: &RelPath, staging: &Staging) -> Result<Tree> {
    let tree = list(recipe, path, &|bytes, executable| staging.add(bytes, executable))?;
    if recipe.paths.get(path) != Some(&tree.digest()) {
        bail!("`{path}` changed since the recipe of `{}` was read", recipe.spec; "try again");
    }
    Ok(tree)
}

/// The folders among the recipe's sources, beside its manifest or in the project.
pub fn folders(recipe: &Recipe) -> Result<Vec<Sources>> {
    let beside = recipe.paths.keys().filter(|path| !recipe.files.contains_key(*path));
    let beside = beside.filter_map(|path| Some(recipe.folder.as_ref()?.join(path)));
    let in_project = recipe
        .project_sources()
        .filter_map(|source| Some(recipe.project.as_ref()?.folder.join(&source.path)));
    beside.chain(in_project).filter(|top| top.is_dir()).map(|top| Sources::at(&top)).collect()
}

/// What else than the files beside the manifest says which of them count.
pub fn watched(recipe: &Recipe) -> Vec<PathBuf> {
    let is_folder =
        |path: &RelPath| recipe.folder.as_ref().is_some_and(|it| it.join(path).is_dir());
    let folder = recipe.folder.as_ref().filter(|_| recipe.paths.keys().any(is_folder));
    let Some(repository) = folder.and_then(|it| Repository::around(it)) else { return Vec::new() };
    [repository.state_files(), vec![repository.top.join(".gitignore")]].concat()
}

fn list(recipe: &Recipe, path: &RelPath, add: &AddBlob) -> Result<Tree> {
    match recipe.folder.as_ref().filter(|_| !recipe.files.contains_key(path)) {
        Some(folder) => list_on_disk(recipe, folder, path, add),
        None => list_embedded(recipe, path, add),
    }
}

fn list_embedded(recipe: &Recipe, path: &RelPath, add: &AddBlob) -> Result<Tree> {
    let mut tree = Tree::default();
    for (name, text) in &recipe.files {
        let inner = if name == path { Some(name.file_name()) } else { name.below(path.as_str()) };
        if let Some(inner) = inner {
            let blob = add(&mut text.as_bytes(), text.starts_with("#!"))?;
            tree.insert(inner.parse()?, Entry::File(blob))?;
        }
    }
    if tree.is_empty() {
        bail!(
            "`{}` needs `{path}`, which lies beside its manifest", recipe.spec;
            "add the manifest's folder to `MLSTORE_MANIFESTS`"
        );
    }
    Ok(tree)
}

fn list_on_disk(recipe: &Recipe, folder: &Path, path: &RelPath, add: &AddBlob) -> Result<Tree> {
    let Some(place) = files::optional(fs_err::canonicalize(folder.join(path)))? else {
        let names_it =
            |source: &Source| matches!(&source.location, Location::Path(it) if it == path);
        let hint = match recipe.manifest.source.iter().any(names_it) {
            true => format!("write `{{project}}/{path}` to start from the project's folder"),
            false => "put the patch there".into(),
        };
        bail!(
            "`{path}` is not beside the manifest of `{}`, in `{}`", recipe.spec, folder.display();
            "{hint}"
        );
    };
    if !place.starts_with(fs_err::canonicalize(folder)?) {
        bail!("`{path}` leads outside `{}`", folder.display(); "copy it beside the manifest");
    }
    let read = |file: &Path, executable| add(&mut fs_err::File::open(file)?, executable);
    let metadata = fs_err::metadata(&place)?;
    if metadata.is_dir() && Repository::around(&place).is_some() {
        return Sources::at(&place)?
            .tree(|_| true, &|file, executable| Ok(read(file, executable)?));
    } else if metadata.is_dir() {
        let mut tree = Tree::from_folder(&place, read)?;
        let paths = tree.iter().map(|(path, _)| path);
        for path in Vec::from_iter(paths.filter(|path| path.file_name() == FINDER_FILE).cloned()) {
            tree.remove(&path);
        }
        return Ok(tree);
    } else if !metadata.is_file() {
        return Err(mlstore_store::Error::SpecialFile(place).into());
    }
    let blob = read(&place, metadata.permissions().mode() & 0o100 != 0)?;
    let mut tree = Tree::default();
    tree.insert(path.file_name().parse()?, Entry::File(blob))?;
    Ok(tree)
}
