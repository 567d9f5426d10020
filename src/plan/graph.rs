use mlstore_store::{Digest, PrefixName};

use super::inputs;
use crate::error::Result;
use crate::manifest::{Download, Fetched, Id, Observed, Platform, Recipe, Script};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Edge {
    Run,
    Build,
    Check,
    /// The shell, core tools and C library that scripts run with.
    Base,
}

impl Edge {
    pub const ALL: [Self; 4] = [Self::Run, Self::Build, Self::Check, Self::Base];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Build => "build",
            Self::Check => "check",
            Self::Base => "base",
        }
    }
}

pub struct Node {
    pub recipe: Recipe,
    pub key: Digest,
    pub prefix: PrefixName,
    /// The bytes that `key` is the hash of.
    pub inputs: Vec<u8>,
    /// Places in `Plan::nodes`, in the manifest's order.
    pub edges: Vec<(Edge, usize)>,
}

impl Node {
    pub fn id(&self) -> &Id {
        &self.recipe.spec
    }

    pub fn needs(&self, kinds: &[Edge]) -> Vec<usize> {
        let of = |kind: &Edge| self.edges.iter().filter(|edge| edge.0 == *kind).collect::<Vec<_>>();
        kinds.iter().flat_map(of).map(|edge| edge.1).collect()
    }

    /// Its check, unless it is for another platform.
    pub fn runnable_check(&self) -> Option<&Script> {
        self.recipe.manifest.check.as_ref().filter(|_| self.id().platform == Platform::HOST)
    }

    pub fn observed(&self) -> Option<&Observed> {
        self.recipe.pins.observed.as_ref().filter(|observed| observed.key == self.key)
    }

    /// Its downloads, with those that a lock lists for its fetch step.
    pub fn pinned_files(&self) -> Vec<Download> {
        self.recipe.downloads().into_iter().chain(self.fetched_files()).collect()
    }

    pub fn fetched_files(&self) -> impl Iterator<Item = Download> {
        self.observed()
            .and_then(|observed| observed.fetched.as_ref())
            .into_iter()
            .flatten()
            .map(Fetched::download)
    }

    /// Changes what is recorded for this key.
    pub fn observe(&mut self, change: impl FnOnce(&mut Observed)) {
        let blank = Observed { key: self.key, tree: None, fetched: None };
        let mut observed = self.observed().unwrap_or(&blank).clone();
        change(&mut observed);
        self.recipe.pins.observed = Some(observed).filter(|observed| *observed != blank);
    }
}

/// Dependencies come before what needs them.
#[derive(Default)]
pub struct Plan {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
}

impl Plan {
    /// Adds a node, and works out its key.
    pub(super) fn push(&mut self, recipe: Recipe, edges: Vec<(Edge, usize)>) -> Result<usize> {
        let nodes: Vec<_> = edges.iter().map(|&(edge, at)| (edge, &self.nodes[at])).collect();
        let inputs = inputs::encode(&recipe, &nodes)?;
        let key = Digest::of(&inputs);
        let prefix = PrefixName::new(&key, &recipe.spec.name, &recipe.spec.version)?;
        self.nodes.push(Node { recipe, key, prefix, inputs, edges });
        Ok(self.nodes.len() - 1)
    }

    /// `start` and all that it needs through `kinds` of edges, dependencies first.
    pub fn closure(&self, start: &[usize], kinds: &[Edge]) -> Vec<usize> {
        let (mut pending, mut found) = (start.to_vec(), std::collections::BTreeSet::new());
        while let Some(index) = pending.pop() {
            if found.insert(index) {
                pending.extend(self.nodes[index].needs(kinds));
            }
        }
        found.into_iter().collect()
    }

    pub fn keys(&self, nodes: &[usize]) -> Vec<Digest> {
        nodes.iter().map(|&index| self.nodes[index].key).collect()
    }

    /// The roots and all that they need, for any purpose, dependencies first.
    pub fn reachable(&self) -> Vec<usize> {
        self.closure(&self.roots, &Edge::ALL)
    }
}
