//! The one way into the store, for unpacked, compiled, pulled and remote packages alike.

use std::cell::Cell;
use std::collections::HashSet;

use mlstore_store::{Origin, Record, Staging, Tree};

use super::inspect::Inspection;
use crate::audit::Finding;
use crate::cache::Pulled;
use crate::compile::Runner;
use crate::error::{Result, bail};
use crate::model::Edge;
use crate::parallel::Slot;
use crate::plan::Node;
use crate::report::Reporter;
use crate::{conda, host, words};

/// A package whose files are staged, and which has no place in the store yet.
pub(super) struct Arrival<'a> {
    pub record: Record,
    pub tree: Tree,
    pub staging: Staging<'a>,
    /// What was found in it on the way.
    pub findings: Vec<Finding>,
}

impl<'a> From<Pulled<'a>> for Arrival<'a> {
    fn from(Pulled { record, tree, staging }: Pulled<'a>) -> Self {
        Self { record, tree, staging, findings: Vec::new() }
    }
}

/// The caller holds the key's lock.
pub(super) struct Admission<'a, 'r> {
    pub runner: &'r Runner<'a>,
    pub node: &'r Node,
    /// `--locked` was given.
    pub locked: bool,
    /// It is given up before the wait for the disk, so that many packages share one flush.
    pub slot: Cell<Option<Slot<'r>>>,
}

impl Admission<'_, '_> {
    pub fn admit(&self, arrival: Arrival) -> Result<Record> {
        let Self { runner, node, locked, .. } = *self;
        let context = runner.context;
        let Arrival { mut record, tree, staging, findings } = arrival;
        self.check_identity(&record)?;
        compare_with_lock(node, &record, locked, context.reporter)?;

        let dependencies = runner.dependencies.of(node, &[Edge::Run])?;
        let candidate = staging.lay_out_as(tree, &record)?;
        let tree = candidate.tree();
        let skipped = words::quoted(conda::skipped_link_scripts(tree));
        Inspection { context, node, record: &record, tree, dependencies: &dependencies }
            .run(findings)?;
        // One that could not run where the package was made is owed by the first machine that can.
        let machine = context.settings.machine;
        if let Some(check) = node.check_on(machine).filter(|_| !record.made.checked) {
            match obstacle_to_check(runner, node) {
                None => {
                    runner.check(node, &record, check)?;
                    record.made.checked = true;
                }
                Some(obstacle) => context
                    .reporter
                    .warn(&format!("the check of {} is still owed: {obstacle}", record.spec)),
            }
        }
        drop(self.slot.take());
        candidate.admit(&record)?;
        if !skipped.is_empty() {
            context.reporter.warn(&format!(
                "{}: mlstore runs no link script, so what these would set up is missing: {skipped}",
                record.spec
            ));
        }
        runner.dependencies.forget(&record.key);
        tracing::debug!("admitted {} with the tree {}", record.spec, record.tree);
        Ok(record)
    }

    /// A record from elsewhere has the right key, but its signer chose all the rest.
    fn check_identity(&self, record: &Record) -> Result<()> {
        let node = self.node;
        let wanted = HashSet::<_>::from_iter(self.runner.plan.keys(&node.needs(&[Edge::Run])));
        let named: HashSet<_> = record.references.iter().map(|reference| reference.key).collect();
        if record.spec != node.id().to_string() || record.prefix != node.prefix || named != wanted {
            bail!("its record is that of `{}`, or of other dependencies", record.spec);
        }
        Ok(())
    }
}

/// Why this machine cannot run the node's check, though it is of the right platform. Installing
/// what is prebuilt must take neither Xcode nor a sandbox.
pub(super) fn obstacle_to_check(runner: &Runner, node: &Node) -> Option<&'static str> {
    let plan = runner.plan;
    let has_tools = |node: &Node| {
        let mut tools = node.recipe.manifest.host.tools.iter();
        tools.all(|(tool, allowed)| host::find_tool(*tool, allowed).is_ok())
    };
    let helpers = plan.closure(&node.needs(&[Edge::Check]), &[Edge::Run]);
    if !has_tools(node) || !helpers.into_iter().all(|id| has_tools(&plan[id])) {
        return Some("it needs Apple's developer tools");
    }
    runner.backend().err().map(|_| "no sandbox starts here, and `mlstore doctor` says why")
}

/// Whether another tree than the lock's is an error. Unpacking always gives the same, and a build
/// may not.
pub(super) fn is_tree_binding(record: &Record, locked: bool) -> bool {
    record.made.origin == Origin::Unpack || locked
}

pub fn compare_with_lock(
    node: &Node,
    record: &Record,
    locked: bool,
    reporter: &dyn Reporter,
) -> Result<()> {
    let recorded = node.observed().and_then(|observed| observed.tree);
    let Some(recorded) = recorded.filter(|tree| *tree != record.tree) else { return Ok(()) };
    let Record { spec, tree, .. } = record;
    let message = format!("`{spec}` has the tree {tree}, and its lock records {recorded}");
    if is_tree_binding(record, locked) {
        bail!(
            "{message}";
            "if this one is right, delete that `tree` line from the lock and run `mlstore lock`"
        );
    }
    let advice = format!("`mlstore build {spec} --check` shows whether it builds the same twice");
    reporter.warn(&format!("{message}; {advice}"));
    Ok(())
}
