//! Finding, reading and editing the files that people write: manifests and projects.

#[cfg(test)]
mod fuzz;
mod import;
pub mod local_files;
mod manifests;
mod project;
mod toml_list;

pub use import::Imported;
pub use manifests::{Catalogue, ManifestFile, read_lock};
pub use project::Project;
