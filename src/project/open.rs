//! `mlstore.toml`: finding it, reading it and saving it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mlstore_store::Lock;
use toml_edit::{Array, DocumentMut};

use super::file::{DEFAULT_ENVIRONMENT, ProjectFile};
use super::pyproject::PyProject;
use crate::error::{Result, WithContext, bail};
use crate::model::Platform;
use crate::settings::Settings;
use crate::text::Text;
use crate::words;

pub const FILE_NAME: &str = "mlstore.toml";
pub const LOCK_NAME: &str = "mlstore.lock";

#[derive(Clone)]
pub struct Project {
    pub folder: PathBuf,
    /// With its overlays still apart.
    pub file: ProjectFile,
    pub(super) text: Text,
    /// Its `pyproject.toml`, if that was edited and is not saved yet.
    pub(super) unsaved: Option<PyProject>,
    /// Where the lock is, if the project is only the block of a script.
    pub(super) lock_of_script: Option<PathBuf>,
}

impl Project {
    /// The folder of the project that `start` lies in. One above `start` that another user can have
    /// put there is an error: it could replace any package.
    pub fn folder_for(start: &Path, settings: &Settings) -> Result<Option<PathBuf>> {
        let Some(folder) = start.ancestors().find(|folder| folder.join(FILE_NAME).exists()) else {
            return Ok(None);
        };
        let is_within =
            |safe: &PathBuf| safe.canonicalize().is_ok_and(|safe| folder.starts_with(safe));
        if folder == start || settings.safe_projects.iter().any(is_within) {
            return Ok(Some(folder.into()));
        }
        let user = rustix::process::geteuid().as_raw();
        for path in [FILE_NAME, LOCK_NAME, "manifests"].map(|name| folder.join(name)) {
            let mut owners = [path.symlink_metadata(), path.metadata()].into_iter().flatten();
            if owners.any(|found| found.uid() != user && found.uid() != 0) {
                bail!(
                    "`{}` is another user's, so that project is not used", path.display();
                    "if you trust it, run mlstore in that folder, or add the folder to \
                     `MLSTORE_SAFE_PROJECTS`"
                );
            }
        }
        Ok(Some(folder.into()))
    }

    /// Whoever writes the project's files holds this, and reads them only after taking it.
    /// `None` on a network file system that cannot lock a folder.
    pub fn lock_for_edit(folder: &Path) -> Option<Lock> {
        // Projects whose files are links to one pair are one project.
        let file = std::fs::canonicalize(folder.join(FILE_NAME)).unwrap_or(folder.join(FILE_NAME));
        Lock::exclusive(file.parent()?, || ()).ok()
    }

    /// The project file and its lock.
    pub fn files_in(folder: &Path) -> [PathBuf; 2] {
        [FILE_NAME, LOCK_NAME].map(|name| folder.join(name))
    }

    pub fn open(folder: &Path) -> Result<Self> {
        Self::of_text(folder, Text::read(&folder.join(FILE_NAME))?)
    }

    pub(super) fn of_text(folder: &Path, text: Text) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            file: parse(&text)?,
            text,
            unsaved: None,
            lock_of_script: None,
        })
    }

    /// The name of another tool's file in `folder` that a project could start from.
    pub fn importable_in(folder: &Path) -> Option<&'static str> {
        let names = ["pixi.toml", "pyproject.toml", "environment.yml", "requirements.txt"];
        names.into_iter().find(|name| folder.join(name).exists())
    }

    /// A project that is not saved yet.
    pub fn new(folder: &Path, platforms: &[Platform]) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        if path.exists() {
            bail!(
                "`{}` exists already", path.display();
                "add to it with `mlstore add SPEC`, or delete it to start again"
            );
        }
        let platforms = Array::from_iter(platforms.iter().map(Platform::to_string));
        let content = format!("packages = []\nplatforms = {platforms}\n");
        Self::of_text(folder, Text::new(path.display().to_string(), content.as_bytes())?)
    }

    pub fn lock_path(&self) -> PathBuf {
        self.lock_of_script.clone().unwrap_or_else(|| self.folder.join(LOCK_NAME))
    }

    pub fn is_script(&self) -> bool {
        self.lock_of_script.is_some()
    }

    /// As its file is now.
    pub fn reopen(&self) -> Result<Self> {
        if self.is_script() { Ok(self.clone()) } else { Self::open(&self.folder) }
    }

    /// The default one first.
    pub fn environments(&self) -> impl Iterator<Item = &str> {
        let named = self.file.environment.keys().map(String::as_str);
        [DEFAULT_ENVIRONMENT].into_iter().chain(named.filter(|name| *name != DEFAULT_ENVIRONMENT))
    }

    /// That whose `folder` the command was started in, else the default one.
    fn environment_here(&self) -> &str {
        let here = std::env::current_dir().unwrap_or_default();
        let folders = self.file.environment.iter().filter_map(|(name, table)| {
            Some((self.folder.join(table.folder.as_ref()?).canonicalize().ok()?, name.as_str()))
        });
        let nearest = folders.filter(|(folder, _)| here.starts_with(folder)).max();
        nearest.map_or(DEFAULT_ENVIRONMENT, |(_, name)| name)
    }

    /// The environment that the user has picked, by name or by folder.
    pub fn environment<'a>(&'a self, settings: &'a Settings) -> Result<&'a str> {
        let name = settings.environment.as_deref().unwrap_or_else(|| self.environment_here());
        if self.environments().all(|known| known != name) {
            bail!(
                "this project has no environment `{name}`";
                "it has {}; `[environment.{name}]` in `{FILE_NAME}` would add it",
                words::quoted(self.environments())
            );
        }
        Ok(name)
    }

    /// A project that names none is for `machine`.
    pub fn platforms(&self, environment: &str, machine: Platform) -> Vec<Platform> {
        let mut named = self.file.tables_of(environment).rev().map(|layer| &layer.platforms);
        named.find(|platforms| !platforms.is_empty()).cloned().unwrap_or(vec![machine])
    }

    /// The file with its overlays laid over it.
    pub fn resolve(&self, environment: &str, platform: Platform) -> Result<ProjectFile> {
        ProjectFile::resolve(self.text.toml()?, environment, platform).context(|| &self.text.name)
    }

    /// The `pyproject.toml` that `file` follows, if any.
    pub fn pyproject(&self, file: &ProjectFile) -> Result<Option<PyProject>> {
        let Some(path) = &file.python.project else { return Ok(None) };
        let found = PyProject::read(&self.folder.join(path))?;
        if !found.exists() {
            bail!(
                "`python.project` names `{path}`, which has no `pyproject.toml`";
                "if the folder is gone, delete what names it in `{FILE_NAME}`: that line, \
                 or the whole `[environment.NAME]` table"
            );
        }
        let mut found =
            self.unsaved.clone().filter(|it| it.folder == found.folder).unwrap_or(found);
        found.unsaved = self.unsaved.clone().map(Box::new);
        Ok(Some(found))
    }

    /// Changes the file's text, with its comments kept.
    pub fn edit(&mut self, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
        let mut document = self.text.edit()?;
        change(&mut document)?;
        self.text.content = document.to_string();
        self.file = parse(&self.text)?;
        Ok(())
    }

    /// The files that its edits change, each with its new content.
    pub fn changes(&self) -> Result<Vec<(PathBuf, String)>> {
        let own = (!self.is_script()).then(|| (self.folder.join(FILE_NAME), &self.text));
        let pyproject = self.unsaved.iter().map(|file| (file.path(), &file.text));
        let mut changes = Vec::new();
        for (path, text) in own.into_iter().chain(pyproject) {
            if text.is_outdated(&path) {
                bail!(
                    "`{}` was saved while this command ran, so nothing is written", path.display();
                    "run the command again"
                );
            } else if !Text::read(&path).is_ok_and(|old| old.content == text.content) {
                changes.push((path, text.styled(&text.content)));
            }
        }
        Ok(changes)
    }
}

fn parse(text: &Text) -> Result<ProjectFile> {
    let file: ProjectFile = text.toml()?;
    file.check().context(|| &text.name)?;
    Ok(file)
}
