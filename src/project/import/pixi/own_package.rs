//! What a pixi project says of its own package, in `pyproject.toml` or in `[package]`.

use toml::{Table, Value};

use super::layer::{entry, set};
use super::manifest::{Feature, Manifest, strings};
use crate::error::Result;
use crate::project::import::Imported;
use crate::project::pyproject::{PyProject, is_same_group};
use crate::project::python_version;

/// How deep dependency groups may include each other.
const MAX_DEPTH: usize = 20;

fn is_own_folder(written: &Value) -> bool {
    written.get("path").and_then(Value::as_str).is_some_and(|it| it.trim_end_matches('/') == ".")
}

/// Takes the project's own package out of a feature's dependencies, and has the feature follow
/// `pyproject.toml` instead. Returns that part of its table.
pub fn take(
    feature: &mut Feature,
    package: &Table,
    pyproject: &PyProject,
    place: &str,
    report: &mut Imported,
) -> Result<Table> {
    let mut table = Table::new();
    let mut follow = |written: &Value| -> Result<()> {
        set(&mut table, &["python", "project"], place);
        *entry(&mut table, &["python", "groups"]) = Value::Array(Vec::new());
        set(&mut table, &["python", "extras"], strings(written.get("extras"))?);
        Ok(())
    };
    let common = &mut feature.common;
    if let Some(written) = common.pypi_dependencies.values().find(|it| is_own_folder(it))
        && pyproject.exists()
    {
        follow(written)?;
        common.pypi_dependencies.retain(|_, written| !is_own_folder(written));
    }
    let backend = package.get("build").and_then(|it| it.get("backend")?.get("name")?.as_str());
    if let Some((name, written)) = common.dependencies.iter().find(|(_, it)| is_own_folder(it))
        && backend.is_some_and(|name| name.ends_with("python"))
        && pyproject.exists()
    {
        follow(written)?;
        report.leave(format!("building `{name}` as a conda package: it is an editable one here"));
        common.dependencies.retain(|_, written| !is_own_folder(written));
        let needed = package.get("run-dependencies").and_then(Value::as_table).cloned();
        for (name, written) in needed.unwrap_or_default() {
            common.dependencies.entry(name).or_insert(written);
        }
    }
    Ok(table)
}

/// To pixi, the extras and groups of the file that it is in are features, and `requires-python` is
/// a conda dependency.
pub fn add_implied(manifest: &mut Manifest, pyproject: &PyProject) {
    let range = pyproject.requires_python().map_or("*".into(), python_version::conda_form);
    manifest.default.common.dependencies.entry("python").or_insert(range.into());
    for name in manifest.environments.values().flat_map(|it| it.whole().features) {
        if !listed_for(Some(&name), pyproject).is_empty() {
            manifest.feature.entry(name).or_default();
        }
    }
}

/// The requirements that `pyproject.toml` has for a feature, or for all environments.
pub fn listed_for(feature: Option<&str>, pyproject: &PyProject) -> Vec<String> {
    let file = pyproject.table();
    let project = |key| file.get("project").and_then(|project| project.get(key));
    let Some(name) = feature else { return strings(project("dependencies")).unwrap_or_default() };
    let mut found = Vec::new();
    let mut pending = vec![(name.to_string(), 0)];
    while let Some((name, depth @ ..MAX_DEPTH)) = pending.pop() {
        let tables = [project("optional-dependencies"), file.get("dependency-groups")];
        let lists = tables.into_iter().flatten().filter_map(Value::as_table).flatten();
        let lists = lists.filter(|(other, _)| is_same_group(other, &name));
        for item in lists.filter_map(|(_, list)| list.as_array()).flatten() {
            let text = item.as_str().unwrap_or_default();
            // As in `own-name[a,b]`.
            let own =
                text.split_once('[').filter(|it| it.0.trim().parse().ok() == pyproject.name());
            let included = own.map(|it| it.1.trim_end_matches(']'));
            match included.or(item.get("include-group").and_then(Value::as_str)) {
                Some(names) => {
                    pending.extend(names.split(',').map(|it| (it.trim().into(), depth + 1)))
                }
                None if !found.iter().any(|other| other == text) => found.push(text.to_string()),
                None => {}
            }
        }
    }
    found
}
