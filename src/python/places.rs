//! Requirements that come from no index: folders, files and git repositories. uv runs in a
//! sandbox, so it gets copies of the folders, and mirrors of the repositories.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mlstore_store::files;
use toml::Table;

use super::additions;
use super::folders::outer_top;
use super::uv::UvRun;
use super::uv_lock::UvLock;
use crate::error::{Result, WithContext};
use crate::model::{Address, Distribution, Download, PinOrigin, Python, PythonIndex, PythonPin};
use crate::net::Downloader;
use crate::paths::{relative, without_dots};
use crate::project::{self, BuildFiles, PyProject, Sources, Workspace};
use crate::text::Text;

/// A larger file is data, which no package's metadata depends on.
const MAX_COPIED_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Places {
    /// The workspace comes first.
    projects: Vec<PyProject>,
    files: BTreeSet<PathBuf>,
    /// Those that are named by `file:` addresses, and so are not copied.
    absolute: BTreeSet<PathBuf>,
    /// Each with the commits that are asked for by their hashes.
    repositories: BTreeMap<String, BTreeSet<String>>,
}

impl Places {
    /// Those that the requirements of `table`, which is written in `folder`, and the workspace
    /// name, and that these name in turn.
    pub fn of(table: &Python, folder: &Path, workspace: Option<&Workspace>) -> Result<Self> {
        let mut places = Self::default();
        if let Some(workspace) = workspace {
            places.add_workspace(workspace)?;
            let lock = workspace.lock()?.as_ref().map(UvLock::parse).transpose()?;
            for (url, commit) in lock.iter().flat_map(UvLock::commits) {
                places.repositories.entry(url.into()).or_default().insert(commit.into());
            }
        }
        for requirement in &table.requirements {
            requirement.place().map(|place| places.add(folder, place)).transpose()?;
        }
        Ok(places)
    }

    /// The indexes of `table`, then those of the projects, each with a whole address.
    pub fn indexes(&self, table: &Python, folder: &Path) -> Vec<PythonIndex> {
        let mut indexes = Vec::new();
        for (number, index) in table.index.iter().enumerate() {
            let mut index = with_whole_address(folder, index.clone());
            index.explicit |= !index.packages.is_empty();
            if index.name.is_empty() {
                index.name = format!("index-{}", number + 1);
            }
            indexes.push(index);
        }
        for file in &self.projects {
            for index in file.indexes() {
                let mut index = with_whole_address(&file.folder, index);
                // Only the root's settings hold for all. Another project's serve its own sources.
                if file.folder != self.projects[0].folder || table.project.is_none() {
                    (index.default, index.explicit) = (false, true);
                }
                if indexes.iter().all(|it| it.name.is_empty() || it.name != index.name) {
                    indexes.push(index);
                } else {
                    indexes.push(PythonIndex { name: String::new(), ..index });
                }
            }
        }
        indexes
    }

    /// The projects whose versions `table_of` can make up.
    pub(super) fn with_dynamic_versions(&self) -> Vec<Distribution> {
        self.projects
            .iter()
            .filter(|it| it.lacks_only_version())
            .filter_map(PyProject::name)
            .collect()
    }

    fn add(&mut self, from: &Path, place: &str) -> Result<()> {
        if let Some(address) = place.strip_prefix("git+") {
            let repository = repository_of(address);
            let rest = address[repository.len()..].split('#').next().unwrap_or_default();
            self.add_revision(repository, rest.trim_start_matches('@'));
        } else if let Ok(url) = url::Url::parse(place) {
            self.absolute.extend(url.to_file_path().ok().filter(|_| url.scheme() == "file"));
        } else {
            let path = project::locate(from, place)?;
            if path.is_file() {
                self.files.insert(path);
            } else if self.projects.iter().all(|known| known.folder != path) {
                self.add_workspace(&Workspace::around(&PyProject::read(&path)?)?)?;
            }
        }
        Ok(())
    }

    fn add_revision(&mut self, repository: &str, revision: &str) {
        let is_hash = revision.len() >= 40 && revision.bytes().all(|it| it.is_ascii_hexdigit());
        let commits = self.repositories.entry(repository.into()).or_default();
        commits.extend(is_hash.then(|| revision.into()));
    }

    fn add_workspace(&mut self, workspace: &Workspace) -> Result<()> {
        let is_new = |file: &&PyProject| self.projects.iter().all(|it| it.folder != file.folder);
        let new = Vec::from_iter(workspace.projects().filter(is_new));
        self.projects.extend(new.iter().copied().cloned());
        new.into_iter().try_for_each(|file| self.add_named_by(file).context(|| &file.text.name))
    }

    fn add_named_by(&mut self, file: &PyProject) -> Result<()> {
        let mut repository = "";
        for (key, text) in file.dependency_strings() {
            let after_name = text.split_once('@').filter(|(name, _)| !name.contains([':', '/']));
            let place = after_name.map_or(text, |(_, place)| place.trim_start());
            let place = place.split([' ', ';']).next().filter(|_| key != "path").unwrap_or(text);
            Address::parse(place)?;
            match key {
                "git" => {
                    repository = place.trim_start_matches("git+");
                    self.add(&file.folder, &format!("git+{repository}"))?;
                }
                "rev" if !repository.is_empty() => self.add_revision(repository, text),
                "path" | "url" => self.add(&file.folder, text)?,
                _ if after_name.is_some() && place.contains("://") => {
                    self.add(&file.folder, place)?
                }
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
        has_real_versions: bool,
        run: &mut UvRun,
    ) -> Result<()> {
        let is_built =
            |it: &&PyProject| !it.is_static() || has_real_versions && it.lacks_only_version();
        let built = self.projects.iter().filter(is_built).map(|file| &file.folder);
        for top in built.chain(&self.files) {
            run.needs_git |= copy_sources(top, folder)?;
        }
        for file in self.projects.iter().filter(|file| file.exists()) {
            let copy = copy_of(&file.folder, folder);
            write_pyproject(table_of(file, has_real_versions), &copy)?;
            if let Some(text) = Text::read_if_any(&file.folder.join("uv.toml"))? {
                let mut settings = text.toml()?;
                additions::settle_settings(&mut settings);
                files::write_unflushed(
                    &copy.join("uv.toml"),
                    without_logins(&settings).as_bytes(),
                )?;
            }
        }
        // An index in a folder is read where it lies, whatever git says of it.
        for path in &run.readable {
            let link = copy_of(path, folder);
            if self.projects.iter().all(|file| !file.folder.starts_with(path)) {
                files::remove(&link)?;
                files::create_folder(&link.with_file_name(""))?;
                let _ = std::os::unix::fs::symlink(path, link);
            }
        }
        run.readable.extend(self.absolute.iter().filter(|path| path.exists()).cloned());
        // uv would fetch submodules, which metadata does not need, and without the user's logins.
        let mut settings = vec![("submodule.active".to_string(), ":(exclude)*")];
        for (number, (url, commits)) in self.repositories.iter().enumerate() {
            let pinned = earlier.iter().filter_map(|pin| match &pin.origin {
                PinOrigin::Git(git) if git.url == *url => Some((&*git.reference, &*git.commit)),
                _ => None,
            });
            let name = format!("repository-{number}");
            downloader.clone_repository(
                url,
                &folder.join(&name),
                commits,
                &Vec::from_iter(pinned),
            )?;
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

/// Copies all that the build of the package at `top` may read. True if that build asks git.
fn copy_sources(top: &Path, folder: &Path) -> Result<bool> {
    let is_git_asked = BuildFiles::in_folder(top).asks_git();
    let mut sources = Sources::at(top)?;
    let mut from = top.to_path_buf();
    if let Some(outer) = outer_top(&sources, is_git_asked) {
        from = without_dots(&top.join(relative(&sources.top, &outer)));
        sources = Sources::at(&outer)?;
    }
    let repository = sources.repository.as_ref().filter(|_| is_git_asked);
    if let Some(repository) = repository.filter(|_| !copy_of(&from, folder).join(".git").exists()) {
        repository.copy_history(&copy_of(&from, folder))?;
    }
    for path in sources.files.iter().filter(|path| path.is_file()) {
        let copy = copy_of(&without_dots(&from.join(sources.inner(path))), folder);
        let is_archive = Download::names_archive(files::name(path));
        if !copy.exists() && (is_archive || path.metadata()?.len() <= MAX_COPIED_BYTES) {
            files::create_folder(&copy.with_file_name(""))?;
            fs_err::copy(path, copy)?;
        }
    }
    Ok(repository.is_some())
}

/// With a version that is made up, uv need not build the project. No pin has that version.
pub(super) fn table_of(file: &PyProject, has_real_version: bool) -> Table {
    let mut table = file.table().clone();
    if file.lacks_only_version() && !has_real_version {
        let project = additions::table_at(&mut table, &["project"]);
        project.insert("version".into(), "0".into());
        additions::list_at(project, "dynamic").retain(|key| key.as_str() != Some("version"));
    }
    table
}

/// Puts a `pyproject.toml` for uv in `folder`.
pub(super) fn write_pyproject(mut file: Table, folder: &Path) -> Result<()> {
    let settings = file.get_mut("tool").and_then(|tools| tools.get_mut("uv")?.as_table_mut());
    settings.map(additions::settle_settings);
    let path = folder.join("pyproject.toml");
    files::remove(&path)?;
    Ok(files::write_unflushed(&path, without_logins(&file).as_bytes())?)
}

pub(super) fn without_logins(settings: &Table) -> String {
    Address::strip_logins(&settings.to_string())
}

fn with_whole_address(folder: &Path, mut index: PythonIndex) -> PythonIndex {
    if !index.url.contains("://") {
        let path = without_dots(&folder.join(&index.url));
        index.url = url::Url::from_file_path(path).map_or(index.url, String::from);
    } else if index.format.as_deref() != Some("flat") {
        // The links of a flat page start from its address, so there a last slash matters.
        index.url = index.url.trim_end_matches('/').into();
    }
    index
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
