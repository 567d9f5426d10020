//! Finding, reading and editing the files that people write: manifests and projects.

#[cfg(test)]
mod fuzz;
mod import;
pub mod local_files;
mod manifests;
mod project;
mod project_edit;
mod project_file;
pub mod project_sources;
mod pyproject;
mod toml_list;

pub use import::{Imported, ItemKind};
pub use manifests::{Catalogue, ManifestFile, read_lock};
pub use project::Project;
pub use project_file::{DEFAULT_ENVIRONMENT, ProjectFile};
pub use pyproject::{PyProject, without_dots};
