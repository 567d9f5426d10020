//! The plain data that all else works on. Nothing here reads a file or the network.

mod address;
mod audit;
mod commit;
mod dependencies;
mod deps;
pub mod env_table;
#[cfg(test)]
mod fuzz;
mod lock_format;
mod lockfile;
mod manifest;
mod names;
pub mod overlay;
mod pins;
mod platform;
mod python;
mod python_pin;
mod recipe;
mod requirement;
mod revision;
mod source;
mod spec;
mod table;
mod target;
mod variables;
mod wheel;

pub use address::Address;
pub use audit::FindingKind;
pub use commit::Commit;
pub use dependencies::{BASE_SET, is_target_variant};
pub use deps::{DepList, Edge};
pub use lockfile::LockFile;
pub use manifest::{Conda, Host, HostTool, Layout, Manifest, PkgConfig, Script};
pub use names::Variable;
pub use pins::{CondaPin, CondaPins, Fetched, Observed, Pins};
pub use platform::{Arch, Os, Platform};
pub use python::{Python, PythonIndex, PythonPins, Sdist, SdistPins, python_series};
pub use python_pin::{GitOrigin, PinOrigin, PythonPin};
pub use recipe::{OWN_CONDA, OWN_PYTHON, PackageKind, ProjectFiles, Recipe};
pub use requirement::{Distribution, Requirement};
pub use revision::Revision;
pub use source::{Download, FileMetadata, InProject, Location, Published, Source};
pub use spec::{Id, Spec, compare_versions, is_word};
pub(crate) use table::{is_default, table};
pub use target::{Target, system_version};
pub use variables::{
    Assignments, INCLUDE_PATH, INHERITED, LIBRARY_VARIABLES, LINK_PATH, Variables,
};
pub use wheel::python_package_name;
