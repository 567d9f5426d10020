//! A lock → a graph of packages with their keys. The same lock gives the same plan on any machine.

mod build;
mod diff;
mod graph;
mod inputs;
mod saved;
mod why;

pub use build::{Chain, of_lock, of_project, of_whole_lock};
pub use diff::{Lookup, explain};
pub use graph::{Node, NodeId, Plan};
pub use saved::{SavedNode, load, load_latest, load_recipe, save, saved_dependencies};
pub use why::shortest_chain;
