//! Runs a program so that it sees only what it is given, and leaves no process behind.
//!
//! mlstore starts itself again as a helper, because namespaces need a process with one thread.

mod child;
mod choose;
mod helper;
mod job;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod metadata;
#[cfg(target_os = "linux")]
mod namespaces;
mod seatbelt;

pub use helper::run as run_helper;
pub use job::{Backend, HELPER_COMMAND, Job, Mount, show_host_system};
