//! All that is special to conda: solving a set of packages, and unpacking it as one tree.

mod install;
mod metadata;
mod repodata;
mod solve;

pub use install::install;
pub use metadata::describe_file;
pub use solve::solve;
