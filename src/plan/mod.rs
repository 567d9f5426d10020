//! Recipes → a graph with keys. Nothing here reaches the network.

mod diff;
mod graph;
mod inputs;
mod memory;
mod python;
mod resolve;

pub use diff::explain;
pub use graph::{Edge, Node, Plan};
pub use memory::{Detached, recall, remember};
pub use python::{Given, sdist_template};
pub use resolve::{Resolver, Solvers, of_lock};
