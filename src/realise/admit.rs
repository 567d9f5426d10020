//! The one way into the store, for unpacked, compiled, pulled and remote packages alike.

use std::collections::HashSet;
use std::sync::Mutex;

use mlstore_store::{Origin, Record, Staging, Store, Tree};

use super::inspect::{self, Inspection};
use crate::audit::Finding;
use crate::cache::Pulled;
use crate::compile::{Runner, link_step};
use crate::conda::LinkScript;
use crate::error::{Result, bail};
use crate::host;
use crate::model::Edge;
use crate::parallel::{self, Slot};
use crate::plan::{Node, NodeId};
use crate::report::Reporter;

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

impl<'a> Arrival<'a> {
    pub fn from_store(record: Record, store: &'a Store) -> Result<Self> {
        let tree = store.tree(&record.tree)?;
        Ok(Self { record, tree, staging: store.stage()?, findings: Vec::new() })
    }
}

/// The caller holds the key's lock.
pub(super) struct Admission<'a, 'r> {
    pub runner: &'r Runner<'a>,
    pub node: &'r Node,
    /// `--locked` was given.
    pub locked: bool,
    /// It is given up before the wait for the disk, so that many packages share one flush.
    pub slot: Mutex<Option<Slot<'r>>>,
}

impl Admission<'_, '_> {
    pub fn admit(&self, arrival: Arrival) -> Result<Record> {
        let Self { runner, node, locked, .. } = *self;
        let context = runner.context;
        let Arrival { mut record, tree, staging, findings } = arrival;
        self.check_identity(&record)?;
        compare_with_lock(node, &record, locked, context.reporter)?;

        let linked = link_step::run(runner, node, &tree, &staging)?;
        record.made.linked = linked.as_ref().map(Tree::digest);
        let candidate = match linked {
            Some(linked) => staging.lay_out_linked(tree, linked, &record)?,
            None => staging.lay_out_as(tree, &record)?,
        };
        let tree = candidate.tree();
        let prefix = context.store.prefix(&node.prefix);
        let dependencies =
            runner.dependencies.in_reach(node, tree, |path, _| Ok(prefix.join(path)))?;
        record.made.excused =
            Inspection { context, node, record: &record, tree, dependencies: &dependencies }
                .run(findings)?;
        record.made.unaudited = false;
        // One that could not run where the package was made is owed by the first machine that can.
        let machine = context.settings.machine;
        if let Some(check) = node.check_on(machine).filter(|_| !record.made.checked) {
            match obstacle_to_check(runner, node).or_else(|| lack_of_tools(runner, node)) {
                None => {
                    runner.check(node, &record, check)?;
                    record.made.checked = true;
                }
                Some(obstacle) => context
                    .reporter
                    .warn(&format!("the check of {} is still owed: {obstacle}", record.spec)),
            }
        }
        drop(parallel::locked(&self.slot).take());
        candidate.admit(&record)?;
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

fn lack_of_tools(runner: &Runner, node: &Node) -> Option<&'static str> {
    let tools = node.needs(&node.edges_of_check()[1..]);
    let is_there =
        |id: &NodeId| runner.context.store.has(&runner.plan[*id].key, &runner.plan[*id].prefix);
    let is_planned = !tools.is_empty() || node.recipe.for_owed_check().is_empty();
    (!is_planned || !tools.iter().all(is_there)).then_some("what it runs with cannot be had")
}

/// Whether this machine could run a check that the package has not passed yet.
pub(super) fn owes_check(runner: &Runner, node: &Node, record: &Record) -> bool {
    !record.made.checked
        && node.check_on(runner.context.settings.machine).is_some()
        && obstacle_to_check(runner, node).is_none()
}

/// Whether a package that is in the store must be admitted again before it serves as `node`. It
/// may have been imported, or admitted under another project's manifest.
pub(super) fn is_owed(runner: &Runner, node: &Node, record: &Record) -> bool {
    let prefix = runner.context.store.prefix(&record.prefix);
    let owes_link = record.made.linked.is_none()
        && link_step::applies(runner, node)
        && LinkScript::first_package_in(&prefix).is_some();
    record.made.unaudited
        || owes_link
        || inspect::lacks_an_excuse(node, record)
        || owes_check(runner, node, record) && lack_of_tools(runner, node).is_none()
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
