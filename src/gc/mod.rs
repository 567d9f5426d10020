//! What the home must keep, and collecting the rest.

mod collect;
mod usage;

pub use collect::collect;
pub use usage::{Usage, usage};
