//! Requirements that come from no index: folders, files and git repositories. uv runs in a
//! sandbox, so it gets copies of the folders, and mirrors of the repositories.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};

use super::cargo_files::digest_of_cargo_files;
use super::uv::UvRun;
use crate::error::Result;
use crate::model::{
    Distribution, Download, PinOrigin, Python, PythonIndex, PythonPin, PythonPins, Recipe,
    Requirement, Revision, SdistPins,
};
use crate::net::Downloader;
use crate::paths::{relative, without_dots};
use crate::project::{self, BuildFiles, PyProject, Sources, file_kinds};

/// A larger file is data, which no package's metadata depends on.
const MAX_COPIED_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Places {
    local: BTreeSet<PathBuf>,
    /// Those that are named by `file:` addresses, and so are not copied.
    absolute: BTreeSet<PathBuf>,
    repositories: BTreeSet<String>,
    /// A `pyproject.toml` whose edit is not saved yet.
    edited: Option<PyProject>,
}

impl Places {
    /// Those that the recipe's requirements and `pyproject` name, and that these name in turn.
    pub fn of(recipe: &Recipe, pyproject: Option<&PyProject>) -> Result<Self> {
        let mut places = Self { edited: pyproject.cloned(), ..Self::default() };
        let folder = recipe.folder.clone().unwrap_or_default();
        for requirement in &recipe.manifest.python.requirements {
            requirement.place().map(|place| places.add(&folder, place)).transpose()?;
        }
        pyproject.map(|file| places.add_project(file)).transpose()?;
        Ok(places)
    }

    fn add(&mut self, from: &Path, place: &str) -> Result<()> {
        if let Some(address) = place.strip_prefix("git+") {
            self.repositories.insert(repository_of(address).into());
        } else if let Ok(url) = url::Url::parse(place) {
            self.absolute.extend(url.to_file_path().ok().filter(|_| url.scheme() == "file"));
        } else {
            let path = project::locate(from, place)?;
            if path.is_file() {
                self.local.insert(path);
            } else if !self.local.contains(&path) {
                self.add_project(&PyProject::read(&path)?)?;
            }
        }
        Ok(())
    }

    fn add_project(&mut self, file: &PyProject) -> Result<()> {
        self.local.insert(file.folder.clone());
        for (key, text) in file.dependency_strings() {
            let requirement = text.parse::<Requirement>().ok();
            match (key, requirement.as_ref().and_then(Requirement::place)) {
                ("git", _) => self.add(&file.folder, &format!("git+{text}"))?,
                ("path" | "url", _) => self.add(&file.folder, text)?,
                (_, Some(place)) if !place.starts_with('.') => self.add(&file.folder, place)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Puts the copies and mirrors in `folder`, which `run` sees as `seen`. A repository that has
    /// an `earlier` pin seems not to have moved since.
    pub fn hand_over(
        &self,
        (folder, seen): (&Path, &Path),
        earlier: &[PythonPin],
        downloader: &Downloader,
        run: &mut UvRun,
    ) -> Result<()> {
        for top in &self.local {
            let is_git_asked = BuildFiles::in_folder(top).asks_git();
            let mut sources = Sources::at(top)?;
            let mut from = top.clone();
            if let Some(outer) = outer_top(&sources, is_git_asked) {
                from = without_dots(&top.join(relative(&sources.top, &outer)));
                sources = Sources::at(&outer)?;
            }
            if let Some(repository) = sources.repository.as_ref().filter(|_| is_git_asked)
                && !copy_of(&from, folder).join(".git").exists()
            {
                repository.copy_history(&copy_of(&from, folder))?;
                run.needs_git = true;
            }
            for path in sources.files.iter().filter(|path| path.is_file()) {
                let is_archive = Download::names_archive(files::name(path));
                if is_archive || path.metadata()?.len() <= MAX_COPIED_BYTES {
                    let copy = copy_of(&without_dots(&from.join(sources.inner(path))), folder);
                    files::create_folder(&copy.with_file_name(""))?;
                    files::remove(&copy)?;
                    fs_err::copy(path, copy)?;
                }
            }
        }
        if let Some(file) = &self.edited {
            let copy = copy_of(&file.path(), folder);
            files::write_unflushed(&copy, file.text.content.as_bytes())?;
        }
        run.readable.extend(self.absolute.iter().filter(|path| path.exists()).cloned());
        // uv would fetch submodules, which metadata does not need, and without the user's logins.
        let mut settings = vec![("submodule.active".to_string(), ":(exclude)*")];
        for (number, url) in self.repositories.iter().enumerate() {
            let pinned = earlier.iter().filter_map(|pin| match &pin.origin {
                PinOrigin::Git(git) if git.url == *url => Some((&*git.reference, &*git.commit)),
                _ => None,
            });
            let name = format!("repository-{number}");
            downloader.clone_repository(url, &folder.join(&name), &Vec::from_iter(pinned))?;
            settings.push((format!("url.file://{}/{name}.insteadOf", seen.display()), url));
            run.needs_git = true;
        }
        run.env.insert("GIT_CONFIG_COUNT".into(), settings.len().to_string());
        for (number, (key, value)) in settings.into_iter().enumerate() {
            run.env.insert(format!("GIT_CONFIG_KEY_{number}"), key);
            run.env.insert(format!("GIT_CONFIG_VALUE_{number}"), value.into());
        }
        run.env.insert("UV_NO_GITHUB_FAST_PATH".into(), "1".into());
        Ok(())
    }
}

/// Where the copy of this machine's `path` lies in uv's folder.
pub fn copy_of(path: &Path, folder: &Path) -> PathBuf {
    folder.join("files").join(path.strip_prefix("/").unwrap_or(path))
}

/// `address` without the branch, tag or commit that follows it.
fn repository_of(address: &str) -> &str {
    let address = address.split(['#', '?']).next().unwrap_or(address);
    let path_start = address.match_indices('/').nth(2).map_or(0, |(at, _)| at);
    address[path_start..].find('@').map_or(address, |at| &address[..path_start + at])
}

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
    let file = match edited.filter(|file| file.folder == top) {
        Some(file) => file.clone(),
        None => PyProject::read(top)?,
    };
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

/// The indexes of the table, which is written in `folder`, then those of `pyproject`, each with a
/// name and a whole address.
pub fn named_indexes(
    table: &Python,
    folder: &Path,
    pyproject: Option<&PyProject>,
) -> Vec<PythonIndex> {
    let settle = |folder: &Path, mut index: PythonIndex| {
        if !index.url.contains("://") {
            index.url = format!("file://{}", without_dots(&folder.join(&index.url)).display());
        }
        index.url = index.url.trim_end_matches('/').into();
        index
    };
    let mut indexes = Vec::new();
    for (number, index) in table.index.iter().enumerate() {
        let mut index = settle(folder, index.clone());
        index.explicit |= !index.packages.is_empty();
        if index.name.is_empty() {
            index.name = format!("index-{}", number + 1);
        }
        indexes.push(index);
    }
    if let Some(file) = pyproject {
        indexes.extend(file.indexes().into_iter().map(|index| settle(&file.folder, index)));
    }
    indexes
}

#[test]
fn a_reference_is_told_from_a_user_name() {
    for (address, repository) in [
        ("ssh://git@example.org/a.git@feature/b#subdirectory=c", "ssh://git@example.org/a.git"),
        ("https://example.org/a", "https://example.org/a"),
        ("file:///a/b@v1", "file:///a/b"),
    ] {
        assert_eq!(repository_of(address), repository);
    }
}
