//! Adding packages to a project, and taking them out.

use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, Table, Value};

use super::file::{DEFAULT_ENVIRONMENT, List, ProjectFile};
use super::import::{Imported, ItemKind};
use super::open::Project;
use super::pyproject::{PyProject, is_same_group};
use super::toml_list::{append, list_at, remove};
use crate::error::{Error, Result, bail};
use crate::model::{CondaPin, Os, Platform, Requirement, Spec};
use crate::paths::relative;
use crate::words;

/// An empty one, with `switch` turned on.
fn table(switch: fn(&mut Table, bool)) -> Item {
    let mut table = Table::new();
    switch(&mut table, true);
    Item::Table(table)
}

impl Project {
    /// Adds a spec, `conda:NAME` or `pypi:NAME`, in place of any other of that name.
    pub fn add(&mut self, environment: &str, wanted: &str) -> Result<()> {
        let entry = Entry::parse(wanted)?;
        let put = |list: &mut Array| entry.put_in(list);
        // A folder is no requirement to other readers of `pyproject.toml`.
        let is_folder = entry.text.parse::<Requirement>().is_ok_and(|requirement| {
            requirement.place().is_some_and(|place| place.starts_with('.'))
        });
        match self.pyproject_for(environment, &entry)?.filter(|_| !is_folder) {
            Some(pyproject) => self.unsaved = Some(pyproject.with_dependencies(put)?),
            None => self.edit_list(environment, entry.list, put)?,
        }
        Ok(())
    }

    /// Adds a requirement to a dependency group of `pyproject.toml`. Returns whether the
    /// environment installs that group.
    pub fn add_to_group(&mut self, environment: &str, group: &str, wanted: &str) -> Result<bool> {
        let (entry, file, before) = self.for_group(environment, wanted)?;
        let after = before.with_group(group, |list| entry.put_in(list))?;
        let groups = file.python.groups.unwrap_or_else(|| after.default_groups());
        self.unsaved = Some(after);
        Ok(groups.iter().any(|other| is_same_group(other, group)))
    }

    pub fn remove_from_group(
        &mut self,
        environment: &str,
        group: &str,
        unwanted: &str,
    ) -> Result<()> {
        let (entry, _, before) = self.for_group(environment, unwanted)?;
        let mut is_listed = false;
        self.unsaved = Some(before.with_group(group, |list| {
            is_listed = entry.position_in(list).is_some();
            entry.take_out_of(list);
        })?);
        if !is_listed {
            bail!("the group `{group}` of `{}` does not list `{}`", before.text.name, entry.text);
        }
        Ok(())
    }

    /// Only Python packages can be in a group, so `pypi:` may be left out.
    fn for_group<'a>(
        &self,
        environment: &str,
        text: &'a str,
    ) -> Result<(Entry<'a>, ProjectFile, PyProject)> {
        let is_bare = !text.contains([':', '@']) && text.parse::<Requirement>().is_ok();
        let entry = if is_bare { Entry { text, list: List::Pypi } } else { Entry::parse(text)? };
        if entry.list != List::Pypi {
            bail!(
                "a dependency group holds only packages from PyPI, and `{text}` is none";
                "`-e NAME` adds it to an environment of its own"
            );
        }
        let platform = self.platforms(environment, Platform::of_this_program())[0];
        let file = self.resolve(environment, platform)?;
        let Some(pyproject) = self.pyproject(&file)? else {
            bail!(
                "dependency groups are in `pyproject.toml`, and this project follows none";
                "set `python.project` in `mlstore.toml`; or `-e NAME` edits another environment"
            );
        };
        Ok((entry, file, pyproject))
    }

    /// Sets `host.min-os` for each of the project's platforms whose system has such a version.
    pub fn set_min_os(&mut self, version: &str) -> Result<()> {
        let mut platforms = self.file.platforms.clone();
        platforms.retain(|platform| platform.os == Os::of_version(version));
        if platforms.is_empty() {
            bail!(
                "`{version}` is no version of the system of {}",
                words::quoted(&self.file.platforms);
                "write one of macOS, such as 14.0, or of glibc, such as 2.31"
            );
        }
        self.edit(|document| {
            for name in platforms.iter().map(Platform::to_string) {
                let own = document["platform"].or_insert(table(Table::set_implicit));
                let own = own[&name].or_insert(toml_edit::table());
                own["host"].or_insert(table(Table::set_dotted))["min-os"] = version.into();
            }
            Ok(())
        })
    }

    /// Has the environment follow the `pyproject.toml` in `folder`. A named one is then used there.
    pub fn follow(&mut self, environment: &str, folder: &Path) -> Result<()> {
        let folder = relative(&self.folder, folder);
        self.edit(|document| {
            if environment == DEFAULT_ENVIRONMENT {
                document["python"].or_insert(toml_edit::table())["project"] = folder.into();
                return Ok(());
            }
            let all = document["environment"].or_insert(table(Table::set_implicit));
            let own = all[environment].or_insert(toml_edit::table());
            own["folder"] = folder.clone().into();
            own["python"].or_insert(table(Table::set_dotted))["project"] = folder.into();
            Ok(())
        })
    }

    /// Unlike `add`, it keeps two entries of one name: they may have different markers.
    pub fn take_over(&mut self, imported: &Imported) -> Result<()> {
        let platforms = self.file.platforms.clone();
        self.edit(|document| {
            for item in &imported.items {
                let key = match item.kind {
                    ItemKind::Conda => List::Conda.key(),
                    ItemKind::Requirement => List::Pypi.key(),
                    ItemKind::Constraint => &["python", "constraints"],
                    ItemKind::NoBinary => &["python", "no-binary"],
                };
                let is_for = |platform: &&Platform| {
                    item.platforms.is_empty() || item.platforms.contains(platform)
                };
                if platforms.iter().all(|platform| is_for(&platform)) {
                    append(list_at(document, key)?, &item.text);
                    continue;
                }
                for name in platforms.iter().filter(is_for).map(Platform::to_string) {
                    append(list_at(document, &[&["platform", &name], key].concat())?, &item.text);
                }
            }
            for channel in &imported.channels {
                append(list_at(document, &["conda", "channels"])?, channel);
            }
            for index in &imported.indexes {
                let table = toml::to_string(index)?.parse::<DocumentMut>()?.as_table().clone();
                let indexes = &mut document["python"].or_insert(toml_edit::table())["index"];
                let indexes = indexes.or_insert(toml_edit::array()).as_array_of_tables_mut();
                indexes.into_iter().for_each(|indexes| indexes.push(table.clone()));
            }
            for (name, value) in &imported.env {
                document["env"].or_insert(toml_edit::table())[name] = toml_edit::value(value);
            }
            Ok(())
        })
    }

    pub fn remove(&mut self, environment: &str, unwanted: &str) -> Result<()> {
        let entry = Entry::parse(unwanted)?;
        let take_out = |list: &mut Array| entry.take_out_of(list);
        if let Some(before) = self.pyproject_for(environment, &entry)? {
            let after = before.with_all_lists(take_out)?;
            if after.text.content != before.text.content {
                self.unsaved = Some(after);
                return Ok(());
            }
        }
        let before = self.file.clone();
        let text = self.text.clone();
        self.edit_list(environment, entry.list, take_out)?;
        if self.file == before {
            self.text = text;
            return Err(self.not_listed(environment, unwanted, &entry)?);
        }
        Ok(())
    }

    fn not_listed(&self, environment: &str, unwanted: &str, entry: &Entry) -> Result<Error> {
        let own = self.file.environment.get(environment);
        let table = own.filter(|_| environment != DEFAULT_ENVIRONMENT).unwrap_or(&self.file);
        let pyproject = self.pyproject(table)?;
        let of_pyproject =
            pyproject.iter().flat_map(|file| file.listed(&[], &file.default_groups()));
        let python = table.python.requirements.iter().map(|it| it.name.clone()).chain(of_pyproject);
        let conda = table.conda.packages.iter().map(|text| CondaPin::name_in(text));
        let mut listed = Vec::from_iter(table.packages.iter().map(|spec| ("", spec.name.clone())));
        listed.extend(conda.map(|name| ("conda:", name.to_string())));
        listed.extend(python.map(|name| ("pypi:", name.to_string())));

        let near = words::nearest(entry.text, listed.iter().map(|(_, name)| name.as_str()));
        let meant = listed.iter().filter(|(_, name)| near.first() == Some(&name.as_str()));
        let meant = words::quoted(meant.map(|(kind, name)| format!("{kind}{name}")));
        let place = match &pyproject {
            Some(file) if entry.list == List::Pypi => format!("`{}`", file.text.name),
            Some(_) => "the project".into(),
            None => format!("`{}`", self.text.name),
        };
        Ok(Error::new(format!("{place} does not list `{unwanted}`")).hint(match meant.is_empty() {
            true => "packages from conda-forge and PyPI are named `conda:NAME` and `pypi:NAME`; \
                     `-e NAME` edits an environment's own table"
                .into(),
            false => format!("did you mean {meant}?"),
        }))
    }

    /// The file that has the project's Python dependencies, if the entry belongs there.
    fn pyproject_for(&self, environment: &str, entry: &Entry) -> Result<Option<PyProject>> {
        let table = match environment {
            DEFAULT_ENVIRONMENT => Some(&self.file),
            _ => self.file.environment.get(environment).filter(|table| table.folder.is_some()),
        };
        table.filter(|_| entry.list == List::Pypi).map_or(Ok(None), |table| self.pyproject(table))
    }

    fn edit_list(
        &mut self,
        environment: &str,
        list: List,
        change: impl FnOnce(&mut Array),
    ) -> Result<()> {
        let table = ["environment", environment];
        let table = if environment == DEFAULT_ENVIRONMENT { &[][..] } else { &table };
        self.edit(|document| list_at(document, &[table, list.key()].concat()).map(change))
    }
}

/// One item of a list of packages.
struct Entry<'a> {
    text: &'a str,
    list: List,
}

impl<'a> Entry<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        match text.split_once(':') {
            Some(("conda", text)) => Ok(Self { text, list: List::Conda }),
            Some(("pypi", text)) => {
                if let Some((name, version)) = text.split_once('@')
                    && version.starts_with(|c: char| c.is_ascii_digit())
                {
                    bail!("`{text}` is not a requirement"; "write `pypi:{name}=={version}`");
                }
                text.parse::<Requirement>().map(|_| Self { text, list: List::Pypi })
            }
            _ if text.contains(['=', '<', '>', '[']) && text.parse::<Requirement>().is_ok() => {
                bail!(
                    "`{text}` does not say where it comes from";
                    "write `pypi:{text}` or `conda:{text}`; one of mlstore's own is `NAME@VERSION`"
                )
            }
            _ => text.parse::<Spec>().map(|_| Self { text, list: List::Packages }),
        }
    }

    fn put_in(&self, list: &mut Array) {
        match self.position_in(list) {
            Some(at) => drop(list.replace(at, self.text)),
            None => append(list, self.text),
        }
    }

    fn take_out_of(&self, list: &mut Array) {
        while let Some(at) = self.position_in(list) {
            remove(list, at);
        }
    }

    fn position_in(&self, list: &Array) -> Option<usize> {
        let is_same = |other| self.list.is_same_package(self.text, other);
        list.iter().map(Value::as_str).position(|other| other.is_some_and(is_same))
    }
}
