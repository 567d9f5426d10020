//! A plan as a bill of materials, in CycloneDX.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::context::Context;
use crate::error::Result;
use crate::model::{Download, Edge, FileMetadata};
use crate::plan::{Node, Plan};
use crate::{conda, net, parallel, python};

/// How many downloads are read at once.
const WIDTH: usize = 4;

/// The roots, and all that they need through `kinds` of edges. It has no time or serial number, so
/// one plan always gives the same bytes.
pub fn sbom(context: &Context, plan: &Plan, kinds: &[Edge]) -> Result<Value> {
    let mut components = Vec::new();
    let mut dependencies = Vec::new();
    let mut published = BTreeMap::new();
    for node in plan.closure(&plan.roots, kinds).into_iter().map(|id| &plan[id]) {
        let package = package(context, node)?;
        let keys = plan.keys(&node.needs(kinds));
        let mut needed = BTreeSet::from_iter(keys.iter().map(ToString::to_string));
        for (purl, library) in
            package["components"].as_array().into_iter().flatten().flat_map(library)
        {
            needed.insert(purl.clone());
            published.insert(purl, library);
        }
        components.push(package);
        dependencies.push(json!({ "ref": node.key, "dependsOn": needed }));
    }
    components.extend(published.into_values());
    let version = env!("CARGO_PKG_VERSION");
    let tool = json!({ "type": "application", "name": "mlstore", "version": version });
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": { "tools": { "components": [tool] } },
        "components": components,
        "dependencies": dependencies,
    }))
}

/// A conda package or wheel as a component of its own, with its purl. Scanners read no nested
/// component, and no `file`.
fn library(file: &Value) -> Option<(String, Value)> {
    let purl = file["purl"].as_str()?;
    let (name, version) = purl.split('?').next()?.split_once('/')?.1.split_once('@')?;
    let mut library = file.clone();
    library["type"] = "library".into();
    library["bom-ref"] = purl.into();
    library["name"] = name.into();
    library["version"] = percent_encoding::percent_decode_str(version).decode_utf8_lossy().into();
    Some((purl.into(), library))
}

fn property(name: &str, value: impl ToString) -> Value {
    json!({ "name": format!("mlstore:{name}"), "value": value.to_string() })
}

fn package(context: &Context, node: &Node) -> Result<Value> {
    let manifest = &node.recipe.manifest;
    let in_store = context.store.record(&node.key)?.map(|record| record.tree);
    let tree = in_store.or(node.observed().and_then(|observed| observed.tree));
    let mut properties = vec![property("spec", node.id()), property("key", node.key)];
    properties.extend(tree.map(|tree| property("tree", tree)));

    let mut files = context.downloader.with_published_hashes(&node.recipe, true)?.downloads();
    files.extend(node.fetched_files());
    let mut parts = parallel::map(&files, WIDTH, |file| source(context, node, file))?;
    for (path, digest) in &node.recipe.paths {
        parts.push(
            json!({ "type": "file", "name": path, "properties": [property("tree", digest)] }),
        );
    }
    parts.dedup();
    let licence = Some(&manifest.license).filter(|text| !text.is_empty());
    Ok(json!({
        "type": "library",
        "bom-ref": node.key,
        "name": node.id().name,
        "version": node.id().version,
        "description": manifest.description,
        "licenses": Vec::from_iter(licence.map(|text| json!({ "expression": text }))),
        "properties": properties,
        "components": parts,
    }))
}

fn source(context: &Context, node: &Node, file: &Download) -> Result<Value> {
    let reference =
        |address: &String| json!({ "type": "distribution", "url": net::shown(address) });
    let mut component = json!({
        "type": "file",
        "name": file.name,
        "hashes": [{ "alg": "SHA-256", "content": file.sha256 }],
        "externalReferences": file.addresses.iter().map(reference).collect::<Vec<_>>(),
    });
    match metadata(context, node, file) {
        Ok(Some(FileMetadata { purl, licence })) => {
            component["purl"] = purl.into();
            component["licenses"] =
                licence.iter().map(|name| json!({ "license": { "name": name } })).collect();
        }
        Ok(None) => {}
        Err(error) if error.is_local() => return Err(error),
        Err(_) => {
            let name = &file.name;
            context
                .reporter
                .warn(&format!("`{name}` cannot be downloaded, so its licence is left out"));
        }
    }
    Ok(component)
}

/// `None` for a file that is from neither a conda channel nor a Python index.
fn metadata(context: &Context, node: &Node, file: &Download) -> Result<Option<FileMetadata>> {
    let is_from = |start: &str| file.addresses.iter().any(|address| address.starts_with(start));
    let pin = node.recipe.conda_pins().iter().find(|pin| pin.sha256 == file.sha256);
    let is_python = ["mirror://pypi/", "index+", "flat+"].into_iter().any(is_from)
        || file.name.ends_with(".whl");
    if pin.is_none() && !is_from("mirror://conda/") && !is_python {
        return Ok(None);
    }
    let staging = context.store.stage()?;
    let path = context.downloader.fetch(file, None)?;
    if is_python {
        return python::describe_file(&path, &file.name, &staging);
    }
    let channel = pin.map_or("conda-forge", |pin| &pin.channel);
    conda::describe_file(&path, &file.name, channel, &staging)
}
