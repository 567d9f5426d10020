//! All that is special to conda: solving a set of packages, and unpacking it as one tree.

pub mod activation;
pub mod channel;
mod distributions;
mod install;
pub mod link_flags;
mod link_scripts;
mod metadata;
mod order;
mod repodata;
mod solve;

pub use distributions::distributions;
pub use install::install;
pub use link_scripts::LinkScript;
pub use metadata::{dependencies_of, describe_file};
pub use solve::{channels, request, solve};
