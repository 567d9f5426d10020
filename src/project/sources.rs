//! A project's own files as the source of a package: all that git does not ignore.
//!
//! Their hash is in the package's key, and never in the lock, or each edit would change that.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::Inspector;
use mlstore_store::{Blob, Digest, Entry, RelPath, Staging, Tree, files};
use rayon::prelude::*;

use super::open::LOCK_NAME;
use crate::error::{Result, WithContext, bail};
use crate::host;
use crate::model::{Location, LockFile, ProjectFiles, Recipe, Source};
use crate::paths::without_dots;

/// Where a project's environments have their stable places.
pub const PLACES_FOLDER: &str = ".mlstore";
/// Tools make these in any folder.
const NEVER_SOURCES: [&str; 5] = [".git", PLACES_FOLDER, LOCK_NAME, "__pycache__", ".DS_Store"];
const COMPILED_ENDINGS: [&str; 11] =
    ["c", "cc", "cpp", "cxx", "cu", "m", "mm", "pyx", "rs", "f", "f90"];
/// What else the build of a Python package goes by.
const BUILD_ENDINGS: [&str; 8] = ["h", "hh", "hpp", "hxx", "cuh", "pxd", "pxi", "cmake"];
const BUILD_FILES: [&str; 8] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "MANIFEST.in",
    "CMakeLists.txt",
    "meson.build",
    "Cargo.toml",
    "Cargo.lock",
];

/// The files, links and folders below `top`, sorted, and `top` itself first.
pub fn walk(top: &Path) -> Result<Vec<PathBuf>> {
    let is_in_repository = top.ancestors().any(|folder| folder.join(".git").exists());
    let is_wanted = |item: &ignore::DirEntry| {
        let name = files::name(item.path());
        // A virtual environment and a tool's cache say what they are.
        let has = |mark| item.path().join(mark).exists();
        let is_generated = item.file_type().is_some_and(|kind| kind.is_dir())
            && (name.ends_with(".egg-info") || has("pyvenv.cfg") || has("CACHEDIR.TAG"));
        !NEVER_SOURCES.contains(&name) && !is_generated && !is_manifest_lock(item.path())
    };
    let items = ignore::WalkBuilder::new(top)
        .hidden(false)
        .ignore(false)
        .require_git(is_in_repository)
        .parents(is_in_repository)
        .filter_entry(is_wanted)
        .sort_by_file_name(Ord::cmp)
        .build();
    items.map(|item| Ok(item?.into_path())).collect()
}

/// Whether `file` is among the sources below `top`.
pub fn includes(top: &Path, file: &Path) -> Result<bool> {
    Ok(walk(top)?.contains(&fs_err::canonicalize(file)?))
}

/// Whether it is the `VERSION.lock` beside a manifest. That records keys, so it cannot be in one.
fn is_manifest_lock(path: &Path) -> bool {
    // By its content, since `Cargo.lock` lies beside a `Cargo.toml` too.
    has_ending(path, &["lock"])
        && path.with_extension("toml").is_file()
        && path.is_file()
        && std::fs::read(path).is_ok_and(|bytes| bytes.starts_with(LockFile::HEADER.as_bytes()))
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let ending = path.extension().and_then(|ending| ending.to_str());
    ending.is_some_and(|ending| endings.contains(&&*ending.to_lowercase()))
}

pub fn is_compiled(path: &Path) -> bool {
    has_ending(path, &COMPILED_ENDINGS)
}

/// Whether a Python package that is installed editable must be built again when this file changes.
fn is_build_input(path: &Path) -> bool {
    is_compiled(path)
        || has_ending(path, &BUILD_ENDINGS)
        || BUILD_FILES.contains(&files::name(path))
}

/// The paths on which the hash of the files below `top` depends.
pub fn inputs(top: &Path, editable: bool) -> Result<Vec<PathBuf>> {
    let mut paths = walk(top)?;
    paths.retain(|path| !editable || is_build_input(path));
    Ok(paths)
}

pub fn digest(top: &Path, editable: bool) -> Result<Digest> {
    Ok(list(top, editable)?.digest())
}

/// The `inputs`, with their hashes.
pub fn list(top: &Path, editable: bool) -> Result<Tree> {
    let inspect = |path: &Path, executable| Ok(Inspector::of_file(path, executable)?);
    tree_of(top, &inputs(top, editable)?, &inspect)
}

type AddFile<'a> = dyn Fn(&Path, bool) -> Result<Blob> + Sync + 'a;

/// It has no empty folder, since a fresh checkout has none.
fn tree_of(top: &Path, paths: &[PathBuf], add: &AddFile) -> Result<Tree> {
    let entry = |path: &PathBuf| -> Result<Option<(RelPath, Entry)>> {
        let found = if path == top { path.metadata() } else { path.symlink_metadata() }?;
        let entry = match found.file_type() {
            kind if kind.is_dir() => return Ok(None),
            kind if kind.is_symlink() => {
                Entry::Link(fs_err::read_link(path)?.display().to_string())
            }
            kind if kind.is_file() => {
                Entry::File(add(path, found.permissions().mode() & 0o100 != 0)?)
            }
            _ => return Err(mlstore_store::Error::SpecialFile(path.clone()).into()),
        };
        let name = if path == top { files::name(path).as_ref() } else { path.strip_prefix(top)? };
        Ok(Some((RelPath::from_path(name)?, entry)))
    };
    let mut tree = Tree::default();
    for (path, entry) in
        paths.par_iter().map(entry).collect::<Result<Vec<_>>>()?.into_iter().flatten()
    {
        tree.insert(path, entry)?;
    }
    Ok(tree)
}

/// The folder or file that `path`, as a source has it, names.
pub fn locate(project: &Path, path: &str) -> Result<PathBuf> {
    let place = without_dots(&project.join(path));
    let real =
        fs_err::canonicalize(&place).ok().context(|| format!("the project has no `{path}`"))?;
    // Otherwise a project could take any of the user's files into a package that is then pushed.
    let is_distribution = real.extension().is_some_and(|ending| ending == "whl")
        || ["pyproject.toml", "setup.py"].iter().any(|name| real.join(name).exists());
    if !real.starts_with(fs_err::canonicalize(project)?) && !is_distribution {
        bail!("`{path}` leads outside the project"; "copy it into the project");
    }
    Ok(place)
}

/// Gives each recipe that is made from the files of the project in `folder` their hash.
pub fn attach(lock: &mut LockFile, folder: Option<&Path>) -> Result<()> {
    for recipe in lock.recipes_mut().iter_mut().filter(|recipe| recipe.reads_project()) {
        let Some(folder) = folder else {
            bail!(
                "`{}` is made from a project's files, and there is no project here", recipe.spec;
                "run `mlstore init` in the folder that has them"
            );
        };
        let mut found = ProjectFiles { folder: folder.into(), ..ProjectFiles::default() };
        for (path, editable) in recipe.project_paths() {
            let top = locate(folder, path)?;
            found.digests.insert(path.into(), digest(&top, editable)?);
        }
        let takes_version_from_git =
            recipe.manifest.export.wheel.is_some() && recipe.spec.version == "0";
        if let Some(build) = recipe.manifest.build.as_mut().filter(|_| takes_version_from_git) {
            build.pretend_version(&last_tag(folder).unwrap_or("0".into()))?;
        }
        recipe.project = Some(found);
    }
    Ok(())
}

/// The version that git's last tag stands for.
fn last_tag(folder: &Path) -> Option<String> {
    let arguments = ["-C", folder.to_str()?, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*"];
    let tag = host::ask("git", &arguments)?;
    Some(tag.trim_start_matches(|c: char| !c.is_ascii_digit()).into())
}

/// The files of the source, as they were when the key was made.
pub fn stage(recipe: &Recipe, source: &Source, staging: &Staging) -> Result<(PathBuf, Tree)> {
    let (Location::Project { path, editable }, Some(found)) = (&source.location, &recipe.project)
    else {
        bail!("`{}` needs the files of its project", recipe.spec; "build it in that project");
    };
    let (top, paths) = if found.is_copy {
        list_copy(&found.folder.join(folder_of_copy(path)))?
    } else {
        let top = locate(&found.folder, path)?;
        (top.clone(), walk(&top)?)
    };
    let tree = stage_paths(&top, &paths, staging)?;
    let now = if *editable { digest(&top, true)? } else { tree.digest() };
    if found.digests.get(path) != Some(&now) {
        bail!(
            "`{}` changed since the key of `{}` was made", top.display(), recipe.spec;
            "try again"
        );
    }
    Ok((top, tree))
}

pub fn stage_all(top: &Path, staging: &Staging) -> Result<Tree> {
    stage_paths(top, &walk(top)?, staging)
}

fn stage_paths(top: &Path, paths: &[PathBuf], staging: &Staging) -> Result<Tree> {
    let add = |path: &Path, executable| Ok(staging.add(fs_err::File::open(path)?, executable)?);
    tree_of(top, paths, &add)
}

/// What a builder needs of the project: each item's name in the copy, and its place here.
pub fn to_copy(recipe: &Recipe) -> Result<Vec<(PathBuf, PathBuf)>> {
    let Some(project) = &recipe.project else { return Ok(Vec::new()) };
    let mut items = Vec::new();
    // An editable package is never built elsewhere.
    for (path, _) in recipe.project_paths().filter(|(_, editable)| !editable) {
        let top = locate(&project.folder, path)?;
        let copy = folder_of_copy(path).join(top.file_name().unwrap_or("top".as_ref()));
        // The top may be a link, and stands for what that leads to.
        items.push((copy.clone(), fs_err::canonicalize(&top)?));
        for place in walk(&top)?.into_iter().filter(|place| *place != top) {
            items.push((copy.join(place.strip_prefix(&top)?), place));
        }
    }
    Ok(items)
}

/// It holds one item, the source's top. It is not named by `path`, which may start with `..`.
fn folder_of_copy(path: &str) -> PathBuf {
    Digest::of(path).short().into()
}

/// The top and all its paths. The sender has chosen them, so this machine's git has no say.
fn list_copy(folder: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let top = files::list(folder)?.pop().context(|| "the project's files were not sent")?;
    let paths = walkdir::WalkDir::new(&top).into_iter().map(|item| Ok(item?.into_path()));
    Ok((top, paths.collect::<Result<_>>()?))
}
