//! Why a plan has a package.

use std::collections::{BTreeMap, VecDeque};

use super::graph::{NodeId, Plan};
use crate::model::{Edge, Spec, python_package_name};

/// The shortest way from `root` to the package, wheel or conda package `name`, one line a step.
pub fn shortest_chain(plan: &Plan, root: NodeId, name: &Spec) -> Option<String> {
    let mut reached_by = BTreeMap::<NodeId, (NodeId, Edge)>::new();
    let mut pending = VecDeque::from([root]);
    while let Some(id) = pending.pop_front() {
        let node = &plan[id];
        let is_it = name.describes(node.id()) || node.id().name == python_package_name(&name.name);
        if is_it || node.recipe.conda_pins().iter().any(|pin| pin.package().0 == name.name) {
            let mut lines =
                Vec::from_iter((!is_it).then(|| format!("holds the conda package {}", name.name)));
            let mut last = id;
            while let Some(&(above, edge)) = reached_by.get(&last) {
                lines.push(format!("needs {} ({})", plan[last].id(), edge.name()));
                last = above;
            }
            lines.push(plan[root].id().to_string());
            lines.reverse();
            return Some(lines.join("\n  "));
        }
        for &(edge, other) in &node.edges {
            reached_by.entry(other).or_insert_with(|| {
                pending.push_back(other);
                (id, edge)
            });
        }
    }
    None
}
