//! Each pinned wheel and sdist as a package of its own, so that stores and caches share them.

use std::collections::{BTreeMap, BTreeSet};

use mlstore_store::{Digest, RelPath};

use crate::catalogue::Catalogue;
use crate::error::Result;
use crate::model::{
    Edge, Id, Location, Manifest, Platform, PythonPin, Recipe, Sdist, SdistPins, Source, Spec,
};

/// The manifest that every sdist's recipe is made from, and its variant for Rust code.
const SDIST_TEMPLATE: &str = "sdist";
const CRATES_VARIANT: &str = "crates";
const WHEEL_FOLDER: &str = "wheel";
/// A prefix's name has room for this much of a package's name and version together.
const MAX_LABEL_BYTES: usize = 63;

/// The name of a distribution's package.
pub fn package_name(distribution: impl std::fmt::Display) -> String {
    format!("pypi-{distribution}")
}

/// The wheels and sdists that a recipe runs with, then those that an sdist is built with.
pub fn pinned_dependencies(recipe: &Recipe) -> impl Iterator<Item = (Edge, &PythonPin)> {
    let solved = recipe.pins.python.iter().flat_map(|pins| &pins.files);
    let tools = recipe.pins.tools.iter().map(|pin| (Edge::Build, pin));
    solved.map(|pin| (Edge::Run, pin)).chain(tools)
}

/// `tag` tells apart the files, or the builds, of one version.
fn id(pin: &PythonPin, platform: Platform, tag: String) -> Id {
    let version = pin.version.replace(['+', '!'], "_");
    let room = MAX_LABEL_BYTES.saturating_sub(version.len());
    let name = package_name(&pin.name).chars().take(room).collect();
    Id { name, platform, version, variants: [tag].into() }
}

fn source(pin: &PythonPin) -> Source {
    let location = Location::Remote(pin.download().unwrap());
    Source { location, strip: 0, patches: Vec::new(), dest: None, unpack: true, substitute: false }
}

pub fn wheel_id(pin: &PythonPin, platform: Platform) -> Id {
    id(pin, platform, pin.sha256.short()[..8].into())
}

pub fn wheel_recipe(pin: &PythonPin, platform: Platform) -> Result<Recipe> {
    let mut manifest =
        Manifest { description: format!("{} from PyPI", pin.file), ..Manifest::default() };
    manifest.source.push(Source { dest: Some(WHEEL_FOLDER.parse()?), ..source(pin) });
    manifest.export.wheel = Some(WHEEL_FOLDER.parse()?);
    Ok(Recipe::new(wheel_id(pin, platform), manifest))
}

/// What the package that pins an sdist says about compiling it.
struct SdistBuild {
    settings: Sdist,
    pins: SdistPins,
    patches: BTreeMap<RelPath, Digest>,
}

impl SdistBuild {
    fn of(pin: &PythonPin, owner: &Recipe) -> Self {
        let settings = owner.manifest.python.sdist.get(&pin.name).cloned().unwrap_or_default();
        let pins = owner.pins.python.as_ref().and_then(|pins| pins.sdist.get(&pin.name));
        let with_hash = |path: &RelPath| Some((path.clone(), *owner.paths.get(path)?));
        let patches = settings.patches.iter().filter_map(with_hash).collect();
        Self { settings, pins: pins.cloned().unwrap_or_default(), patches }
    }
}

pub fn sdist_id(pin: &PythonPin, owner: &Recipe, interpreter: &Id) -> Result<Id> {
    let SdistBuild { settings, pins, patches } = SdistBuild::of(pin, owner);
    // The audit's excuses change no result, and two owners that differ only there share a build.
    let identity =
        (pin, &settings.deps, &settings.env, &settings.patches, &patches, &pins, interpreter);
    let hash = Digest::of(serde_json::to_vec(&identity)?);
    Ok(id(pin, owner.spec.platform, format!("sdist-{}", &hash.short()[..8])))
}

/// What every sdist's build runs with. `crates` is for one with Rust code.
pub(super) fn sdist_template(
    catalogue: &Catalogue,
    platform: Platform,
    crates: bool,
) -> Result<Manifest> {
    let spec = Spec::named(SDIST_TEMPLATE);
    let file =
        catalogue.find_in_folders(&spec).map_or_else(|| catalogue.find_built_in(&spec), Ok)?;
    let variants = BTreeSet::from_iter(crates.then(|| CRATES_VARIANT.into()));
    file.manifest(platform, &variants)
}

/// The recipe that compiles one of `owner`'s pins.
pub fn sdist_recipe(
    pin: &PythonPin,
    owner: &Recipe,
    interpreter: &Id,
    catalogue: &Catalogue,
) -> Result<Recipe> {
    let SdistBuild { settings, pins, patches } = SdistBuild::of(pin, owner);
    let mut manifest = Manifest {
        description: format!("{} from PyPI, compiled", pin.file),
        status: None,
        license: String::new(),
        python: Default::default(),
        ..sdist_template(catalogue, owner.spec.platform, pins.crates)?
    };
    manifest.source.insert(0, Source { strip: 1, patches: settings.patches, ..source(pin) });
    manifest.deps.build.extend(settings.deps.build);
    manifest.deps.run.push(interpreter.clone().into());
    manifest.deps.run.extend(settings.deps.run);
    if let Some(build) = &mut manifest.build {
        build.env.extend(settings.env);
    }
    manifest.audit.excuse.extend(settings.audit.excuse);
    manifest.audit.plugins.extend(settings.audit.plugins);

    let mut recipe = Recipe::new(sdist_id(pin, owner, interpreter)?, manifest);
    recipe.files = owner.files.clone();
    recipe.files.retain(|path, _| patches.contains_key(path));
    recipe.paths = patches;
    recipe.folder = owner.folder.clone();
    recipe.pins.tools = pins.requirements;
    Ok(recipe)
}
