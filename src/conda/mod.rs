//! All that is special to conda: solving a set of packages, and unpacking it as one tree.

pub mod activation;
pub mod channel;
mod distributions;
mod install;
pub mod link_flags;
mod metadata;
mod repodata;
mod solve;

pub use distributions::distributions;
pub use install::{install, skipped_link_scripts};
pub use metadata::{dependencies_of, describe_file};
pub use solve::{channels, request, solve};
