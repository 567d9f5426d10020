use serde_json::{Value, json};

use super::app::ForPlatform;
use super::{App, output};
use crate::error::Result;
use crate::fetch;
use crate::manifest::{Download, Spec};
use crate::plan::{Edge, Node};

/// Print a CycloneDX bill of materials: packages, their sources, hashes and licences
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore sbom zstd@1.5.2 > zstd.cdx.json")]
pub struct Sbom {
    /// Packages; by default, the project's
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    #[command(flatten)]
    platform: ForPlatform,
    /// Also list what they are built and checked with
    #[arg(long)]
    all: bool,
}

impl Sbom {
    pub fn run(&self, app: &App) -> Result<()> {
        let plan = app.plan_to_show(&self.specs, self.platform.get())?;
        let kinds = if self.all { &Edge::ALL[..] } else { &[Edge::Run] };
        let nodes: Vec<_> =
            plan.closure(&plan.roots, kinds).into_iter().map(|index| &plan.nodes[index]).collect();
        let needs = |node: &&Node| {
            let keys: std::collections::BTreeSet<_> =
                plan.keys(&node.needs(kinds)).into_iter().collect();
            json!({ "ref": node.key, "dependsOn": keys })
        };
        // With no time or serial number, one closure always gives the same bytes.
        output::json(&json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "version": 1,
            "metadata": { "tools": { "components": [{ "type": "application", "name": "mlstore", "version": env!("CARGO_PKG_VERSION") }] } },
            "components": nodes.iter().map(|node| package(app, node)).collect::<Result<Vec<_>>>()?,
            "dependencies": nodes.iter().map(needs).collect::<Vec<_>>(),
        }))
    }
}

fn package(app: &App, node: &Node) -> Result<Value> {
    let (id, manifest) = (node.id(), &node.recipe.manifest);
    let tree = app
        .store
        .record(&node.key)?
        .map(|record| record.tree)
        .or(node.observed().and_then(|observed| observed.tree));
    let mut facts = vec![("spec", id.to_string()), ("key", node.key.to_string())];
    facts.extend(tree.map(|tree| ("tree", tree.to_string())));
    let mut files = app.fetcher.with_published_hashes(&node.recipe, true)?.downloads();
    files.extend(node.fetched_files());
    let mut parts = crate::parallel::map(&files, 4, |file| source(app, file))?;
    let beside = node.recipe.paths.iter().map(|(path, digest)| json!({ "type": "file", "name": path, "properties": [{ "name": "mlstore:tree", "value": digest }] }));
    parts.extend(beside);
    parts.dedup();
    let licences = Some(&manifest.license)
        .filter(|text| !text.is_empty())
        .map(|text| json!({ "expression": text }));
    Ok(json!({
        "type": "library",
        "bom-ref": node.key,
        "name": id.name,
        "version": id.version,
        "description": manifest.description,
        "licenses": Vec::from_iter(licences),
        "properties": facts.iter().map(|(name, value)| json!({ "name": format!("mlstore:{name}"), "value": value })).collect::<Vec<_>>(),
        "components": parts,
    }))
}

fn source(app: &App, file: &Download) -> Result<Value> {
    let places: Vec<_> = file
        .addresses
        .iter()
        .map(|address| json!({ "type": "distribution", "url": fetch::http::shown(address) }))
        .collect();
    let mut component = json!({ "type": "file", "name": file.name, "hashes": [{ "alg": "SHA-256", "content": file.sha256 }], "externalReferences": places });
    match fetch::Label::of(file, &app.fetcher, &app.store) {
        Ok(Some(label)) => {
            component["purl"] = label.purl.into();
            component["licenses"] =
                label.licence.iter().map(|name| json!({ "license": { "name": name } })).collect();
        }
        Ok(None) => {}
        Err(error) if error.is_local() => return Err(error),
        Err(_) => app
            .reporter
            .warn(&format!("`{}` cannot be downloaded, so its licence is left out", file.name)),
    }
    Ok(component)
}
