//! `mlstore.toml`: finding it, reading it, and editing it with its comments kept.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mlstore_store::Lock;
use toml_edit::{Array, Item, Table, Value};

use super::import::Imported;
use super::local_files;
use super::toml_list::{append, remove};
use crate::error::{Context, Result, bail};
use crate::model::{
    Conda, CondaPin, Id, Manifest, Platform, Python, Recipe, Requirement, Spec, Variable, table,
};
use crate::settings::{CacheEntry, Settings};
use crate::text::{self, Text};

const FILE_NAME: &str = "mlstore.toml";
const LOCK_NAME: &str = "mlstore.lock";

table! {
    ProjectFile {
        packages: Vec<Spec>,
        platforms: Vec<Platform>,
        env: BTreeMap<Variable, String>,
        conda: Conda,
        python: Python,
        cache: Vec<CacheEntry>,
    }
}

pub struct Project {
    pub folder: PathBuf,
    pub file: ProjectFile,
    text: Text,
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
        let text = Text::read(&folder.join(FILE_NAME))?;
        Ok(Self { folder: folder.into(), file: text.toml()?, text })
    }

    /// A project that is not saved yet.
    pub fn new(folder: &Path, platforms: &[Platform]) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        if path.exists() {
            bail!("`{}` exists already", path.display(); "add to it with `mlstore add SPEC`");
        }
        let platforms = Array::from_iter(platforms.iter().map(Platform::to_string));
        let content = format!("packages = []\nplatforms = {platforms}\n");
        let text = Text::new(path.display().to_string(), content.as_bytes())?;
        Ok(Self { folder: folder.into(), file: text.toml()?, text })
    }

    pub fn lock_path(&self) -> PathBuf {
        self.folder.join(LOCK_NAME)
    }

    /// A project that names none is for `machine`.
    pub fn platforms(&self, machine: Platform) -> Vec<Platform> {
        match self.file.platforms.len() {
            0 => vec![machine],
            _ => self.file.platforms.clone(),
        }
    }

    /// The packages that the project's own `[conda]` and `[python]` tables become.
    pub fn own_recipes(&self, platform: Platform) -> Result<Vec<Recipe>> {
        let recipe = |name: &str, source: &str| {
            let id = Id { name: name.into(), platform, version: "0".into(), variants: [].into() };
            Recipe::new(
                id,
                Manifest {
                    description: format!("A project's own packages from {source}"),
                    ..Manifest::default()
                },
            )
        };
        let mut recipes = Vec::new();
        if !self.file.conda.packages.is_empty() {
            let mut conda = recipe("project-conda", "conda-forge");
            conda.manifest.conda = self.file.conda.clone();
            recipes.push(conda);
        }
        if !self.file.python.requirements.is_empty() {
            let mut python =
                Recipe { folder: Some(self.folder.clone()), ..recipe("project-python", "PyPI") };
            python.manifest.python = self.file.python.clone();
            python.manifest.deps.run = self
                .file
                .packages
                .iter()
                .cloned()
                .chain(recipes.iter().map(|conda| conda.spec.clone().into()))
                .collect();
            local_files::hash(&mut python)?;
            recipes.push(python);
        }
        Ok(recipes)
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        let folder = self.folder.to_string_lossy();
        let values = self.file.env.iter();
        values
            .map(|(name, value)| (name.to_string(), value.replace("{project}", &folder)))
            .collect()
    }

    /// Adds a spec, `conda:NAME` or `pypi:NAME`, in place of any other of that name.
    pub fn add(&mut self, wanted: &str) -> Result<()> {
        let entry = Listing::parse(wanted)?;
        self.edit(&entry, |list| {
            let same = list.iter().position(|value| entry.is_same_package(value));
            match same {
                Some(at) => drop(list.replace(at, entry.text)),
                None => append(list, entry.text),
            }
        })
    }

    /// Unlike `add`, it keeps two entries of one name: they may have different markers.
    pub fn take_over(&mut self, imported: &Imported) -> Result<()> {
        let conda = imported.conda.iter().map(|text| (Kind::Conda, text.clone()));
        for (kind, text) in
            conda.chain(imported.pypi.iter().map(|text| (Kind::Pypi, text.to_string())))
        {
            self.edit(&Listing { text: &text, kind }, |list| {
                if list.is_empty() {
                    list.set_trailing("\n");
                }
                append(list, &text);
            })?;
        }
        Ok(())
    }

    pub fn remove(&mut self, unwanted: &str) -> Result<()> {
        let entry = Listing::parse(unwanted)?;
        let before = self.file.clone();
        self.edit(&entry, |list| {
            while let Some(at) = { list.iter().position(|value| entry.is_same_package(value)) } {
                remove(list, at);
            }
        })?;
        if self.file == before {
            bail!(
                "`{}` does not list `{unwanted}`", self.text.name;
                "packages from conda-forge and PyPI are named `conda:NAME` and `pypi:NAME`"
            );
        }
        Ok(())
    }

    fn edit(&mut self, entry: &Listing, change: impl FnOnce(&mut Array)) -> Result<()> {
        let mut document = self.text.edit()?;
        let mut item = document.as_item_mut();
        let (table, key) = match entry.kind {
            Kind::Package => (None, "packages"),
            Kind::Conda => (Some("conda"), "packages"),
            Kind::Pypi => (Some("python"), "requirements"),
        };
        if let Some(table) = table {
            item = item[table].or_insert(Item::Table(Table::new()));
        }
        let list = item[key].or_insert(toml_edit::value(Array::new()));
        change(list.as_array_mut().context(|| format!("`{key}` is not a list"))?);
        self.text.content = document.to_string();
        self.file = self.text.toml()?;
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        text::save(&self.folder.join(FILE_NAME), &self.text.styled(&self.text.content))
    }
}

/// One item of a `packages` list.
struct Listing<'a> {
    text: &'a str,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Package,
    Conda,
    Pypi,
}

impl<'a> Listing<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        match text.split_once(':') {
            Some(("conda", text)) => Ok(Self { text, kind: Kind::Conda }),
            Some(("pypi", text)) => {
                text.parse::<Requirement>().map(|_| Self { text, kind: Kind::Pypi })
            }
            _ => text.parse::<Spec>().map(|_| Self { text, kind: Kind::Package }),
        }
    }

    fn is_same_package(&self, value: &Value) -> bool {
        let identity =
            |text: &str| match (self.kind, text.parse::<Spec>(), text.parse::<Requirement>()) {
                (Kind::Package, Ok(spec), _) => (spec.name, spec.platform),
                (Kind::Pypi, _, Ok(requirement)) => (requirement.name.into(), None),
                _ => (CondaPin::name_in(text).into(), None),
            };
        value.as_str().is_some_and(|text| identity(text) == identity(self.text))
    }
}
