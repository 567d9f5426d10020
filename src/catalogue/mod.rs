//! Finding and reading manifests, and the files beside them.

pub mod local_files;
mod manifests;
mod pythons;

pub use manifests::{Catalogue, ManifestFile, UnknownPackage, read_lock};
