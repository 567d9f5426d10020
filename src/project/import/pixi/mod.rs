//! A `pixi.toml`, or the `[tool.pixi]` of a `pyproject.toml`, as an `mlstore.toml`.

mod environments;
mod layer;
mod manifest;
mod own_package;
mod packages;
mod tasks;

use std::path::Path;

use mlstore_store::files;
use serde::Deserialize;
use toml::{Table, Value};
use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Item};

use self::layer::{Layers, set};
use self::manifest::{Feature, Manifest, strings};
use super::imported::Imported;
use super::place::Folders;
use crate::error::{Result, WithContext, bail};
use crate::model::overlay::merge;
use crate::model::{Os, Platform, is_word};
use crate::project::file::DEFAULT_ENVIRONMENT;
use crate::project::pyproject::PyProject;
use crate::text::Text;

/// What pixi takes a Mac to have, so its lock may need that.
const USUAL_MACOS: &str = "13.0";
/// What only describes a workspace, or how pixi itself works.
const HARMLESS: &str = "name version description authors license license-file readme homepage \
    repository documentation requires-pixi preview";
/// The order of the keys in the new file.
const ORDER: [&str; 8] =
    ["platforms", "host", "conda", "python", "env", "tasks", "platform", "feature"];

pub struct Converted {
    pub document: DocumentMut,
    /// What could not be carried over, each with the reason.
    pub left: Vec<String>,
}

/// `None` if the file is none of pixi's. `platforms`, if there are any, replace the file's.
pub fn convert(
    path: &Path,
    project_folder: &Path,
    platforms: &[Platform],
) -> Result<Option<Converted>> {
    #[derive(Deserialize)]
    struct Wrapper {
        tool: Option<Tool>,
    }
    #[derive(Deserialize)]
    struct Tool {
        pixi: Option<Manifest>,
    }
    if !path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) || !path.exists()
    {
        return Ok(None);
    }
    let text = Text::read(path)?;
    let is_pyproject = files::name(path) == "pyproject.toml";
    let manifest = match is_pyproject {
        true => text.toml::<Wrapper>()?.tool.and_then(|tool| tool.pixi),
        false => Some(text.toml()?),
    };
    let Some(mut manifest) = manifest.filter(|it| it.workspace.is_some() || !is_pyproject) else {
        return Ok(None);
    };
    let pyproject = PyProject::read(&std::path::absolute(path)?.with_file_name(""))?;
    if is_pyproject {
        own_package::add_implied(&mut manifest, &pyproject);
    }
    let source =
        Source { manifest, pyproject, is_pyproject, folders: Folders::new(path, project_folder)? };
    source.convert(platforms).context(|| &text.name).map(Some)
}

struct Source {
    manifest: Manifest,
    /// The one beside it, which may be empty.
    pyproject: PyProject,
    is_pyproject: bool,
    folders: Folders,
}

impl Source {
    fn convert(&self, named: &[Platform]) -> Result<Converted> {
        let manifest = &self.manifest;
        let workspace = manifest.workspace.as_ref().context(|| "it has no `[workspace]`")?;
        let mut report = Imported::default();
        let listed =
            named.is_empty().then(|| environments::platforms(&workspace.platforms, &mut report));
        let platforms = listed.as_deref().unwrap_or(named);
        if platforms.is_empty() {
            bail!("it lists no platform that mlstore has"; "name one with `--platform`");
        }
        let mut unread = Vec::from_iter(workspace.unread.keys().cloned());
        unread.retain(|key| HARMLESS.split(' ').all(|harmless| harmless != key));
        report.leave_all("the workspace's settings", &unread, "mlstore has none like them");

        let mut layers = Layers { platforms, folders: &self.folders, report };
        let mut default = manifest.default.clone();
        if platforms.iter().any(|platform| platform.os == Os::Darwin) {
            default.system_requirements.entry("macos").or_insert(USUAL_MACOS.into());
        }
        let mut file = self.table_of(None, default, &mut layers)?;
        set(&mut file, &["platforms"], Vec::from_iter(platforms.iter().map(Platform::to_string)));
        let channels = environments::channels(workspace.channels.iter(), &mut layers.report);
        set(&mut file, &["conda", "channels"], channels);
        for (name, feature) in &manifest.feature {
            *layer::entry(&mut file, &["feature", name]) =
                self.table_of(Some(name), feature.clone(), &mut layers)?.into();
        }
        let mut report = layers.report;
        for (name, environment) in &manifest.environments {
            if !is_word(name) {
                report.leave(format!("the environment `{name}`: its name is no plain word"));
                continue;
            }
            environments::add(
                &mut file,
                name,
                &environment.whole(),
                manifest,
                platforms,
                &mut report,
            )
            .context(|| format!("the environment `{name}`"))?;
        }
        while let Some((name, lacking)) = drop_a_broken_task(&mut file) {
            report.leave(format!("the task `{name}`: it needs `{lacking}`, which is left out"));
        }
        file.retain(|_, value| value.as_table().is_none_or(|table| !table.is_empty()));
        Ok(Converted { document: document_of(&file)?, left: report.left })
    }

    fn table_of(
        &self,
        name: Option<&str>,
        mut feature: Feature,
        layers: &mut Layers,
    ) -> Result<Table> {
        let place = self.folders.relative(&self.pyproject.folder);
        let package = &self.manifest.package;
        let mut own =
            own_package::take(&mut feature, package, &self.pyproject, &place, &mut layers.report)?;
        let mut table = layers.of_feature(&feature)?;
        // One that follows the file gets its dependencies from there.
        if self.is_pyproject && (name.is_some() || own.is_empty()) {
            let listed = strings(table.get("python").and_then(|it| it.get("requirements")))?;
            let further = own_package::listed_for(name, &self.pyproject);
            set(&mut own, &["python", "requirements"], [listed, further].concat());
        }
        merge(&mut table, own);
        Ok(table)
    }
}

/// Each table of `tasks`, at any depth.
fn task_tables(table: &mut Table) -> Vec<&mut Table> {
    let mut found = Vec::new();
    for (key, value) in table {
        match (key.as_str(), value) {
            ("tasks", Value::Table(tasks)) => found.push(tasks),
            ("feature" | "platform", Value::Table(named)) => {
                found.extend(
                    named.iter_mut().filter_map(|it| it.1.as_table_mut()).flat_map(task_tables),
                );
            }
            _ => {}
        }
    }
    found
}

/// Takes out one task that names a task or an environment which is not there, and returns both.
fn drop_a_broken_task(file: &mut Table) -> Option<(String, String)> {
    let mut environments = vec![DEFAULT_ENVIRONMENT.to_string()];
    environments.extend(
        file.get("environment")
            .and_then(Value::as_table)
            .into_iter()
            .flat_map(Table::keys)
            .cloned(),
    );
    let tables = task_tables(file);
    let names = Vec::from_iter(tables.iter().flat_map(|tasks| tasks.keys().cloned()));
    let lacking = |task: &Value| {
        let unknown = |key, known: &[String]| {
            strings(task.get(key)).ok()?.into_iter().find(|it| !known.contains(it))
        };
        unknown("depends-on", &names).or_else(|| unknown("environment", &environments))
    };
    tables.into_iter().find_map(|tasks| {
        let (name, lacking) =
            tasks.iter().find_map(|(name, it)| Some((name.clone(), lacking(it)?)))?;
        tasks.remove(&name);
        Some((name, lacking))
    })
}

/// As a person would write it: the usual keys first, and one package a line.
fn document_of(file: &Table) -> Result<DocumentMut> {
    struct Tidy(isize);
    impl VisitMut for Tidy {
        fn visit_table_mut(&mut self, table: &mut toml_edit::Table) {
            let rank = |key: &str| ORDER.iter().position(|it| *it == key).unwrap_or(ORDER.len());
            table.sort_values_by(|one, _, other, _| rank(one).cmp(&rank(other)));
            table.set_position(Some(self.0));
            self.0 += 1;
            for (key, item) in table.iter_mut() {
                if let (Item::Value(toml_edit::Value::Array(list)), "packages" | "requirements") =
                    (item, key.get())
                {
                    list.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
                    list.set_trailing("\n");
                    list.set_trailing_comma(true);
                }
            }
            visit_mut::visit_table_mut(self, table);
        }
    }
    let mut document: DocumentMut = toml::to_string(file)?.parse()?;
    Tidy(0).visit_document_mut(&mut document);
    Ok(document)
}
