//! Python in a plan: what a `[python]` table is solved against, and its pins as recipes.

use std::collections::BTreeMap;

use mlstore_store::Digest;

use super::{Edge, Plan};
use crate::error::{Result, bail};
use crate::manifest::{
    Catalogue, CondaPin, Distribution, Id, Location, Manifest, Platform, PythonPin, PythonPins,
    Recipe, Requirement, Source, Spec, WheelName,
};

/// The manifest that every sdist's recipe is made from, and its variant for Rust code.
const SDIST_TEMPLATE: &str = "sdist";
const CRATES_VARIANT: &str = "crates";
const NAME_START: &str = "pypi-";
const WHEEL_FOLDER: &str = "wheel";

/// What the run dependencies of a package with a `[python]` table give it.
pub struct Given {
    pub interpreter: Recipe,
    /// `3.9.9`.
    pub version: String,
    /// Distribution → version.
    pub brought: BTreeMap<Distribution, String>,
}

impl Given {
    pub(super) fn by(
        plan: &Plan,
        dependencies: &[usize],
        user: &Id,
        catalogue: &Catalogue,
    ) -> Result<Self> {
        // Nearest first, as they are joined.
        let (mut order, mut next) = (dependencies.to_vec(), 0);
        while let Some(&index) = order.get(next) {
            let new: Vec<_> = plan.nodes[index]
                .needs(&[Edge::Run])
                .into_iter()
                .filter(|other| !order.contains(other))
                .collect();
            order.extend(new);
            next += 1;
        }
        let recipes: Vec<_> = order.into_iter().map(|index| &plan.nodes[index].recipe).collect();
        let Some((interpreter, version)) =
            recipes.iter().find_map(|recipe| Some((*recipe, recipe.python_version()?)))
        else {
            bail!(
                "`{user}` has Python requirements, and no package beside them has a Python";
                "add one of {}", crate::words::quoted(catalogue.providers("python"))
            );
        };
        let pins = recipes
            .iter()
            .filter_map(|recipe| recipe.pins.python.as_ref())
            .flat_map(|pins| &pins.files);
        let mut brought = BTreeMap::new();
        for (name, version) in
            pins.map(|pin| (pin.name.clone(), pin.version.clone())).chain(installed_in(interpreter))
        {
            brought.entry(name).or_insert(version);
        }
        Ok(Self { interpreter: interpreter.clone(), version: version.into(), brought })
    }

    /// All that can change the solution of the recipe's table.
    pub(super) fn request(&self, recipe: &Recipe) -> Vec<String> {
        let python = &recipe.manifest.python;
        let mut request: Vec<_> = python.requirements.iter().map(Requirement::to_string).collect();
        request.sort();
        let brought: String =
            self.brought.iter().map(|(name, version)| format!("{name}=={version} ")).collect();
        request.push(format!("for Python {} and {}", self.version, Digest::of(brought).short()));
        request
            .extend(python.exclude_newer.clone().map(|day| format!("as of {}", String::from(day))));
        request.extend(
            recipe.manifest.host.min_os.iter().map(|version| format!("from system {version}")),
        );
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

/// The distributions that the interpreter's manifest asks for by name, from conda-forge or as wheels.
fn installed_in(interpreter: &Recipe) -> Vec<(Distribution, String)> {
    let is_asked_for = |name: &str| {
        let mut asked = interpreter.manifest.conda.packages.iter();
        asked.any(|text| CondaPin::name_in(text) == name)
    };
    let pins =
        interpreter.conda_pins().iter().filter(|pin| pin.is_python_code()).map(|pin| pin.package());
    let from_conda = pins
        .filter(|(name, _)| is_asked_for(name))
        .filter_map(|(name, version)| Some((name.parse().ok()?, version.into())));
    let wheels =
        interpreter.downloads().into_iter().filter_map(|file| WheelName::parse(&file.name));
    from_conda.chain(wheels.map(|wheel| (wheel.name, wheel.version))).collect()
}

/// What every sdist's build runs with.
pub fn sdist_template(catalogue: &Catalogue, platform: Platform, crates: bool) -> Result<Manifest> {
    let spec: Spec = SDIST_TEMPLATE.parse()?;
    let listed =
        catalogue.find_in_folders(&spec).map_or_else(|| catalogue.find_built_in(&spec), Ok)?;
    listed.manifest(platform, &crates.then(|| CRATES_VARIANT.into()).into_iter().collect())
}

/// `tag` tells apart the files, or the builds, of one version.
fn id(pin: &PythonPin, platform: Platform, tag: String) -> Id {
    let version = pin.version.replace(['+', '!'], "_");
    let name = format!("{NAME_START}{}", pin.name)
        .chars()
        .take(63_usize.saturating_sub(version.len()))
        .collect();
    Id { name, platform, version, variants: [tag].into() }
}

fn source(pin: &PythonPin) -> Source {
    let location = Location::Remote(pin.download());
    Source { location, strip: 0, patches: Vec::new(), dest: None, unpack: true, substitute: false }
}

pub(super) fn wheel_recipe(pin: &PythonPin, platform: Platform) -> Result<Recipe> {
    let mut manifest =
        Manifest { description: format!("{} from PyPI", pin.file), ..Manifest::default() };
    manifest.source.push(Source { dest: Some(WHEEL_FOLDER.parse()?), ..source(pin) });
    manifest.export.wheel = Some(WHEEL_FOLDER.parse()?);
    Ok(Recipe::new(id(pin, platform, pin.sha256.short()[..8].into()), manifest))
}

/// The recipe that compiles one of `owner`'s pins.
pub(super) fn sdist_recipe(
    pin: &PythonPin,
    owner: &Recipe,
    interpreter: &Id,
    catalogue: &Catalogue,
) -> Result<Recipe> {
    let settings = owner.manifest.python.sdist.get(&pin.name).cloned().unwrap_or_default();
    let pins = owner
        .pins
        .python
        .as_ref()
        .and_then(|pins| pins.sdist.get(&pin.name))
        .cloned()
        .unwrap_or_default();
    let patches: BTreeMap<_, _> = settings
        .patches
        .iter()
        .filter_map(|path| Some((path.clone(), *owner.paths.get(path)?)))
        .collect();
    // The audit's excuses change no result, and two owners that differ only there share a build.
    let identity =
        (pin, &settings.deps, &settings.env, &settings.patches, &patches, &pins, interpreter);
    let tag = format!("sdist-{}", &Digest::of(serde_json::to_vec(&identity)?).short()[..8]);

    let mut manifest = sdist_template(catalogue, owner.spec.platform, pins.crates)?;
    (manifest.description, manifest.status) = (format!("{} from PyPI, compiled", pin.file), None);
    (manifest.license, manifest.python) = Default::default();
    manifest.source.insert(0, Source { strip: 1, patches: settings.patches, ..source(pin) });
    manifest.deps.build.extend(settings.deps.build);
    manifest.deps.run.extend([interpreter.clone().into()].into_iter().chain(settings.deps.run));
    manifest.build.iter_mut().for_each(|build| build.env.extend(settings.env.clone()));
    manifest.audit.excuse.extend(settings.audit.excuse);
    manifest.audit.plugins.extend(settings.audit.plugins);

    let mut recipe = Recipe::new(id(pin, owner.spec.platform, tag), manifest);
    recipe.files =
        owner.files.clone().into_iter().filter(|(path, _)| patches.contains_key(path)).collect();
    (recipe.paths, recipe.folder) = (patches, owner.folder.clone());
    recipe.pins.tools = pins.requirements;
    Ok(recipe)
}

/// Solves a recipe's `[python]` table, staying with the `earlier` versions where it can.
pub type SolvePython<'a> = dyn Fn(&Recipe, &Given, Option<&PythonPins>) -> Result<PythonPins> + 'a;
