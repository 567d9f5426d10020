//! Specs, manifests, the catalogue, projects and locks: plain data.

mod audit;
mod catalogue;
#[cfg(test)]
mod fuzz;
mod import;
mod lockfile;
mod overlay;
mod pins;
mod platform;
mod project;
mod python;
mod recipe;
mod schema;
mod source;
mod spec;
mod toml_list;
mod wheel;

pub use audit::FindingKind;
pub use catalogue::{Catalogue, Listed};
pub use import::Imported;
pub use lockfile::LockFile;
pub use pins::{CondaPin, CondaPins, Fetched, Observed, Pins};
pub use platform::{Arch, Os, Platform, system_version};
pub use project::Project;
pub use python::{Distribution, PythonPin, PythonPins, Requirement, SdistPins, python_series};
pub use recipe::Recipe;
pub use schema::{HostTool, Layout, Manifest, PkgConfig, Script, Variable};
pub use source::{Download, Location, Published, Source};
pub use spec::{Id, Spec, is_word};
pub use wheel::{WheelName, WheelTag};
