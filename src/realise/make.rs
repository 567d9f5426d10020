//! A package that is made here, on its way from raw files to admission.

use std::sync::Arc;

use mlstore_store::{Exports, Origin, Provenance, Record};

use super::admit::Arrival;
use super::inspect;
use crate::compile::sources::{self, RawPackage};
use crate::compile::{Runner, Trusted, fixup, hints};
use crate::error::Result;
use crate::model::Edge;
use crate::plan::Node;
use crate::settings;

/// For a package with no build script, whose sources are its files.
pub(super) fn unpack<'a>(runner: &Runner<'a>, node: &Node) -> Result<RawPackage<'a>> {
    let context = runner.context;
    let staging = context.store.stage()?;
    let tree = sources::assemble(runner.plan, node, &context.downloader, &staging)?;
    if let Some(hint) = hints::for_unpacked(node, &tree) {
        context.reporter.warn(&hint);
    }
    Ok(RawPackage {
        tree,
        staging,
        build_folder: None,
        tools: Vec::new(),
        resumed: false,
        trusted: Trusted::default(),
    })
}

/// A package's files after the fix-up.
pub(super) struct FixedPackage<'a> {
    pub files: RawPackage<'a>,
    exports: Exports,
    /// What it needs to run, as far as its files reach.
    dependencies: Vec<Arc<Record>>,
}

pub(super) fn fix_up<'a>(
    runner: &Runner,
    node: &Node,
    raw: RawPackage<'a>,
) -> Result<FixedPackage<'a>> {
    let store = &runner.context.store;
    let dependencies = runner
        .dependencies
        .in_reach(node, &raw.tree, |_, blob| Ok(raw.staging.file_of(blob)?))?;
    let subject = fixup::Subject {
        node,
        dependencies: dependencies
            .iter()
            .map(|record| fixup::Dependency::new(record, store))
            .collect(),
        build_folder: raw.build_folder.as_deref(),
    };
    let (tree, exports) = fixup::fix_up(&subject, raw.tree, &raw.staging)?;
    Ok(FixedPackage { files: RawPackage { tree, ..raw }, exports, dependencies })
}

impl<'a> FixedPackage<'a> {
    pub fn into_arrival(self, runner: &Runner, node: &Node) -> Result<Arrival<'a>> {
        let Self { files, exports, dependencies } = self;
        let direct = runner.plan.keys(&node.needs(&[Edge::Run]));
        let references = dependencies.iter().filter(|other| direct.contains(&other.key));
        let record = Record {
            version: Record::VERSION,
            key: node.key,
            spec: node.id().to_string(),
            prefix: node.prefix.clone(),
            tree: files.tree.digest(),
            size: files.tree.size(),
            description: node.recipe.manifest.description.clone(),
            references: references.map(|other| other.reference()).collect(),
            exports,
            made: provenance(runner, node, &files)?,
        };
        let findings = inspect::leftovers(node, &files, &dependencies)?;
        Ok(Arrival { record, tree: files.tree, staging: files.staging, findings })
    }
}

fn provenance(runner: &Runner, node: &Node, files: &RawPackage) -> Result<Provenance> {
    let mut made = Provenance::new(Origin::Unpack, settings::now());
    if files.build_folder.is_some() {
        made.origin = Origin::Build;
        made.sandbox = Some(runner.backend()?.name().into());
        for (tool, found) in runner.host_tools(node)? {
            made.host_tools.insert(tool.to_string(), found.version);
        }
    }
    made.resumed = files.resumed;
    made.executors = files.trusted.executors.clone();
    made.object_signers = files.trusted.signers.clone();
    Ok(made)
}
