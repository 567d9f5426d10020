//! Each pinned sdist, commit or folder as a build of its own, so that stores and caches share it.

use std::collections::{BTreeMap, BTreeSet};

use mlstore_store::{Digest, RelPath};

use crate::catalogue::{Catalogue, ManifestFile, local_files};
use crate::error::Result;
use crate::model::{
    DepList, Id, Location, Manifest, PinOrigin, Platform, PythonPin, Recipe, Revision, Sdist,
    SdistPins, Source, Spec,
};
use crate::paths::{relative, without_dots};

/// The manifest that every sdist's recipe is made from.
const SDIST_TEMPLATE: &str = "sdist";

/// What the package that pins an sdist says about compiling it.
struct SdistBuild {
    settings: Sdist,
    pins: SdistPins,
    revision: Revision,
    patches: BTreeMap<RelPath, Digest>,
}

impl SdistBuild {
    fn of(pin: &PythonPin, owner: &Recipe) -> Self {
        let settings = owner.manifest.python.sdist.get(&pin.name).cloned().unwrap_or_default();
        let pins = owner.pins.python.as_ref().and_then(|pins| pins.sdist.get(&pin.name));
        let with_hash = |path: &RelPath| Some((path.clone(), *owner.paths.get(path)?));
        let patches = settings.patches.iter().filter_map(with_hash).collect();
        let revision = owner.pins.python.as_ref().map_or(Revision::NEWEST, |pins| pins.revision);
        Self { settings, pins: pins.cloned().unwrap_or_default(), revision, patches }
    }
}

pub fn sdist_id(pin: &PythonPin, owner: &Recipe, interpreter: &Id) -> Result<Id> {
    let SdistBuild { settings, pins, revision, patches } = SdistBuild::of(pin, owner);
    // The audit's excuses change no result, and two owners that differ only there share a build.
    let identity =
        (pin, &settings.deps, &settings.env, &settings.patches, &patches, &pins, interpreter);
    let mut identity = serde_json::to_string(&identity)?;
    if revision < Revision::REPOSITORY {
        identity = identity.replace("\"rust\":true", "\"crates\":true");
    }
    let hash = Digest::of(identity);
    Ok(pin.id(owner.spec.platform, format!("sdist-{}", &hash.short()[..8])))
}

fn template_file(catalogue: &Catalogue, revision: Revision) -> Result<ManifestFile> {
    let version = if revision < Revision::REPOSITORY { "1" } else { "2" };
    catalogue.find(&Spec { version: Some(version.into()), ..Spec::named(SDIST_TEMPLATE) })
}

/// What every sdist's build runs with.
pub(super) fn sdist_template(
    catalogue: &Catalogue,
    platform: Platform,
    pins: &SdistPins,
    revision: Revision,
) -> Result<Manifest> {
    let rust = if revision < Revision::REPOSITORY { "crates" } else { "rust" };
    let variants = [(rust, pins.rust), ("pure", pins.pure)];
    let chosen = variants.into_iter().find_map(|(name, is_on)| is_on.then(|| name.into()));
    template_file(catalogue, revision)?.manifest(platform, &BTreeSet::from_iter(chosen))
}

/// A build's tools: the `chosen` ones, then those of the `usual` that they do not replace.
pub(super) fn tools_with(chosen: &[Spec], usual: &[Spec], catalogue: &Catalogue) -> Vec<Spec> {
    let role = |spec: &Spec| {
        let manifest = catalogue.find(spec).and_then(|file| file.written()).ok()?;
        ["cc", "cargo"].into_iter().find(|program| manifest.offers(program))
    };
    let is_replaced = |spec: &&Spec| {
        chosen
            .iter()
            .any(|own| own.name == spec.name || role(own).is_some() && role(own) == role(spec))
    };
    chosen.iter().chain(usual.iter().filter(|spec| !is_replaced(spec))).cloned().collect()
}

/// The packages that have Cargo, among those that Rust code is built with.
pub fn rust_tools(catalogue: &Catalogue, platform: Platform) -> Result<Vec<Spec>> {
    let pins = SdistPins { rust: true, ..SdistPins::default() };
    let mut tools = sdist_template(catalogue, platform, &pins, Revision::NEWEST)?.deps.build.specs;
    let manifest_of = |spec: &Spec| catalogue.find(spec)?.manifest(platform, &spec.variants);
    tools.retain(|spec| manifest_of(spec).is_ok_and(|manifest| manifest.offers("cargo")));
    Ok(tools)
}

/// The recipe that compiles one of `owner`'s pins.
pub fn sdist_recipe(
    pin: &PythonPin,
    owner: &Recipe,
    interpreter: &Id,
    catalogue: &Catalogue,
) -> Result<Recipe> {
    let SdistBuild { settings, pins, revision, patches } = SdistBuild::of(pin, owner);
    let mut manifest = Manifest {
        description: format!("{}, compiled", pin.description()),
        status: None,
        license: String::new(),
        python: Default::default(),
        ..sdist_template(catalogue, owner.spec.platform, &pins, revision)?
    };
    let strip = usize::from(pin.download().is_some());
    let mut source = Source { strip, patches: settings.patches, ..pin.source() };
    let mut inner = None;
    if let Location::Project(source) = &mut source.location {
        source.history = pins.git;
        if let Some(top) = &pins.top {
            let project = owner.folder.clone().unwrap_or_default();
            let [outer, own] = [top, &source.path].map(|path| without_dots(&project.join(path)));
            inner = Some(relative(&outer, &own));
            source.path = top.clone();
        }
    } else if let PinOrigin::Git(git) = &pin.origin {
        inner = Some(git.folder.clone());
    }
    manifest.source.insert(0, source);
    if revision < Revision::REPOSITORY {
        manifest.deps.build.extend(settings.deps.build);
    } else {
        let specs = tools_with(&settings.deps.build.specs, &manifest.deps.build.specs, catalogue);
        manifest.deps.build = DepList { specs, ..settings.deps.build };
    }
    manifest.deps.run.specs.push(interpreter.clone().into());
    manifest.deps.run.extend(settings.deps.run);
    if let Some(build) = &mut manifest.build {
        build.env.extend(pins.env.into_iter().chain(settings.env));
        if let Some(folder) = inner {
            build.script = format!("cd {}\n{}", shlex::try_quote(&folder)?, build.script);
        }
        if let PinOrigin::Git(_) = &pin.origin {
            build.pretend_version(&pin.version)?;
        }
        if pins.git {
            let platform = pins.cross_python.as_ref().map_or(owner.spec.platform, |it| it.platform);
            let with_git =
                template_file(catalogue, revision)?.manifest(platform, &["git".into()].into())?;
            build.script.insert_str(0, &with_git.build.unwrap_or_default().script);
            manifest.deps.build.extend(with_git.deps.build);
        }
    }
    manifest.audit.excuse.extend(settings.audit.excuse);
    manifest.audit.plugins.extend(settings.audit.plugins);

    let mut recipe = Recipe::new(sdist_id(pin, owner, interpreter)?, manifest);
    recipe.files = owner.files.clone();
    recipe.files.retain(|path, _| patches.contains_key(path));
    recipe.paths = patches;
    recipe.folder = owner.folder.clone();
    (recipe.pins.libraries, recipe.pins.tools) =
        pins.requirements.into_iter().partition(|tool| pins.libraries.contains(&tool.name));
    recipe.build_platform = pins.cross_python.as_ref().map(|python| python.platform);
    recipe.pins.cross_python = pins.cross_python;
    recipe.pins.cross_tools = pins.cross_requirements;
    recipe.pins.has_compiler = !pins.pure && revision >= Revision::REPOSITORY;
    for (path, text) in pins.cargo_locks {
        let dest = path.parent();
        local_files::embed(&mut recipe, &path, text)?;
        recipe.manifest.source.push(Source { dest, ..Source::at(Location::Path(path)) });
    }
    Ok(recipe)
}
