//! Specs, manifests, the catalogue, projects and locks: plain data.

mod catalogue;
mod lockfile;
mod overlay;
mod platform;
mod project;
mod recipe;
mod schema;
mod source;
mod spec;

pub use catalogue::{Catalogue, Listed};
pub use lockfile::LockFile;
pub use platform::{Arch, Os, Platform};
pub use project::Project;
pub use recipe::{CondaPin, CondaPins, Fetched, Observed, Pins, Recipe};
pub use schema::{Layout, Manifest, PkgConfig, Script, Variable};
pub use source::{Download, Location, Source};
pub use spec::{Id, Spec, is_word};
