//! `mlstore doctor`: whether files will load, and whether this machine can do mlstore's work.

mod files;
mod machine;
mod servers;

pub use files::Examination;
pub use machine::{cannot_start, examine_machine};
