//! Why a plan has a package.

use std::collections::{BTreeMap, VecDeque};

use super::graph::{NodeId, Plan};
use crate::model::{Spec, python_package_name};

/// The shortest way from `root` to the package, wheel or conda package `name`, one line a step.
pub fn shortest_chain(plan: &Plan, root: NodeId, name: &Spec) -> Option<String> {
    let mut chains = BTreeMap::from([(root, plan[root].id().to_string())]);
    let mut pending = VecDeque::from([root]);
    while let Some(id) = pending.pop_front() {
        let node = &plan[id];
        let chain = chains[&id].clone();
        if name.describes(node.id()) || node.id().name == python_package_name(&name.name) {
            return Some(chain);
        } else if node.recipe.conda_pins().iter().any(|pin| pin.package().0 == name.name) {
            return Some(format!("{chain}\n  holds the conda package {}", name.name));
        }
        for &(edge, other) in &node.edges {
            chains.entry(other).or_insert_with(|| {
                pending.push_back(other);
                format!("{chain}\n  needs {} ({})", plan[other].id(), edge.name())
            });
        }
    }
    None
}
