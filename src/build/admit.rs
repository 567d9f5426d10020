//! From a package's sources to its record: make it, fix it up, examine it, let it in.
//!
//! `admit` is the one way into the store, for unpacked, compiled, pulled and remote packages alike.

use std::collections::HashSet;
use std::sync::Arc;

use mlstore_store::{Exports, Origin, Provenance, Record, Staging, Tree};

use super::compile::Raw;
use super::fixup::{self, Dependency, Subject};
use super::{Action, Workshop, slips};
use crate::audit::Finding;
use crate::cache::Pulled;
use crate::error::{Result, bail};
use crate::fetch::{self, Destination};
use crate::manifest::Script;
use crate::plan::{Edge, Node};
use crate::settings;

/// A package's files after the fix-up.
pub(super) struct Made<'a> {
    pub raw: Raw<'a>,
    exports: Exports,
    dependencies: Vec<Arc<Record>>,
}

impl<'a> Workshop<'a> {
    /// Makes the package and hands it to `finish`. If that fails, a build's work can be resumed.
    pub(super) fn make<T>(
        &self,
        node: &Node,
        finish: impl FnOnce(Made<'a>) -> Result<T>,
    ) -> Result<T> {
        if Action::making(node) == Action::Build {
            return self.compile(node, |raw| finish(self.fix_up(node, raw)?));
        }
        let _slot = self.installs.take();
        let _task = self.reporter.start(&format!("unpacking {}", node.id()), None);
        let staging = self.store.stage()?;
        let tree = self.sources(node, &staging)?;
        slips::in_unpacked(node, &tree).inspect(|slip| self.reporter.warn(slip));
        finish(self.fix_up(node, Raw { tree, staging, build_folder: None, resumed: false })?)
    }

    pub(super) fn sources(&self, node: &Node, staging: &Staging) -> Result<Tree> {
        let needed = node.needs(&[Edge::Run]).into_iter().map(|index| &self.plan.nodes[index]);
        let dependencies = needed.map(|other| (other.id().name.as_str(), &other.prefix)).collect();
        fetch::assemble(
            &node.recipe,
            &Destination { prefix: &node.prefix, dependencies },
            self.fetcher,
            staging,
        )
    }

    fn fix_up(&self, node: &Node, mut raw: Raw<'a>) -> Result<Made<'a>> {
        let dependencies = self.dependencies(node, &[Edge::Run])?;
        let trees = dependencies.iter().map(|record| Dependency::new(record, self.store)).collect();
        let subject =
            Subject { node, dependencies: trees, build_folder: raw.build_folder.as_deref() };
        let exports;
        (raw.tree, exports) = fixup::fix_up(&subject, raw.tree, &raw.staging)?;
        Ok(Made { raw, exports, dependencies })
    }

    pub(super) fn admit_made(&self, node: &Node, made: Made) -> Result<Record> {
        let leftovers = self.leftovers(node, &made.raw, &made.dependencies)?;
        let Made { raw: Raw { tree, staging, build_folder, resumed }, exports, dependencies } =
            made;
        let (manifest, direct) = (&node.recipe.manifest, self.plan.keys(&node.needs(&[Edge::Run])));
        let built = build_folder.is_some();
        let record = Record {
            version: Record::VERSION,
            key: node.key,
            spec: node.id().to_string(),
            prefix: node.prefix.clone(),
            tree: tree.digest(),
            size: tree.size(),
            description: manifest.description.clone(),
            references: dependencies
                .iter()
                .filter(|other| direct.contains(&other.key))
                .map(|other| other.reference())
                .collect(),
            exports,
            made: Provenance {
                sandbox: built
                    .then(|| self.backend())
                    .transpose()?
                    .map(|backend| backend.name().into()),
                checked: node.runnable_check().is_some(),
                resumed,
                host_tools: self
                    .host_tools(node)?
                    .into_iter()
                    .map(|(tool, found)| (tool.to_string(), found.version))
                    .collect(),
                ..Provenance::new(
                    if built { Origin::Build } else { Origin::Unpack },
                    settings::now(),
                )
            },
        };
        let arrival = Arrival { record, tree, staging, findings: leftovers };
        self.admit(node, arrival, node.runnable_check())
    }

    /// For a package from a cache or a builder, where its check has run if it could.
    pub(super) fn admit_pulled(&self, node: &Node, pulled: Pulled) -> Result<Record> {
        let Pulled { record, tree, staging } = pulled;
        self.admit(node, Arrival { record, tree, staging, findings: Vec::new() }, None)
    }

    fn admit(&self, node: &Node, arrival: Arrival, check: Option<&Script>) -> Result<Record> {
        let Arrival { record, tree, staging, findings } = arrival;
        let wanted: HashSet<_> = self.plan.keys(&node.needs(&[Edge::Run])).into_iter().collect();
        let named: HashSet<_> = record.references.iter().map(|reference| reference.key).collect();
        if record.spec != node.id().to_string() || record.prefix != node.prefix || named != wanted {
            bail!("its record is that of `{}`, or of other dependencies", record.spec);
        }
        self.compare_with_lock(node, &record)?;
        let dependencies = self.dependencies(node, &[Edge::Run])?;
        let candidate = staging.lay_out_as(tree, &record)?;
        self.inspect(node, &record, candidate.tree(), &dependencies, findings)?;
        if let Some(check) = check {
            self.check(node, &record, check)?;
        }
        candidate.admit(&record)?;
        self.note_admitted(&record);
        Ok(record)
    }
}

/// A package at the door of the store.
struct Arrival<'a> {
    record: Record,
    tree: Tree,
    staging: Staging<'a>,
    /// What was found in it on the way.
    findings: Vec<Finding>,
}

/// A bundle has no recipes, and so no lock to compare with and no excuses for an audit. Its packages
/// pass the store's own checks, and meet a lock when a plan first names them.
pub fn admit_imported(pulled: Pulled) -> Result<Record> {
    pulled.staging.lay_out_as(pulled.tree, &pulled.record)?.admit(&pulled.record)?;
    Ok(pulled.record)
}
