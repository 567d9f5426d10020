//! A `pyproject.toml`. uv reads its dependencies; this only looks up the few keys that say how to
//! hand it over, and edits its lists.

use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};
use toml::{Table, Value};
use toml_edit::{Array, Item};

use super::python_version;
use super::toml_list::list_at;
use crate::error::{Result, WithContext, bail};
use crate::model::{Distribution, PythonIndex, Requirement};
use crate::paths::without_dots;
use crate::text::Text;

const FILE_NAME: &str = "pyproject.toml";
/// All of the file that can change a solution.
const DEPENDENCY_KEYS: [&str; 9] = [
    "project.name",
    "project.dependencies",
    "project.optional-dependencies",
    "project.requires-python",
    "project.dynamic",
    "dependency-groups",
    "build-system",
    "tool.uv",
    "tool.poetry",
];
/// Those of them that can name a folder or an address.
const REQUIREMENT_KEYS: [&str; 11] = [
    "project.dependencies",
    "project.optional-dependencies",
    "dependency-groups",
    "build-system.requires",
    "tool.uv.sources",
    "tool.uv.dev-dependencies",
    "tool.uv.constraint-dependencies",
    "tool.uv.override-dependencies",
    "tool.uv.extra-build-dependencies",
    "tool.poetry.dependencies",
    "tool.poetry.extras",
];
/// Where build back ends are told which files list the dependencies.
const LIST_TABLES: [&str; 3] = [
    "tool.setuptools.dynamic.dependencies",
    "tool.setuptools.dynamic.optional-dependencies",
    "tool.hatch.metadata.hooks",
];

#[derive(Clone)]
pub struct PyProject {
    pub folder: PathBuf,
    pub text: Text,
    table: Table,
    /// Another project's, which has an edit that is not saved yet.
    pub(super) unsaved: Option<Box<PyProject>>,
}

impl PyProject {
    /// A folder that has none, as one with only a `setup.py`, gives an empty one.
    pub fn read(folder: &Path) -> Result<Self> {
        let folder = without_dots(folder);
        let path = folder.join(FILE_NAME);
        let bytes = files::optional(fs_err::read(&path))?.unwrap_or_default();
        let text = Text::new(path.display().to_string(), &bytes)?;
        Ok(Self { folder, table: text.toml()?, text, unsaved: None })
    }

    /// As `read`, but with the edits that this command is about to save.
    pub fn read_other(&self, folder: &Path) -> Result<Self> {
        let known =
            [self].into_iter().chain(self.unsaved.as_deref()).find(|it| it.folder == folder);
        known.cloned().map_or_else(|| Self::read(folder), Ok)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    fn get(&self, key: &str) -> Option<&Value> {
        let mut parts = key.split('.');
        let top = self.table.get(parts.next()?)?;
        parts.try_fold(top, |value, part| value.get(part))
    }

    fn strings(&self, key: &str) -> Vec<String> {
        self.get(key).cloned().and_then(|list| list.try_into().ok()).unwrap_or_default()
    }

    pub fn name(&self) -> Option<Distribution> {
        self.get("project.name").or(self.get("tool.poetry.name"))?.as_str()?.parse().ok()
    }

    /// `None` if its build works that out.
    pub fn version(&self) -> Option<&str> {
        self.get("project.version").or(self.get("tool.poetry.version"))?.as_str()
    }

    /// Whether it is itself to be installed. One with no build system only lists dependencies.
    pub fn is_package(&self) -> bool {
        let has_code = ["setup.py", "src"].iter().any(|name| self.folder.join(name).exists());
        let stated = self.get("tool.uv.package").or(self.get("tool.poetry.package-mode"));
        stated.and_then(Value::as_bool).unwrap_or(has_code || self.get("build-system").is_some())
    }

    /// Those that the file with this content declares.
    pub fn build_requirements(content: &[u8]) -> Result<Vec<String>> {
        let text = Text::new(FILE_NAME.into(), content)?;
        let file = Self { folder: PathBuf::new(), table: text.toml()?, text, unsaved: None };
        Ok(file.strings("build-system.requires"))
    }

    /// Those that count when `mlstore.toml` names none.
    pub fn default_groups(&self) -> Vec<String> {
        let all = self.get("dependency-groups").and_then(Value::as_table);
        let has_dev = self.get("dependency-groups.dev").or(self.get("tool.uv.dev-dependencies"));
        match self.get("tool.uv.default-groups") {
            Some(Value::String(_)) => all.into_iter().flat_map(Table::keys).cloned().collect(),
            Some(_) => self.strings("tool.uv.default-groups"),
            None => Vec::from_iter(has_dev.map(|_| "dev".into())),
        }
    }

    pub fn has_project_table(&self) -> bool {
        self.get("project").is_some()
    }

    /// Whether uv can learn what it needs without building it.
    pub fn is_static(&self) -> bool {
        let matters = |key: &String| key.ends_with("dependencies") || key == "requires-python";
        !self.strings("project.dynamic").iter().any(matters)
            && (self.has_project_table() || self.is_workspace_root())
    }

    /// Whether its build would have to tell uv its version, and nothing else.
    pub fn lacks_only_version(&self) -> bool {
        self.is_static() && self.strings("project.dynamic").iter().any(|key| key == "version")
    }

    pub fn is_workspace_root(&self) -> bool {
        self.get("tool.uv.workspace").is_some()
    }

    pub(super) fn is_managed(&self) -> bool {
        self.get("tool.uv.managed").and_then(Value::as_bool) != Some(false)
    }

    /// `list` is `members` or `exclude`.
    pub(super) fn member_patterns(&self, list: &str) -> Vec<String> {
        self.strings(&format!("tool.uv.workspace.{list}"))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Whether uv's `setting`, which is `no-binary` or `no-build`, covers the distribution.
    pub fn forbids(&self, setting: &str, name: &Distribution) -> bool {
        let named = self.strings(&format!("tool.uv.{setting}-package"));
        self.get(&format!("tool.uv.{setting}")).and_then(Value::as_bool) == Some(true)
            || named.iter().any(|other| other.parse().is_ok_and(|it: Distribution| it == *name))
    }

    /// What it has for Poetry or PDM alone, which no build back end passes on.
    pub fn unread_tables(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            "tool.poetry.group",
            "tool.poetry.dev-dependencies",
            "tool.poetry.source",
            "tool.pdm.dev-dependencies",
            "tool.pdm.source",
            "tool.pdm.resolution",
        ];
        let is_read = self.is_package() && !self.is_static();
        let own = (!is_read).then_some("tool.poetry.dependencies");
        keys.into_iter().chain(own).filter(|key| self.get(key).is_some())
    }

    pub fn requires_python(&self) -> Option<&str> {
        self.get("project.requires-python")
            .or(self.get("tool.poetry.dependencies.python"))?
            .as_str()
    }

    pub fn allows_python(&self, version: &str) -> bool {
        self.requires_python().is_none_or(|range| python_version::allows(range, version))
    }

    /// For their logins, and for their names in a lock. uv itself decides what comes from which.
    pub fn indexes(&self) -> Vec<PythonIndex> {
        let tables = self.get("tool.uv.index").and_then(Value::as_array).into_iter().flatten();
        let index = |table: &Value| {
            let text = |key| table.get(key).and_then(Value::as_str).map(String::from);
            let is_set = |key| table.get(key).and_then(Value::as_bool) == Some(true);
            PythonIndex {
                packages: Vec::new(),
                name: text("name").unwrap_or_default(),
                url: text("url").unwrap_or_default(),
                default: is_set("default"),
                explicit: is_set("explicit"),
                format: text("format"),
            }
        };
        let older = ["extra-index-url", "index-url", "find-links"].into_iter().flat_map(|name| {
            let key = format!("tool.uv.{name}");
            let mut urls = self.strings(&key);
            urls.extend(self.get(&key).and_then(Value::as_str).map(String::from));
            let (default, format) = (name == "index-url", (name == "find-links").then_some("flat"));
            urls.into_iter().map(move |url| PythonIndex {
                url,
                default,
                format: format.map(Into::into),
                ..PythonIndex::default()
            })
        });
        tables.map(index).chain(older).collect()
    }

    /// The distributions that it lists itself, with these of its extras and groups.
    pub fn listed(&self, extras: &[String], groups: &[String]) -> Vec<Distribution> {
        let extras = extras.iter().map(|name| format!("project.optional-dependencies.{name}"));
        let groups = groups.iter().map(|name| format!("dependency-groups.{name}"));
        let keys = ["project.dependencies".to_string()].into_iter().chain(extras).chain(groups);
        let items = keys.filter_map(|key| self.get(&key)?.as_array()).flatten();
        items.filter_map(|item| Some(item.as_str()?.parse::<Requirement>().ok()?.name)).collect()
    }

    /// Every string among its dependencies and their sources, with the key that it stands under.
    pub fn dependency_strings(&self) -> Vec<(&str, &str)> {
        let mut found = Vec::new();
        for value in REQUIREMENT_KEYS.iter().filter_map(|key| self.get(key)) {
            collect_strings("", value, &mut found);
        }
        found
    }

    /// The files from which its build may take its dependencies.
    pub fn dependency_files(&self) -> Vec<PathBuf> {
        let is_dynamic =
            self.strings("project.dynamic").iter().any(|key| key.ends_with("dependencies"));
        let mut paths = vec![self.folder.join("uv.toml")];
        if is_dynamic || self.get("project").is_none() {
            let beside = files::list(&self.folder).unwrap_or_default().into_iter();
            let below = files::list(&self.folder.join("requirements")).unwrap_or_default();
            let is_read = |path: &PathBuf| {
                ["setup.", "requirements"].iter().any(|start| files::name(path).starts_with(start))
            };
            paths.extend(beside.filter(is_read).chain(below).filter(|path| path.is_file()));
            self.add_named_lists(&mut paths);
        }
        paths
    }

    /// Adds the lists of requirements that this file names, or that one of `paths` does.
    fn add_named_lists(&self, paths: &mut Vec<PathBuf>) {
        let mut strings = Vec::new();
        for table in LIST_TABLES.iter().filter_map(|key| self.get(key)) {
            collect_strings("", table, &mut strings);
        }
        let mut pending = Vec::from_iter(strings.iter().map(|(_, name)| self.folder.join(name)));
        let mut read = 0;
        while read < paths.len() || !pending.is_empty() {
            if let Some(path) = pending.pop().map(|path| without_dots(&path)) {
                paths.extend((path.is_file() && !paths.contains(&path)).then_some(path));
                continue;
            }
            let text = Text::read(&paths[read]).map(|text| text.content).unwrap_or_default();
            let words = text.split(|c: char| c.is_whitespace() || "\"',:=()[]".contains(c));
            let is_list = |word: &&str| {
                let name = word.rsplit('/').next().unwrap_or(word);
                word.ends_with(".txt") && name.starts_with(char::is_lowercase)
            };
            pending.extend(words.filter(is_list).map(|word| paths[read].with_file_name(word)));
            read += 1;
        }
    }

    /// Changes when a solution may. Comments, and the settings of other tools, leave it as it is.
    pub fn dependency_digest(&self) -> Result<Digest> {
        let read = |path: PathBuf| Text::read(&path).ok().map(|text| text.content);
        let others: Vec<_> = self.dependency_files().into_iter().map(read).collect();
        let values = DEPENDENCY_KEYS.map(|key| self.get(key).map(serde_json::to_value).transpose());
        let mut values = values.into_iter().collect::<Result<Vec<_>, _>>()?;
        values.iter_mut().flatten().for_each(serde_json::Value::sort_all_objects);
        Ok(Digest::of(serde_json::to_vec(&(values, others))?))
    }

    /// The file with `change` made to `project.dependencies`.
    pub fn with_dependencies(&self, change: impl FnOnce(&mut Array)) -> Result<Self> {
        let is_dynamic = self.strings("project.dynamic").iter().any(|key| key == "dependencies");
        if is_dynamic || self.get("project").is_none() {
            bail!(
                "`{}` has no `project.dependencies` that could be edited", self.text.name;
                "add the requirement where its dependencies are listed, and run `mlstore lock`"
            );
        }
        let mut document = self.text.edit()?;
        change(list_at(&mut document, &["project", "dependencies"]).context(|| &self.text.name)?);
        self.with_content(document.to_string())
    }

    /// The file with `change` made to one dependency group, which is made if it is missing.
    pub fn with_group(&self, group: &str, change: impl FnOnce(&mut Array)) -> Result<Self> {
        if group.parse::<Distribution>().is_err() {
            bail!("`{group}` cannot name a group"; "use letters, digits, `-`, `.` and `_`");
        }
        let mut names =
            self.get("dependency-groups").and_then(Value::as_table).into_iter().flatten();
        // As uv does, this stays with the older place of `dev` where that is in use.
        let key = match names.find(|(name, _)| is_same_group(name, group)) {
            None if group == "dev" && self.get("tool.uv.dev-dependencies").is_some() => {
                vec!["tool", "uv", "dev-dependencies"]
            }
            written => vec!["dependency-groups", written.map_or(group, |(name, _)| name)],
        };
        let mut document = self.text.edit()?;
        change(list_at(&mut document, &key).context(|| &self.text.name)?);
        self.with_content(document.to_string())
    }

    /// The file with `change` made to its dependencies, and to each extra and group.
    pub fn with_all_lists(&self, change: impl Fn(&mut Array)) -> Result<Self> {
        let mut document = self.text.edit()?;
        let change_all = |table: &mut Item| {
            let items = table.as_table_like_mut().into_iter().flat_map(|table| table.iter_mut());
            items.filter_map(|(_, item)| item.as_array_mut()).for_each(&change);
        };
        document.get_mut("dependency-groups").map(change_all);
        if let Some(project) = document.get_mut("project").and_then(Item::as_table_like_mut) {
            project.get_mut("optional-dependencies").map(change_all);
            project.get_mut("dependencies").and_then(Item::as_array_mut).map(&change);
        }
        self.with_content(document.to_string())
    }

    fn with_content(&self, content: String) -> Result<Self> {
        let mut text = self.text.clone();
        text.content = content;
        Ok(Self { folder: self.folder.clone(), table: text.toml()?, text, unsaved: None })
    }
}

/// Their names are compared as those of distributions are.
pub fn is_same_group(one: &str, other: &str) -> bool {
    one.parse::<Distribution>().ok() == other.parse().ok()
}

fn collect_strings<'a>(key: &'a str, value: &'a Value, found: &mut Vec<(&'a str, &'a str)>) {
    match value {
        Value::String(text) => found.push((key, text)),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(key, item, found)),
        Value::Table(table) => table.iter().for_each(|(key, it)| collect_strings(key, it, found)),
        _ => {}
    }
}
