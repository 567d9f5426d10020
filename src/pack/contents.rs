//! What is shipped of an environment: its packages' trees and its variables, for another place.

use std::collections::BTreeMap;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Entry, Record, Staging, Tree};

use super::layer::Part;
use crate::conda::LinkScript;
use crate::context::Context;
use crate::environment::Environment;
use crate::error::{Result, bail};
use crate::model::{Id, Platform, Variables};
use crate::{derived, parallel, python, settings};

pub struct Contents {
    /// What the image is called.
    pub name: String,
    pub platform: Platform,
    /// The store's path where it is to run.
    pub store: String,
    pub parts: Vec<Part>,
    pub variables: Variables,
    /// Where the project's files lie, if they are shipped as they are.
    pub working_folder: Option<String>,
}

pub struct Packing<'a> {
    pub context: &'a Context<'a>,
    pub environment: &'a Environment,
    /// The packages that are made from the project's files.
    pub own: &'a [Digest],
    pub staging: &'a Staging<'a>,
    pub store: String,
}

impl Packing<'_> {
    /// `python` runs on this machine, and has the version of the environment's.
    pub fn contents(
        self,
        platform: Platform,
        python: Option<&python::Compiler>,
    ) -> Result<Contents> {
        let Self { context, environment, staging, .. } = self;
        let records = environment.records.iter().filter(|record| !derived::is_derived(record));
        let records = Vec::from_iter(records.cloned());
        let mut joined = python::join_for_shipping(&records, &environment.origins, staging)?;
        let mut parts = Vec::new();
        for record in &records {
            let scripted = LinkScript::first_package_in(&context.store.prefix(&record.prefix));
            if let Some(package) = scripted.filter(|_| record.made.linked.is_none()) {
                bail!(
                    "the conda package `{package}` has a link script, which only a {platform} \
                     machine can run";
                    "run `pack` there; or, {}", LinkScript::how_to_skip(&package)
                );
            }
            let is_own = self.own.contains(&record.key);
            let part = |prefix: &str, tree| self.part(&record.spec, prefix, tree, is_own);
            match joined.as_mut().zip(record.exports.python.wheel.as_ref()) {
                Some((joined, folder)) => {
                    // Its files are in the joined prefix. A built package may name the old place.
                    let target =
                        format!("{PLACEHOLDER}/{}/{}", joined.prefix, joined.site_packages);
                    let mut tree = Tree::default();
                    tree.insert(
                        format!("{}/{folder}", record.prefix).parse()?,
                        Entry::Link(target),
                    )?;
                    for (path, entry) in joined.wheels.remove(&record.prefix).unwrap_or_default() {
                        tree.insert(format!("{}/{path}", joined.prefix).parse()?, entry)?;
                    }
                    parts.push(part("", tree));
                }
                None => parts
                    .push(part(record.prefix.as_str(), context.store.tree(record.installed())?)),
            }
        }
        parts.retain(|part| !part.tree.is_empty());
        if let Some(python) = python {
            let _task = context.reporter.start("compiling bytecode", None);
            let compiled = parallel::map(&parts, parallel::cores(), |part| {
                python::compile_bytecode(&part.tree, python, staging)
            })?;
            for (part, files) in parts.iter_mut().zip(compiled) {
                for (path, blob) in files {
                    part.tree.insert(path, Entry::File(blob))?;
                }
            }
        }
        let variables =
            self.variables(platform, joined.as_ref().map(|joined| joined.prefix.as_str()));
        if let Some(python::Joined { prefix, rest, .. }) = joined {
            // It lists the wheels, and so changes with any of them.
            parts.push(self.part(derived::Kind::Python.name(), prefix.as_str(), rest, true));
        }
        Ok(Contents {
            name: self.name(&records),
            platform,
            store: self.store,
            parts,
            variables,
            working_folder: None,
        })
    }

    fn part(&self, name: &str, prefix: &str, tree: Tree, is_own: bool) -> Part {
        let place = format!("{}/{prefix}", self.store).trim_matches('/').into();
        Part { name: name.into(), place, tree, is_own }
    }

    /// That of the project's Python package, else of another of its own, else of the first, as far
    /// as an image's name allows.
    fn name(&self, records: &[Record]) -> String {
        let own = records.iter().filter(|record| self.own.contains(&record.key));
        let own = own.min_by_key(|record| record.exports.python.wheel.is_none());
        let id = own.or(records.first()).and_then(|record| record.spec.parse::<Id>().ok());
        let name = id.map_or("mlstore".into(), |id| id.name.to_lowercase());
        let words = name.trim_start_matches("pypi-").split(|c: char| !c.is_ascii_alphanumeric());
        Vec::from_iter(words.filter(|word| !word.is_empty())).join("-")
    }

    /// The environment's, with the paths that they have once shipped. `joined` is the name that
    /// the joined Python has there.
    fn variables(&self, platform: Platform, joined: Option<&str>) -> Variables {
        let Context { store, reporter, .. } = self.context;
        let project = self.context.project().ok();
        let mut renamed = Vec::new();
        let mut unshipped = Vec::new();
        for record in self.environment.records.iter().filter(|record| derived::is_derived(record)) {
            match joined.filter(|_| derived::Kind::Python.describes(record)) {
                Some(name) => renamed.push((record.prefix.as_str(), name)),
                None => unshipped.push(record.prefix.as_str()),
            }
        }
        let own_folders = project.iter().map(|project| project.folder.clone());
        let own_folders =
            own_folders.chain(settings::user_home()).filter(|it| it.parent().is_some());
        let own_folders = Vec::from_iter(own_folders.map(|folder| folder.display().to_string()));
        let settled = project.iter().flat_map(|project| {
            let name = project.environment(self.context.settings).ok()?;
            Some(project.resolve(name, platform).ok()?.env.settled().into_keys())
        });
        let settled = Vec::from_iter(settled.flatten());
        let moved = |name: &str, value: &str| {
            // What `[env]` spells out is taken from there, and not from its value here.
            if settled.iter().any(|other| other == name) {
                return None;
            }
            let value = value.replace(store.path(), PLACEHOLDER);
            if let Some(folder) = own_folders.iter().find(|folder| names_folder(&value, folder)) {
                reporter
                    .warn(&format!("`{name}` is left out: it names `{folder}`, on this machine"));
                return None;
            }
            let value = renamed.iter().fold(value, |value, (old, new)| value.replace(old, new));
            Some(value.replace(PLACEHOLDER, &self.store))
        };
        let all_moved = |values: &BTreeMap<String, String>| {
            values
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), moved(name, value)?)))
                .collect()
        };

        let Variables { search, values, inheriting } = &self.environment.variables;
        let mut variables = Variables { values: all_moved(values), ..Variables::default() };
        let mut inheriting = inheriting.clone();
        inheriting.retain(|name, _| variables.values.contains_key(name));
        variables.inheriting = all_moved(&inheriting);
        for (name, folders) in search {
            let shipped =
                folders.iter().filter(|it| !unshipped.iter().any(|name| it.contains(name)));
            let folders = Vec::from_iter(shipped.filter_map(|folder| moved(name, folder)));
            variables.search.extend((!folders.is_empty()).then(|| (name.clone(), folders)));
        }
        variables
    }
}

/// Whether `folder` stands in `value` as a whole path, or as the start of one.
fn names_folder(value: &str, folder: &str) -> bool {
    let is_of_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    value.match_indices(folder).any(|(start, _)| {
        let before = &value[..start];
        // A compiler's flag, such as `-I`, has no space before its path.
        let follows_flag =
            before.rsplit(' ').next().is_some_and(|it| it.len() == 2 && it.starts_with('-'));
        (follows_flag || !before.ends_with(is_of_name))
            && !value[start + folder.len()..].starts_with(is_of_name)
    })
}

#[test]
fn a_folder_is_named_only_by_a_whole_path() {
    for value in ["/root", "/root/data", "a:/root:b", "-O2 -I/root/include", "file:///root"] {
        assert!(names_folder(value, "/root"), "{value}");
    }
    for value in ["/etc/ssl/root.crt", "/rooted", "/srv/root/data"] {
        assert!(!names_folder(value, "/root"), "{value}");
    }
}
