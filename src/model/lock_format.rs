//! A lock as text. Version 1 has each recipe whole. Version 2 has one line for each pinned file,
//! however many packages pin it, and leaves out the recipes of wheels, which follow from pins.
//! Version 3 has a `revision` with its pins, and may pin the crates of a Python package.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::lockfile::LockFile;
use super::pins::{CondaPin, Observed, Pins};
use super::python_pin::PythonPin;
use super::recipe::Recipe;
use super::spec::{Id, Spec};
use super::table::{is_default, table};
use crate::error::{Error, Result, WithContext, bail};
use crate::text::Text;

const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    resolved: BTreeMap<Spec, Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    package: Vec<Recipe>,
    #[serde(default, skip_serializing_if = "is_default")]
    files: Vec<Files>,
    /// A wheel's package → its key and its tree.
    #[serde(default, skip_serializing_if = "is_default")]
    trees: BTreeMap<Id, String>,
}

table! {
    /// The files that the same lists have in common.
    Files {
        #[serde(rename = "for")]
        lists: Vec<String>,
        conda: Vec<CondaPin>,
        pypi: Vec<PythonPin>,
    }
}

impl LockFile {
    /// The first line of every lock.
    pub const HEADER: &str = "# Written by `mlstore lock`.";

    pub fn parse(text: &Text) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if text.has_conflict() {
            let line =
                text.content.lines().take_while(|line| !line.starts_with("<<<<<<< ")).count() + 1;
            bail!(
                "{}:{line}: it has git's conflict marks", text.name;
                "run `mlstore lock`, which mends it"
            );
        }
        // Older locks could have logins, which are refused now.
        let mut had_login = false;
        let outcome = text.toml::<Written>().or_else(|_| {
            had_login = true;
            Text::new(text.name.clone(), Address::strip_logins(&text.content).as_bytes())?.toml()
        });
        let version = match &outcome {
            Ok(written) => Some(written.version),
            Err(_) => text.toml().ok().map(|Versioned { version }| version),
        };
        if let Some(version) = version.filter(|version| !(1..=VERSION).contains(version)) {
            bail!(
                "`{}` has format version {version}; this mlstore reads up to version {VERSION}",
                text.name;
                "upgrade mlstore"
            );
        }
        let lock = outcome.and_then(|written| written.expand().context(|| &text.name));
        let advice = "restore the lock, or delete it and run `mlstore lock`";
        let mut lock = lock.map_err(|error| error.hint(advice))?;
        lock.had_login = had_login;
        Ok(lock)
    }

    pub fn to_text(&self) -> Result<String> {
        let text = toml::to_string_pretty(&Written::condense(self)?)?;
        Ok(format!("{}\n{text}", Self::HEADER))
    }
}

impl Written {
    fn condense(lock: &LockFile) -> Result<Self> {
        let implied = wheel_recipes(lock.recipes())?;
        let mut package = Vec::new();
        let mut trees = BTreeMap::new();
        for recipe in lock.recipes() {
            let observed = recipe.pins.observed.clone();
            let bare = Recipe { pins: Pins::default(), ..recipe.clone() };
            if implied.get(&recipe.spec) != Some(&bare) {
                package.push(Recipe { project: None, ..recipe.clone() });
            } else if let Some(Observed { key, tree: Some(tree), .. }) = observed {
                trees.insert(recipe.spec.clone(), format!("{key} {tree}"));
            }
        }
        let mut groups = BTreeMap::<_, Files>::new();
        for (pin, lists) in take_pins(package.iter_mut().flat_map(conda_lists), conda_order) {
            groups.entry(lists).or_default().conda.push(pin);
        }
        for (pin, lists) in take_pins(package.iter_mut().flat_map(python_lists), python_order) {
            groups.entry(lists).or_default().pypi.push(pin);
        }
        let files = groups.into_iter().map(|(lists, files)| Files { lists, ..files }).collect();
        Ok(Self { version: VERSION, resolved: lock.resolved.clone(), package, files, trees })
    }

    fn expand(mut self) -> Result<LockFile> {
        for (name, list) in self.package.iter_mut().flat_map(conda_lists) {
            let groups = self.files.iter().filter(|files| files.lists.contains(&name));
            fill(list, groups.flat_map(|files| &files.conda), conda_order);
        }
        for (name, list) in self.package.iter_mut().flat_map(python_lists) {
            let groups = self.files.iter().filter(|files| files.lists.contains(&name));
            fill(list, groups.flat_map(|files| &files.pypi), python_order);
        }
        // The lock beside a manifest resolves nothing, and has only that manifest's pins.
        let has_wheels = self.version > 1 && !self.resolved.is_empty();
        let mut recipes =
            if has_wheels { wheel_recipes(self.package.iter())? } else { BTreeMap::new() };
        for (id, text) in &self.trees {
            let (key, tree) = text.split_once(' ').ok_or(Error::new("a tree lacks its key"))?;
            let observed = Observed { key: key.parse()?, tree: Some(tree.parse()?), fetched: None };
            recipes.entry(id.clone()).and_modify(|recipe| recipe.pins.observed = Some(observed));
        }
        recipes.extend(self.package.into_iter().map(|recipe| (recipe.spec.clone(), recipe)));
        Ok(LockFile::of(self.resolved, recipes))
    }
}

fn wheel_recipes<'a>(owners: impl Iterator<Item = &'a Recipe>) -> Result<BTreeMap<Id, Recipe>> {
    let mut recipes = BTreeMap::new();
    for owner in owners {
        for (_, pin, platform) in owner.python_dependencies().filter(|it| it.1.is_wheel()) {
            let recipe = pin.wheel_recipe(platform)?;
            recipes.entry(recipe.spec.clone()).or_insert(recipe);
        }
    }
    Ok(recipes)
}

/// A recipe's list of pins, with the name that it has under `for`.
type Named<'a, Pin> = (String, &'a mut Vec<Pin>);

fn conda_lists(recipe: &mut Recipe) -> Option<Named<'_, CondaPin>> {
    Some((recipe.spec.to_string(), &mut recipe.pins.conda.as_mut()?.files))
}

fn python_lists(recipe: &mut Recipe) -> Vec<Named<'_, PythonPin>> {
    let spec = &recipe.spec;
    let mut lists = vec![
        (format!("building {spec}"), &mut recipe.pins.tools),
        (format!("cross-building {spec}"), &mut recipe.pins.cross_tools),
        (format!("running {spec}"), &mut recipe.pins.libraries),
    ];
    if let Some(pins) = &mut recipe.pins.python {
        lists.push((spec.to_string(), &mut pins.files));
        for (name, sdist) in &mut pins.sdist {
            lists.push((format!("building {name} for {spec}"), &mut sdist.requirements));
            lists
                .push((format!("cross-building {name} for {spec}"), &mut sdist.cross_requirements));
        }
    }
    lists
}

fn conda_order(pin: &CondaPin) -> String {
    pin.package().0.into()
}

fn python_order(pin: &PythonPin) -> String {
    pin.name.to_string()
}

/// Empties the lists, and gives each pin once, with the names of the lists that had it. A list's
/// order can be in a key, so one that `fill` would not restore stays as it is.
fn take_pins<'a, Pin: Display + 'a>(
    lists: impl Iterator<Item = Named<'a, Pin>>,
    order: fn(&Pin) -> String,
) -> Vec<(Pin, Vec<String>)> {
    let mut found = BTreeMap::new();
    for (name, list) in lists.filter(|(_, list)| list.is_sorted_by(|a, b| order(a) < order(b))) {
        for pin in list.drain(..) {
            let place = found.entry((order(&pin), pin.to_string()));
            place.or_insert((pin, Vec::new())).1.push(name.clone());
        }
    }
    found.into_values().collect()
}

fn fill<'a, Pin: Clone + 'a>(
    list: &mut Vec<Pin>,
    pins: impl Iterator<Item = &'a Pin>,
    order: fn(&Pin) -> String,
) {
    let mut pins: Vec<_> = pins.cloned().collect();
    pins.sort_by_cached_key(order);
    list.extend(pins);
}

#[cfg(test)]
mod tests {
    use mlstore_store::Digest;

    use super::*;
    use crate::model::{Manifest, PythonPins};
    use crate::testing::{LINUX, MAC};

    fn lock(names: &[&str]) -> LockFile {
        let pin =
            |name: &&str| format!("{name} 1 {name}-1-py3-none-any.whl 9 {}", Digest::of(name));
        let files: Vec<PythonPin> = names.iter().map(|name| pin(name).parse().unwrap()).collect();
        let mut lock = LockFile::default();
        for platform in [LINUX, MAC] {
            let id: Id = format!("top-{platform}@1").parse().unwrap();
            let mut owner = Recipe::new(id.clone(), Manifest::default());
            owner.pins.python = Some(PythonPins { files: files.clone(), ..PythonPins::default() });
            lock.resolved.insert(id.clone().into(), id);
            lock.put(owner);
            files.iter().for_each(|pin| lock.put(pin.wheel_recipe(platform).unwrap()));
        }
        lock
    }

    fn parse(text: &str) -> LockFile {
        LockFile::parse(&Text::new("lock".into(), text.as_bytes()).unwrap()).unwrap()
    }

    #[test]
    fn a_wheel_for_two_platforms_takes_one_line() {
        let text = lock(&["a", "b"]).to_text().unwrap();
        assert_eq!(text.matches(&Digest::of("a").to_string()).count(), 1, "{text}");
        assert_eq!(parse(&text), lock(&["a", "b"]));
    }

    #[test]
    fn an_unusual_order_and_a_recorded_tree_are_kept() {
        let mut lock = lock(&["b", "a"]);
        let observed =
            Observed { key: Digest::of("k"), tree: Some(Digest::of("t")), fetched: None };
        lock.recipes_mut().next().unwrap().pins.observed = Some(observed);
        assert_eq!(parse(&lock.to_text().unwrap()), lock);
    }
}
