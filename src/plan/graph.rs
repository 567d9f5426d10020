//! The graph, and the ways to walk it.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use mlstore_store::{Digest, PrefixName};

use super::inputs;
use crate::error::Result;
use crate::model::{Download, Edge, Fetched, Id, Observed, Platform, Recipe, Script, Spec};

/// A node's place in its plan. A dependency's is lower than that of what needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(usize);

/// One package.
pub struct Node {
    pub recipe: Recipe,
    pub key: Digest,
    pub prefix: PrefixName,
    /// The bytes that `key` is the hash of.
    pub inputs: Vec<u8>,
    /// What it needs and why, in the manifest's order.
    pub edges: Vec<(Edge, NodeId)>,
    /// It, or what it needs to run, has a conda set that builds activate.
    activates: bool,
    /// It is built with a `[toolchain]` or with `conda:` tools, and so gets what ordinary projects
    /// expect. This follows from the names and keys of its tools, which are in its own key.
    pub has_toolchain: bool,
}

impl Node {
    pub fn id(&self) -> &Id {
        &self.recipe.spec
    }

    /// Its direct dependencies, in the order of `kinds`.
    pub fn needs(&self, kinds: &[Edge]) -> Vec<NodeId> {
        let mut needed = Vec::new();
        for kind in kinds {
            needed
                .extend(self.edges.iter().filter(|(edge, _)| edge == kind).map(|(_, other)| other));
        }
        needed
    }

    /// What must be in the store before `machine` unpacks or compiles it.
    pub fn needs_to_make(&self, machine: Platform) -> Vec<NodeId> {
        let builds = self.recipe.kind().is_compiled();
        self.needs(match (self.id().platform == machine, builds) {
            (true, _) => &Edge::ALL,
            (false, true) => &Edge::SEEN_BY_BUILDS,
            (false, false) => &[Edge::Run],
        })
    }

    /// What its check runs with. The base set of a cross build is of no use to it.
    pub fn edges_of_check(&self) -> &'static [Edge] {
        match self.recipe.build_platform {
            Some(_) => &[Edge::Run, Edge::Check],
            None => &[Edge::Run, Edge::Check, Edge::Base],
        }
    }

    /// Its check, if `machine` can run it.
    pub fn check_on(&self, machine: Platform) -> Option<&Script> {
        self.recipe.manifest.check.as_ref().filter(|_| self.id().platform == machine)
    }

    /// What a lock records of making it, if that was under this key.
    pub fn observed(&self) -> Option<&Observed> {
        self.recipe.pins.observed.as_ref().filter(|observed| observed.key == self.key)
    }

    /// Its downloads, with those that a lock lists for its fetch step.
    pub fn pinned_files(&self) -> Vec<Download> {
        self.recipe.downloads().into_iter().chain(self.fetched_files()).collect()
    }

    pub fn fetched_files(&self) -> impl Iterator<Item = Download> {
        let listed = self.observed().and_then(|observed| observed.fetched.as_ref());
        listed.into_iter().flatten().map(Fetched::download)
    }

    /// Changes what is recorded for this key.
    pub fn observe(&mut self, change: impl FnOnce(&mut Observed)) {
        let blank = Observed { key: self.key, tree: None, fetched: None };
        let mut observed = self.observed().unwrap_or(&blank).clone();
        change(&mut observed);
        self.recipe.pins.observed = Some(observed).filter(|observed| *observed != blank);
    }
}

#[derive(Default)]
pub struct Plan {
    nodes: Vec<Node>,
    /// The packages that were asked for.
    pub roots: Vec<NodeId>,
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl IndexMut<NodeId> for Plan {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }
}

impl Plan {
    /// Adds a node whose dependencies are in the plan, and works out its key.
    pub(super) fn push(&mut self, recipe: Recipe, edges: Vec<(Edge, NodeId)>) -> Result<NodeId> {
        let describe = |&(edge, other): &(Edge, NodeId)| inputs::Dependency {
            edge,
            name: &self[other].id().name,
            key: self[other].key,
            activates: self[other].activates,
        };
        let inputs = inputs::encode(&recipe, &edges.iter().map(describe).collect::<Vec<_>>())?;
        let key = Digest::of(&inputs);
        let prefix = PrefixName::new(&key, &recipe.spec.name, &recipe.spec.version)?;
        let passes_on =
            |&(edge, other): &(Edge, NodeId)| edge == Edge::Run && self[other].activates;
        let activates = recipe.activates_builds() || edges.iter().any(passes_on);
        let mut tools = edges.iter().filter(|(edge, _)| *edge == Edge::Build);
        let has_toolchain = tools.any(|&(_, tool)| {
            self[tool].recipe.manifest.toolchain.cross_from.is_some()
                || Spec::from(recipe.spec.clone()).owns_conda_set(self[tool].id())
        });
        self.nodes.push(Node { recipe, key, prefix, inputs, edges, activates, has_toolchain });
        Ok(NodeId(self.nodes.len() - 1))
    }

    /// All nodes, dependencies first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn root_nodes(&self) -> impl Iterator<Item = &Node> {
        self.roots.iter().map(|&root| &self[root])
    }

    pub fn keys(&self, nodes: &[NodeId]) -> Vec<Digest> {
        nodes.iter().map(|&id| self[id].key).collect()
    }

    /// `start` and all that it needs through `kinds` of edges, dependencies first.
    pub fn closure(&self, start: &[NodeId], kinds: &[Edge]) -> Vec<NodeId> {
        let mut pending = start.to_vec();
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self[id].needs(kinds));
            }
        }
        found.into_iter().collect()
    }

    /// The roots and all that they need, for any purpose, dependencies first.
    pub fn reachable(&self) -> Vec<NodeId> {
        self.closure(&self.roots, &Edge::ALL)
    }

    /// The recipes of `start` and of all that it needs to run, in the order of an environment's
    /// search paths: nearest first.
    pub fn recipes_nearest_first(&self, start: &[NodeId]) -> Vec<&Recipe> {
        let mut order = start.to_vec();
        let mut next = 0;
        while let Some(&id) = order.get(next) {
            for other in self[id].needs(&[Edge::Run]) {
                if !order.contains(&other) {
                    order.push(other);
                }
            }
            next += 1;
        }
        order.into_iter().map(|id| &self[id].recipe).collect()
    }
}
