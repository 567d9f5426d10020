//! Deciding what each package takes, before any of it is done.

use super::{Step, Workshop};
use crate::error::{Result, bail};
use crate::manifest::{Download, Os, Platform};
use crate::plan::{Edge, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Present,
    Unpack,
    Build,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Unpack => "unpack",
            Self::Build => "build",
        }
    }

    /// How a package is made from its sources.
    pub(super) fn making(node: &Node) -> Self {
        if node.recipe.manifest.build.is_some() { Self::Build } else { Self::Unpack }
    }

    /// The packages that must be in the store first.
    pub(super) fn needs(self, node: &Node) -> Vec<usize> {
        match self {
            Self::Build => node.needs(&Edge::ALL),
            Self::Unpack if node.id().platform == Platform::HOST => node.needs(&Edge::ALL),
            _ => node.needs(&[Edge::Run]),
        }
    }
}

impl Workshop<'_> {
    /// What realising `wanted` would take, dependencies first.
    pub fn survey(&self, wanted: &[usize]) -> Result<Vec<Step>> {
        let mut steps = std::collections::BTreeMap::new();
        let mut pending = wanted.to_vec();
        while let Some(index) = pending.pop() {
            if steps.contains_key(&index) {
                continue;
            }
            let node = &self.plan.nodes[index];
            let record = self.present(node)?;
            let action = if record.is_some() { Action::Present } else { Action::making(node) };
            pending.extend(action.needs(node));
            steps.insert(index, Step { node: index, action, record });
        }
        Ok(steps.into_values().collect())
    }

    /// A prefix that was deleted by hand is made again.
    pub(super) fn present(&self, node: &Node) -> Result<Option<mlstore_store::Record>> {
        Ok(self
            .store
            .record(&node.key)?
            .filter(|record| self.store.prefix(&record.prefix).exists()))
    }

    /// The pinned files that a step has yet to download.
    pub fn downloads(&self, step: &Step) -> Vec<Download> {
        match step.action {
            Action::Unpack | Action::Build => self
                .fetcher
                .missing(&self.plan.nodes[step.node].recipe.downloads())
                .into_iter()
                .cloned()
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Fails if the node's script cannot run here, so that nothing is downloaded in vain.
    pub(super) fn check_buildable(&self, node: &Node) -> Result<()> {
        let id = node.id();
        if id.platform != Platform::HOST {
            let machine = if id.platform.os == Os::Darwin { "a Mac" } else { "a Linux machine" };
            bail!("`{id}` has to be compiled, which needs {machine} ({})", id.platform; "build it there");
        } else if self.options.no_build {
            bail!("`{id}` has to be built, and `--no-build` forbids that"; "build it without that flag");
        }
        self.backend().map(drop)
    }
}
