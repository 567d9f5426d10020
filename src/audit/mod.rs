//! Will it load? Findings as data, for ELF and Mach-O on any host. Nothing examined is ever run.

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
mod symbols;
mod system;

pub use build_log::advise;
pub use examine::{Audit, Hosts, Subject};
pub use exported::{duplicates, shadows};
pub use finding::{Finding, Kind, Severity};
pub use leftovers::Leftovers;
pub use loader::{Search, System};
pub use machine::{check_machine, missing_cpu_features};
