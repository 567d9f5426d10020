//! What a project is: `mlstore.toml` and its edits, `pyproject.toml`, the files of other tools that
//! it can start from, and which of the files in its folder are its own.

mod edit;
mod file;
pub mod file_kinds;
#[cfg(test)]
mod fuzz;
mod image;
mod import;
pub mod inputs;
mod open;
mod pyproject;
mod python_build;
pub mod python_version;
mod repository;
mod script;
mod sources;
mod task;
pub mod tasks;
mod toml_list;
mod workspace;

pub use file::{DEFAULT_ENVIRONMENT, ProjectFile};
pub use image::Image;
pub use import::{Imported, ItemKind, pixi};
pub use open::Project;
pub use pyproject::PyProject;
pub use python_build::{BuildFiles, reaches_out};
pub use repository::Repository;
pub use script::{Script, ScriptPython, next_word};
pub use sources::{LINK_MARK, PLACES_FOLDER, Sources, is_link_to_build, locate};
pub use workspace::Workspace;
