//! What a `[python]` table is solved against.

use std::collections::BTreeMap;

use mlstore_store::Digest;

use super::wheel_name::WheelName;
use crate::model::{
    CondaPin, Distribution, Id, Manifest, Platform, Recipe, Requirement, python_series,
};

/// What the run dependencies of a package with a `[python]` table give it.
pub struct Provided {
    pub interpreter: Recipe,
    /// The interpreter's, such as `3.9.9`.
    pub version: String,
    /// The distributions that are there already, with their versions.
    pub distributions: BTreeMap<Distribution, String>,
}

impl Provided {
    /// `recipes` come nearest first, as they are joined. `None` if none has a Python.
    pub fn by(recipes: &[&Recipe]) -> Option<Self> {
        let (interpreter, version) =
            recipes.iter().find_map(|recipe| Some((*recipe, recipe.python_version()?)))?;
        let solved = recipes.iter().filter_map(|recipe| recipe.pins.python.as_ref());
        let pinned =
            solved.flat_map(|pins| &pins.files).map(|pin| (pin.name.clone(), pin.version.clone()));
        let mut distributions = BTreeMap::new();
        for (name, version) in pinned.chain(installed_in(interpreter)) {
            distributions.entry(name).or_insert(version);
        }
        Some(Self { interpreter: interpreter.clone(), version: version.into(), distributions })
    }

    /// All that can change the solution of the recipe's table. A lock keeps it, to tell when it is
    /// stale.
    pub fn request(&self, recipe: &Recipe) -> Vec<String> {
        let python = &recipe.manifest.python;
        let mut request: Vec<_> = python.requirements.iter().map(Requirement::to_string).collect();
        request.sort();
        let fixed: String = self
            .distributions
            .iter()
            .map(|(name, version)| format!("{name}=={version} "))
            .collect();
        request.push(format!("for Python {} and {}", self.version, Digest::of(fixed).short()));
        if let Some(day) = python.exclude_newer.clone() {
            request.push(format!("as of {}", String::from(day)));
        }
        if let Some(version) = &recipe.manifest.host.min_os {
            request.push(format!("from system {version}"));
        }
        request.extend(python.no_binary.iter().map(|name| format!("compile {name}")));
        let replaced = python.replace.get(&recipe.spec.platform).into_iter().flatten();
        request.extend(replaced.map(|(name, other)| format!("replace {name} by {other}")));
        for (name, sdist) in &python.sdist {
            request.extend(
                sdist.requirements.iter().map(|other| format!("build {name} with {other}")),
            );
        }
        request
    }
}

/// The distributions that the interpreter's manifest asks for by name, from conda-forge or as
/// wheels.
fn installed_in(interpreter: &Recipe) -> Vec<(Distribution, String)> {
    let asked_for = &interpreter.manifest.conda.packages;
    let mut installed = Vec::new();
    for pin in interpreter.conda_pins().iter().filter(|pin| pin.is_python_code()) {
        let (name, version) = pin.package();
        if asked_for.iter().any(|request| CondaPin::name_in(request) == name) {
            installed.extend(name.parse().ok().map(|name| (name, version.into())));
        }
    }
    let wheels =
        interpreter.downloads().into_iter().filter_map(|file| WheelName::parse(&file.name));
    installed.extend(wheels.map(|wheel| (wheel.name, wheel.version)));
    installed
}

/// conda-forge's Python for `platform`, in the series of `version`.
pub fn interpreter_recipe(version: &str, platform: Platform) -> Recipe {
    let version = python_series(version);
    let mut manifest = Manifest::default();
    manifest.conda.packages.push(format!("python ={version}"));
    Recipe::new(Id { name: "python".into(), platform, version, variants: [].into() }, manifest)
}
