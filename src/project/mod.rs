//! What a project is: `mlstore.toml` and its edits, `pyproject.toml`, the files of other tools that
//! it can start from, and which of the files in its folder are its own.

mod edit;
mod file;
#[cfg(test)]
mod fuzz;
mod import;
mod open;
mod pyproject;
pub mod sources;
mod toml_list;

pub use file::{DEFAULT_ENVIRONMENT, ProjectFile};
pub use import::{Imported, ItemKind};
pub use open::Project;
pub use pyproject::PyProject;
