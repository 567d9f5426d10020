//! All of a recipe that can change its result, as named values. A key is their hash.

use std::collections::BTreeMap;

use mlstore_store::Digest;
use serde_json::{Value, json};

use crate::error::Result;
use crate::model::{CondaPin, Edge, Location, Os, Recipe, Revision, Source};

/// Raised whenever unpacking, the sandbox's environment or the fix-up changes a result.
const EPOCH: u32 = 1;

/// Starts the name of an input that is another package's key.
pub const DEPENDENCY: &str = "dependency ";

pub type Inputs = BTreeMap<String, String>;

pub struct Dependency<'a> {
    pub edge: Edge,
    pub name: &'a str,
    pub key: Digest,
    /// It, or what it needs to run, has a conda set that builds activate.
    pub activates: bool,
}

pub fn encode(recipe: &Recipe, dependencies: &[Dependency]) -> Result<Vec<u8>> {
    let manifest = &recipe.manifest;
    let mut inputs = Inputs::new();
    let mut add = |name: &str, value: Value| flatten(name, &value, &mut inputs);
    add("epoch", json!(EPOCH));
    add("spec", json!(recipe.spec));
    add("build platform", json!(recipe.build_platform));
    add("toolchain", json!(manifest.toolchain));
    add("fetch", json!(manifest.fetch));
    add("build", json!(manifest.build));
    let host = &manifest.host;
    add("host.cpu", json!((!host.cpu.is_empty()).then_some(&host.cpu)));
    add("host.min-os", json!(host.min_os));
    add("host.cuda", json!(host.cuda));
    add("host.tools", json!((!host.tools.is_empty()).then_some(&host.tools)));
    add("layout", json!(manifest.layout));
    add("export", json!(manifest.export));
    for (index, source) in manifest.source.iter().enumerate() {
        let mut add = |name: &str, value| add(&format!("{}: {name}", source_name(index)), value);
        match &source.location {
            Location::Path(path) => add("content", json!(recipe.paths.get(path))),
            Location::Project(source) => {
                let digest = recipe.project.as_ref().and_then(|it| it.digests.get(&source.label()));
                add(
                    if source.editable { "what its build reads" } else { "content" },
                    json!(digest),
                );
            }
            Location::Published(file) => add("publisher's hash of", json!(file.checksums_key())),
            Location::Git(commit) => add("commit", json!(commit.rev)),
            Location::Remote(file) => {
                add("sha256", json!(file.sha256));
                // An archive's name leaves no trace, so its mirrors may name it as they like.
                if !source.unpack || !file.is_named_as_archive() {
                    add("file", json!(file.name));
                }
            }
        }
        add("strip", json!(source.strip));
        add("dest", json!(source.dest));
        add("unpack", json!(source.unpack));
        add("substitute", json!(source.substitute));
        for (order, patch) in source.patches.iter().enumerate() {
            add(&format!("patch {} ({patch})", order + 1), json!(recipe.paths.get(patch)));
        }
    }
    for pin in recipe.conda_pins() {
        let file = format!("{} {}", pin.path.file_name(), pin.sha256);
        add(&format!("conda {}", pin.package().0), json!(file));
    }
    let single_run_paths = recipe.spec.platform.os == Os::Darwin
        && recipe.conda_revision() >= Some(Revision::SINGLE_RUN_PATHS);
    add("single run paths", json!(single_run_paths.then_some(true)));
    add("conda's order", json!(recipe.follows_dependency_order().then_some(true)));
    for (name, _) in recipe.conda_pins().iter().map(CondaPin::package) {
        let is_skipped = manifest.conda.skip_link_scripts.iter().any(|other| other == name);
        add(&format!("skipped link scripts of {name}"), json!(is_skipped.then_some(true)));
    }
    let kinds = if manifest.build.is_some() {
        &[Edge::Run, Edge::Build, Edge::Base][..]
    } else {
        &[Edge::Run]
    };
    let is_seen = |dependency: &&Dependency| Edge::SEEN_BY_BUILDS.contains(&dependency.edge);
    let activates = dependencies.iter().filter(is_seen).any(|dependency| dependency.activates);
    add("activation", json!((activates && manifest.build.is_some()).then_some(true)));
    add("free-threaded", json!(recipe.has_free_threaded_python().then_some(true)));
    for kind in kinds {
        let mut names = Vec::new();
        for dependency in dependencies.iter().filter(|dependency| dependency.edge == *kind) {
            let mut name = dependency.name.to_string();
            while names.contains(&name) {
                name.push('\'');
            }
            add(&format!("{DEPENDENCY}{name} ({})", kind.name()), json!(dependency.key));
            names.push(name);
        }
        add(&format!("order of deps.{}", kind.name()), json!((names.len() > 1).then_some(names)));
    }
    Ok(serde_json::to_vec(&inputs)?)
}

fn source_name(index: usize) -> String {
    format!("source {}", index + 1)
}

/// An input's name for a reader. A key leaves out where a local source lies, so this adds it.
pub fn label(name: &str, recipe: &Recipe) -> String {
    let with_path = |(index, source): (usize, &Source)| {
        let path = match &source.location {
            Location::Path(path) => path.to_string(),
            Location::Project(source) => source.path.clone(),
            _ => return None,
        };
        let source = source_name(index);
        let rest = name.strip_prefix(&source)?.strip_prefix(':')?;
        Some(format!("{source} (`{path}`):{rest}"))
    };
    recipe.manifest.source.iter().enumerate().find_map(with_path).unwrap_or_else(|| name.into())
}

fn flatten(name: &str, value: &Value, inputs: &mut Inputs) {
    match value {
        Value::Null => {}
        Value::Object(table) if !table.is_empty() || name.contains('.') => {
            table.iter().for_each(|(key, value)| flatten(&format!("{name}.{key}"), value, inputs));
            if table.is_empty() {
                inputs.insert(name.into(), "{}".into());
            }
        }
        Value::Object(_) => {}
        Value::String(text) => drop(inputs.insert(name.into(), text.clone())),
        other => drop(inputs.insert(name.into(), other.to_string())),
    }
}
