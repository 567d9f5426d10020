//! The audit tells whether programs and libraries will load, and gives its findings as data.
//!
//! It reads ELF and Mach-O on any host, and never runs what it examines.

mod build_log;
mod examine;
mod exported;
mod finding;
#[cfg(test)]
mod fuzz;
mod leftovers;
mod loader;
mod machine;
mod missing;
mod names;
mod pkg_config;
mod subject;
mod symbols;
mod system;

pub use build_log::advise;
pub use exported::{duplicates, shadows};
pub use finding::{Finding, FindingKind, Severity};
pub use leftovers::Leftovers;
pub use loader::{Search, System};
pub use machine::missing_cpu_features;
pub use subject::{Audit, Hosts, Subject};
pub use system::{DESKTOP, GPU_DRIVER, MANYLINUX};
