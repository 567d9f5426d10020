//! Deciding what each package takes, before any of it is done.

use std::collections::BTreeMap;

use mlstore_store::Record;

use super::Workshop;
use crate::audit::{self, Kind};
use crate::cache::Offer;
use crate::error::{Context, Error, Result, bail};
use crate::manifest::{Os, Platform};
use crate::plan::{Edge, Node};
use crate::{host, parallel, words};

const LOOKUPS: usize = 16;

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
        if node.recipe.manifest.build.is_some() { Self::Build } else { Self::Unpack }
    }
}

#[derive(Clone)]
pub struct Step {
    /// Its place in the plan.
    pub node: usize,
    pub action: Action,
    /// `None` while neither the store nor a cache has it.
    pub record: Option<Record>,
    pub(super) offer: Option<Offer>,
}

impl Workshop<'_> {
    /// What realising `wanted` would take, dependencies first.
    pub fn survey(&self, wanted: &[usize]) -> Result<Vec<Step>> {
        let (mut steps, mut pending) = (BTreeMap::new(), wanted.to_vec());
        while !pending.is_empty() {
            // Run dependencies are needed whatever the action, so the caches are asked about all at once.
            let mut fresh = self.plan.closure(&pending, &[Edge::Run]);
            fresh.retain(|index| !steps.contains_key(index));
            let present = fresh
                .iter()
                .map(|&index| Ok((index, self.present(&self.plan.nodes[index].key)?)))
                .collect::<Result<Vec<_>>>()?;
            let asks =
                !self.caches.is_empty() && present.iter().any(|(_, record)| record.is_none());
            let decided =
                parallel::map(&present, if asks { LOOKUPS } else { 1 }, |(index, record)| {
                    Ok(self.decide(*index, record.clone(), None))
                })?;
            pending = decided.iter().flat_map(|step| self.needs(step)).collect();
            steps.extend(decided.into_iter().map(|step| (step.node, step)));
            pending.retain(|index| !steps.contains_key(index));
        }
        Ok(steps.into_values().collect())
    }

    pub(super) fn decide(
        &self,
        index: usize,
        present: Option<Record>,
        failed: Option<&Offer>,
    ) -> Step {
        let node = &self.plan.nodes[index];
        let offer = if present.is_some() { None } else { self.caches.find(node, failed) };
        let action = match (&present, &offer) {
            (Some(_), _) => Action::Present,
            (_, Some(_)) => Action::Pull,
            _ => Action::making(node),
        };
        Step {
            node: index,
            action,
            record: present.or(offer.as_ref().map(|offer| offer.record().clone())),
            offer,
        }
    }

    /// The packages that must be in the store before the step.
    pub(super) fn needs(&self, step: &Step) -> Vec<usize> {
        let node = &self.plan.nodes[step.node];
        let runs_scripts = match step.action {
            Action::Build => self.options.builder.is_none(),
            Action::Unpack => node.id().platform == Platform::HOST,
            Action::Present | Action::Pull => false,
        };
        node.needs(if runs_scripts { &Edge::ALL } else { &[Edge::Run] })
    }

    /// What a step has yet to download: each file's hash, and its size if that is known.
    pub fn downloads(&self, step: &Step) -> Vec<(mlstore_store::Digest, Option<u64>)> {
        let node = &self.plan.nodes[step.node];
        match (&step.offer, step.action) {
            (Some(offer), _) => vec![(node.key, Some(offer.download_bytes()))],
            (_, Action::Present) => Vec::new(),
            _ => self
                .fetcher
                .missing(&node.pinned_files())
                .iter()
                .map(|file| (file.sha256, file.size))
                .collect(),
        }
    }

    pub fn explain_misses(&self, steps: &[Step]) {
        for step in steps.iter().filter(|step| step.action == Action::Build) {
            self.caches.explain_miss(&self.plan.nodes[step.node], self.plan);
        }
    }

    /// Fails if this machine cannot take the step.
    pub fn check_step(&self, step: &Step) -> Result<()> {
        let node = &self.plan.nodes[step.node];
        self.check_processor(node)?;
        if step.action == Action::Build { self.check_buildable(node) } else { Ok(()) }
    }

    /// Fails if the node's script cannot run, so that nothing is downloaded in vain.
    pub(super) fn check_buildable(&self, node: &Node) -> Result<()> {
        let id = node.id();
        if self.options.no_build {
            bail!(
                "`{id}` is in no cache that can be used, and `--no-build` forbids building it";
                "have it pushed, or leave that flag out"
            );
        } else if self.options.builder.is_some() {
            return Ok(());
        } else if id.platform != Platform::HOST {
            let machine = if id.platform.os == Os::Darwin { "a Mac" } else { "a Linux machine" };
            bail!(
                "`{id}` has to be compiled, which needs {machine} ({})", id.platform;
                "pull it from a cache that has it (`--cache URL`), or hand the build to {machine} (`--builder ssh://HOST`)"
            );
        }
        let (needed, free) = (
            node.recipe.manifest.host.disk_gb.unwrap_or_default().saturating_mul(1_000_000_000),
            host::free_bytes(self.store.home())?,
        );
        if free < needed && !self.options.resume {
            bail!(
                "building `{id}` takes {} of disk, and {} is free", words::size(needed), words::size(free);
                "run `mlstore gc`, or point `MLSTORE_HOME` at a larger disk"
            );
        }
        self.host_tools(node).context(|| format!("cannot build `{id}`"))?;
        self.backend().map(drop)
    }

    /// Fails if the node is for this platform, and yet would crash on this processor.
    pub(super) fn check_processor(&self, node: &Node) -> Result<()> {
        let wanted = Some(&node.recipe.manifest).filter(|manifest| {
            node.id().platform == Platform::HOST && !manifest.audit.excuses(Kind::CpuLevel, "")
        });
        let finding = wanted.and_then(|manifest| {
            audit::missing_cpu_features(&node.id().to_string(), &manifest.host.cpu)
        });
        finding.map_or(Ok(()), |finding| {
            Err(Error::new(finding.problem)
                .context(format!("`{}`", finding.file))
                .hint(finding.remedy))
        })
    }
}
