//! One of pixi's features, as one of our tables.

use toml::{Table, Value};

use super::manifest::{Feature, Target, strings};
use super::{packages, tasks};
use crate::error::Result;
use crate::model::overlay::merge;
use crate::model::{CondaPin, Os, Platform};
use crate::project::import::Imported;
use crate::project::import::place::Folders;

pub struct Layers<'a> {
    pub platforms: &'a [Platform],
    pub folders: &'a Folders,
    pub report: Imported,
}

/// Sets a dotted key, unless the value is an empty list or table.
pub fn set(table: &mut Table, key: &[&str], value: impl Into<Value>) {
    let value = value.into();
    if value.as_array().is_some_and(Vec::is_empty) || value.as_table().is_some_and(Table::is_empty)
    {
        return;
    }
    *entry(table, key) = value;
}

pub fn entry<'a>(table: &'a mut Table, key: &[&str]) -> &'a mut Value {
    match (table.entry(key[0]).or_insert(Table::new().into()), &key[1..]) {
        (Value::Table(inner), rest @ [_, ..]) => entry(inner, rest),
        (value, _) => value,
    }
}

impl Layers<'_> {
    pub fn of_feature(&mut self, feature: &Feature) -> Result<Table> {
        let mut table = self.of_target(&feature.common)?;
        let is_selector =
            |name: &&String| ["unix", "linux", "osx", "win"].iter().any(|it| name.starts_with(it));
        let odd = Vec::from_iter(feature.target.keys().filter(|it| !is_selector(it)).cloned());
        self.report.leave_all("the targets", &odd, "they name no platform");
        for &platform in self.platforms {
            let mut joined = Target::default();
            for target in feature.targets_for(platform).cloned() {
                joined.dependencies.extend(target.dependencies);
                joined.host_dependencies.extend(target.host_dependencies);
                joined.build_dependencies.extend(target.build_dependencies);
                joined.pypi_dependencies.extend(target.pypi_dependencies);
                joined.tasks.extend(target.tasks);
                joined.unread.extend(target.unread);
                merge(&mut joined.activation, target.activation);
            }
            let own = self.of_target(&joined)?;
            set(&mut table, &["platform", &platform.to_string()], own);
        }
        self.add_system(&feature.system_requirements, &mut table);
        self.add_indexes(feature, &mut table)?;
        Ok(table)
    }

    fn of_target(&mut self, target: &Target) -> Result<Table> {
        let report = &mut self.report;
        let mut conda = Vec::<String>::new();
        // Of these three, a later one replaces an earlier one's entry.
        let all = [&target.dependencies, &target.host_dependencies, &target.build_dependencies];
        for (name, written) in all.into_iter().flatten() {
            conda.retain(|other| CondaPin::name_in(other) != name);
            match packages::conda(name, written, report) {
                Ok(entry) => conda.push(entry),
                Err(error) => report.leave(format!("the conda package `{name}`: {error}")),
            }
        }
        let mut requirements = Vec::new();
        for (name, written) in &target.pypi_dependencies {
            match packages::pypi(name, written, self.folders, report) {
                Ok(entry) => requirements.push(entry),
                Err(error) => report.leave(format!("the Python package `{name}`: {error}")),
            }
        }
        let converted =
            |(name, it): (&String, _)| Some((name.clone(), tasks::task(name, it, report)?));
        let tasks = Table::from_iter(target.tasks.iter().filter_map(converted));
        let mut table = Table::new();
        set(&mut table, &["conda", "packages"], conda);
        set(&mut table, &["python", "requirements"], requirements);
        set(&mut table, &["env"], tasks::variables(&target.activation, report)?);
        set(&mut table, &["tasks"], tasks);
        let mut unread = Vec::from_iter(target.unread.keys().cloned());
        unread.retain(|key| !["$schema", "tool"].contains(&key.as_str()));
        report.leave_all("the settings", &unread, "mlstore has none like them");
        Ok(table)
    }

    fn add_system(&mut self, requirements: &Table, table: &mut Table) {
        for (key, value) in requirements {
            let is_glibc =
                value.get("family").is_none_or(|family| family.as_str() == Some("glibc"));
            let version = value.get("version").unwrap_or(value);
            let version = version.as_str().map_or_else(|| version.to_string(), String::from);
            let os = match key.as_str() {
                "cuda" => {
                    let minor = if version.contains('.') { "" } else { ".0" };
                    set(table, &["host", "cuda"], version + minor);
                    continue;
                }
                "macos" => Os::Darwin,
                "libc" | "glibc" if is_glibc => Os::Linux,
                _ => {
                    self.report.leave(format!("the system requirement `{key}`: it is not checked"));
                    continue;
                }
            };
            for platform in self.platforms.iter().filter(|platform| platform.os == os) {
                set(table, &["platform", &platform.to_string(), "host", "min-os"], version.clone());
            }
        }
    }

    fn add_indexes(&mut self, feature: &Feature, table: &mut Table) -> Result<()> {
        let mut indexes = Vec::new();
        let mut add = |report: &mut Imported, url: &str, more: Option<(&str, Value)>| {
            let mut index = Table::from_iter([("url".into(), report.public_address(url).into())]);
            index.extend(more.map(|(key, value)| (key.into(), value)));
            indexes.push(index);
        };
        let mut tied = std::collections::BTreeMap::<_, Vec<_>>::new();
        for target in [&feature.common].into_iter().chain(feature.target.values()) {
            for (name, written) in &target.pypi_dependencies {
                let Some(url) = written.get("index").and_then(Value::as_str) else { continue };
                tied.entry(url).or_default().push(name.clone());
            }
        }
        for (url, names) in tied {
            add(&mut self.report, url, Some(("packages", names.into())));
        }
        for (key, value) in &feature.pypi_options {
            let more = match key.as_str() {
                "index-url" => Some(("default", true.into())),
                "extra-index-urls" => None,
                _ => {
                    self.report
                        .leave(format!("`pypi-options.{key}`: see `[python]` in the manual"));
                    continue;
                }
            };
            strings(Some(value))?.iter().for_each(|url| add(&mut self.report, url, more.clone()));
        }
        set(table, &["python", "index"], indexes);
        Ok(())
    }
}
