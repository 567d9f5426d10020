//! The tests of the default tier. Each drives the real binary.

#[path = "../support/mod.rs"]
mod support;

mod archives;
mod downloads;
#[cfg(target_os = "linux")]
mod linking;
mod manifests;
mod projects;
mod rebuilds;
mod sandbox;
mod shells;
mod store;
