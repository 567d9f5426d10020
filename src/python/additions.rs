//! What mlstore knows and uv cannot, written into the copy of a project that uv is given.

use std::path::Path;

use serde::Serialize;
use toml::{Table, Value};

use super::provided::Installed;
use crate::model::{Distribution, PythonIndex, Requirement};

/// The dependency group that has mlstore's own requirements.
pub const GROUP: &str = "mlstore";
/// With this marker a requirement has no effect.
pub const NEVER: &str = "python_version < '0'";
/// Starts the name of a tracer.
pub const TRACER: &str = "mlstore-unused-";

#[derive(Clone, Default, Serialize)]
pub struct Additions {
    pub wanted: Vec<String>,
    /// Limits on versions.
    pub constraints: Vec<String>,
    /// Requirements that stand in for any others of their names.
    pub replaced: Vec<String>,
    /// These are there already, and may have no other version.
    pub installed: Vec<Installed>,
    pub indexes: Vec<PythonIndex>,
    /// For `uv lock`.
    pub flags: Vec<String>,
    /// The tracers of the groups and extras that have turned out to be needed.
    pub traced: Vec<Distribution>,
}

impl Additions {
    /// What is installed does not count: it matters only if the project needs one of those.
    pub fn is_empty(&self) -> bool {
        [&self.wanted, &self.constraints, &self.replaced, &self.flags]
            .iter()
            .all(|it| it.is_empty())
            && self.indexes.is_empty()
    }

    /// For the root of a workspace, which is then solved only where `marker` holds. uv sees the
    /// stand-ins of what is installed in `seen`.
    pub fn write_to_root(&self, file: &mut Table, marker: &str, seen: &Path) {
        let settings = table_at(file, &["tool", "uv"]);
        settings.insert("environments".into(), vec![marker].into());
        settings.remove("required-environments");
        let mut constraints = Vec::from_iter(self.installed.iter().map(|it| it.requirement(seen)));
        constraints.extend(self.constraints.iter().cloned());
        for index in &self.indexes {
            for name in &index.packages {
                // A source counts only for a name that the project has, and uv drops a constraint
                // that limits nothing.
                constraints.push(format!("{name}!=0.0.0.0.0.1"));
                let source = Table::from_iter([("index".into(), index.name.clone().into())]);
                let sources = table_at(settings, &["sources"]);
                sources.retain(|key, _| !is_named(key, name));
                sources.insert(name.to_string(), source.into());
            }
        }
        list_at(settings, "constraint-dependencies")
            .extend(constraints.into_iter().map(Value::from));
        list_at(settings, "override-dependencies")
            .extend(self.replaced.iter().map(|it| it.as_str().into()));
        list_at(settings, "index").splice(..0, self.indexes.iter().map(index_table));
    }

    /// For each project, since none may take from elsewhere what is installed.
    pub fn write_to_any(&self, file: &mut Table) {
        let is_installed = |key: &str| self.installed.iter().any(|it| is_named(key, &it.name));
        table_at(file, &["tool", "uv", "sources"]).retain(|key, _| !is_installed(key));
    }

    /// For the project that is installed. Folders are left out, since only uv can tell their names.
    pub fn write_to_own(&self, file: &mut Table) {
        let named = self.wanted.iter().filter(|line| folder_in(line).is_none());
        list_at(table_at(file, &["dependency-groups"]), GROUP)
            .extend(named.map(|it| it.as_str().into()));
    }

    /// Keeps the groups and extras of `file` that an environment does not have from holding it
    /// back. Their entries stay, since sources and conflicts may name them. Any package may ask for
    /// one all the same, so each gets a tracer: an empty wheel in `seen` that then shows up.
    pub fn silence_unused(
        &self,
        file: &mut Table,
        (groups, extras): (&[String], &[String]),
        seen: &Path,
    ) -> Vec<Installed> {
        let mut tracers = Vec::new();
        let mut silence = |lists: Option<&mut Value>, kind: &str, chosen: &[String]| {
            let tracer_of =
                |key: &str| format!("{TRACER}{kind}-{key}").parse::<Distribution>().ok();
            for (key, list) in lists.and_then(Value::as_table_mut).into_iter().flatten() {
                let Some((name, list)) = tracer_of(key).zip(list.as_array_mut()) else { continue };
                if self.traced.contains(&name)
                    || chosen.iter().any(|it| tracer_of(it).as_ref() == Some(&name))
                {
                    continue;
                }
                for item in list.iter_mut() {
                    if let Value::String(line) = item {
                        *line = format!("{} ; {NEVER}", line.split(';').next().unwrap_or(line));
                    }
                }
                let tracer = Installed {
                    name,
                    version: "0".into(),
                    conda_package: String::new(),
                    extras: Vec::new(),
                };
                list.push(tracer.requirement(seen).into());
                tracers.push(tracer);
            }
        };
        silence(file.get_mut("dependency-groups"), "group", groups);
        let lists = file.get_mut("project").and_then(|it| it.get_mut("optional-dependencies"));
        silence(lists, "extra", extras);
        tracers
    }
}

/// The path from which a requirement comes, if it has one.
pub fn folder_in(line: &str) -> Option<String> {
    let requirement = line.parse::<Requirement>().ok()?;
    requirement.place().filter(|place| place.starts_with('.')).map(String::from)
}

/// Takes out of uv's `settings` what would stop the uv that mlstore runs, in its sandbox.
pub fn settle_settings(settings: &mut Table) {
    for key in ["required-version", "managed", "cache-dir", "keyring-provider"] {
        settings.remove(key);
    }
    for index in settings.get_mut("index").and_then(Value::as_array_mut).into_iter().flatten() {
        index.as_table_mut().map(|table| table.remove("authenticate"));
    }
}

fn is_named(key: &str, name: &Distribution) -> bool {
    key.parse().is_ok_and(|key: Distribution| key == *name)
}

/// Whatever else has one of the keys gives way.
pub fn table_at<'a>(mut table: &'a mut Table, keys: &[&str]) -> &'a mut Table {
    for key in keys {
        if !table.get(*key).is_some_and(Value::is_table) {
            table.insert(key.to_string(), Table::new().into());
        }
        let Value::Table(inner) = &mut table[*key] else { unreachable!("it was just put there") };
        table = inner;
    }
    table
}

pub fn list_at<'a>(table: &'a mut Table, key: &str) -> &'a mut Vec<Value> {
    if !table.get(key).is_some_and(Value::is_array) {
        table.insert(key.into(), Value::Array(Vec::new()));
    }
    let Value::Array(list) = &mut table[key] else { unreachable!("it was just put there") };
    list
}

/// An index as uv's settings have it.
pub fn index_table(index: &PythonIndex) -> Value {
    let mut table = Table::new();
    table.extend((!index.name.is_empty()).then(|| ("name".into(), index.name.clone().into())));
    table.insert("url".into(), index.url.clone().into());
    table.insert("default".into(), index.default.into());
    table.insert("explicit".into(), index.explicit.into());
    table.extend(index.format.clone().map(|format| ("format".into(), format.into())));
    table.into()
}
