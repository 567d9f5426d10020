//! Deciding what each package takes, before any of it is done.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use mlstore_store::{Digest, Record};

use super::admit;
use super::remote::Builder;
use crate::audit::{self, FindingKind};
use crate::cache::Offer;
use crate::compile::build_script::WorkPolicy;
use crate::compile::{Compiles, Runner};
use crate::context::Context;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{Edge, Os};
use crate::parallel::{self, locked};
use crate::plan::{self, Node, NodeId, Plan};
use crate::{host, words};

/// How many packages the caches are asked about at once.
const LOOKUPS: usize = 16;
/// How many lines explain why a cache has a package under another key.
const EXPLANATION_LINES: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Fail rather than run a build script.
    pub no_build: bool,
    /// A built tree that is not the recorded one is an error.
    pub locked: bool,
    pub work: WorkPolicy,
    pub builder: Option<Builder>,
    /// Packages that have lost files, and so are made again though they have a record.
    pub damaged: HashSet<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Present,
    Pull,
    Unpack,
    Build,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Pull => "pull",
            Self::Unpack => "unpack",
            Self::Build => "build",
        }
    }

    /// How a package is made from its sources.
    pub(super) fn making(node: &Node) -> Self {
        if node.recipe.kind().is_compiled() { Self::Build } else { Self::Unpack }
    }
}

/// One way to get a package.
#[derive(Clone)]
pub struct Step {
    pub node: NodeId,
    pub action: Action,
    /// `None` while neither the store nor a cache has it.
    pub record: Option<Record>,
    pub(super) offer: Option<Offer>,
    /// Set by `build`, for a package whose script it has run.
    pub compiles: Option<Compiles>,
}

pub struct Survey<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    pub(super) runner: Runner<'a>,
    pub(super) options: Options,
    /// Those of `options.damaged` that have not been made again yet.
    still_damaged: Mutex<HashSet<Digest>>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(context: &'a Context<'a>, plan: &'a Plan, options: Options) -> Self {
        let runner = Runner::new(context, plan);
        Self { context, plan, runner, still_damaged: options.damaged.clone().into(), options }
    }

    /// What realising `wanted` would take, dependencies first.
    pub fn steps(&self, wanted: &[NodeId]) -> Result<Vec<Step>> {
        let mut steps = BTreeMap::new();
        let mut pending = wanted.to_vec();
        while !pending.is_empty() {
            // Run dependencies are needed whatever the action, so all are looked up at once.
            let mut fresh = Vec::new();
            for id in self.plan.closure(&pending, &[Edge::Run]) {
                if !steps.contains_key(&id) {
                    fresh.push((id, self.present(id)?));
                }
            }
            let is_any_missing = fresh.iter().any(|(_, record)| record.is_none());
            let width = if is_any_missing && !self.context.caches.is_empty() { LOOKUPS } else { 1 };
            let decided = parallel::map(&fresh, width, |(id, record)| {
                Ok(self.decide(*id, record.clone(), None))
            })?;
            pending = decided.iter().flat_map(|step| self.needs(step)).collect();
            steps.extend(decided.into_iter().map(|step| (step.node, step)));
            pending.retain(|id| !steps.contains_key(id));
        }
        Ok(steps.into_values().collect())
    }

    /// The node's record, if the store has the package and it is not known to be damaged.
    pub(super) fn present(&self, id: NodeId) -> Result<Option<Record>> {
        let key = &self.plan[id].key;
        if locked(&self.still_damaged).contains(key) {
            return Ok(None);
        }
        Ok(self.context.store.present(key)?)
    }

    pub(super) fn note_admitted(&self, key: &Digest) {
        locked(&self.still_damaged).remove(key);
    }

    /// The store, else a cache that comes after the one that has `failed`, else the sources.
    pub(super) fn decide(
        &self,
        id: NodeId,
        present: Option<Record>,
        failed: Option<&Offer>,
    ) -> Step {
        let node = &self.plan[id];
        let step = if present.is_some() {
            Step { node: id, action: Action::Present, record: present, offer: None, compiles: None }
        } else if !node.recipe.is_private()
            && let Some(offer) = self.context.caches.find(node.id(), &node.key, failed)
        {
            let record = Some(offer.record().clone());
            Step { node: id, action: Action::Pull, record, offer: Some(offer), compiles: None }
        } else {
            Step {
                node: id,
                action: Action::making(node),
                record: None,
                offer: None,
                compiles: None,
            }
        };
        tracing::debug!("{} has the key {}: {}", node.id(), node.key.short(), step.action.name());
        step
    }

    /// What is edited here is built here, and a cross build where its compiler runs.
    pub(super) fn builder_for(&self, node: &Node) -> Option<&Builder> {
        let is_crossed_here = node.recipe.build_platform == Some(self.context.settings.machine);
        let is_edited_here =
            node.recipe.is_editable() && node.id().platform == self.context.settings.machine;
        self.options.builder.as_ref().filter(|_| !is_edited_here && !is_crossed_here)
    }

    /// The packages that must be in the store before the step.
    pub(super) fn needs(&self, step: &Step) -> Vec<NodeId> {
        let node = &self.plan[step.node];
        let machine = self.context.settings.machine;
        let can_check = || {
            node.check_on(machine).is_some()
                && admit::obstacle_to_check(&self.runner, node).is_none()
        };
        let owes_check = |record: &Record| admit::owes_check(&self.runner, node, record);
        match step.action {
            Action::Build if self.builder_for(node).is_some() => node.needs(&[Edge::Run]),
            Action::Unpack if !can_check() => node.needs(&[Edge::Run]),
            Action::Build | Action::Unpack => node.needs_to_make(machine),
            Action::Pull if step.record.as_ref().is_some_and(owes_check) => {
                node.needs(node.edges_of_check())
            }
            Action::Present | Action::Pull => node.needs(&[Edge::Run]),
        }
    }

    /// What a step has yet to download: each file's hash, and its size if that is known.
    pub fn downloads(&self, step: &Step) -> Vec<(Digest, Option<u64>)> {
        let node = &self.plan[step.node];
        if let Some(offer) = &step.offer {
            return vec![(node.key, Some(offer.download_bytes()))];
        } else if step.action == Action::Present {
            return Vec::new();
        }
        let pinned = node.pinned_files();
        self.context
            .downloader
            .missing(&pinned)
            .iter()
            .map(|file| (file.sha256, file.size))
            .collect()
    }

    /// For each package that is to be compiled, says how it differs from the same one in a cache.
    pub fn explain_misses(&self, steps: &[Step]) {
        for step in steps.iter().filter(|step| step.action == Action::Build) {
            let node = &self.plan[step.node];
            let Some((cache, other)) = self.context.caches.other_key(node.id(), &node.key) else {
                continue;
            };
            let own = |key: &Digest| self.plan.nodes().iter().find(|node| node.key == *key);
            let lookup = plan::Lookup {
                inputs: &|key| own(key).map(|own| own.inputs.clone()).or_else(|| cache.inputs(key)),
                recipe: &|key| Some(own(key)?.recipe.clone()),
            };
            let lines = plan::explain(&other, &node.key, &lookup);
            let lines: String =
                lines.iter().take(EXPLANATION_LINES).map(|line| format!("\n  {line}")).collect();
            self.context.reporter.note(&format!(
                "the cache `{}` has {} under another key, made from other inputs; \
                 from those to yours:{lines}",
                cache.address,
                node.id()
            ));
        }
    }

    /// Fails if the node's script cannot run, so that nothing is downloaded in vain.
    pub(super) fn check_buildable(&self, node: &Node) -> Result<()> {
        let id = node.id();
        let platform = node.recipe.builds_on();
        // What the user edits is theirs to build.
        if self.options.no_build && !node.recipe.is_editable() {
            bail!(
                "`{id}` is in no cache that can be used, and `--no-build` forbids building it";
                "have it pushed, or leave that flag out"
            );
        } else if self.builder_for(node).is_some() {
            return Ok(());
        } else if platform != self.context.settings.machine {
            let machine = if platform.os == Os::Darwin { "a Mac" } else { "a Linux machine" };
            bail!(
                "`{id}` has to be compiled, which needs {machine} ({platform})";
                "pull it from a cache that has it (`--cache URL`), \
                 or hand the build to {machine} (`--builder ssh://HOST`)"
            );
        }
        let needed = node.recipe.manifest.host.disk_bytes();
        let free = host::free_bytes(self.context.store.home())?;
        if free < needed && !self.options.work.resume {
            bail!(
                "building `{id}` takes {} of disk, and {} is free",
                words::size(needed), words::size(free);
                "run `mlstore gc`, or point `MLSTORE_HOME` at a larger disk"
            );
        }
        self.runner.host_tools(node).context(|| format!("cannot build `{id}`"))?;
        self.runner.backend().map(drop)
    }

    /// Fails if the node is for this platform, and yet would crash on this processor.
    pub(super) fn check_processor(&self, node: &Node) -> Result<()> {
        let target = node.recipe.target();
        let is_excused = node.recipe.manifest.audit.excuses(FindingKind::CpuLevel, "");
        if target.platform != self.context.settings.machine || is_excused {
            return Ok(());
        }
        match audit::missing_cpu_features(&node.id().to_string(), &target.cpu) {
            Some(finding) => {
                let error = Error::new(finding.problem).context(format!("`{}`", finding.file));
                Err(error.hint(finding.remedy))
            }
            None => Ok(()),
        }
    }
}
