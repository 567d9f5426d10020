//! Realising a plan: schedule, stage, run, fix up, admit.

mod admit;
mod compare;
mod compile;
mod confine;
mod fixup;
mod garbage;
mod gather;
mod inspect;
mod join;
mod projects;
mod remote;
mod repair;
mod revoke;
mod schedule;
mod slips;
mod solve_python;
mod survey;
mod work;
mod workshop;

pub use admit::admit_imported;
pub use garbage::collect_garbage;
pub use join::{join_python, two_pythons};
pub use projects::{KnownProject, needed_keys};
pub use remote::{BUILDER_COMMAND, Builder, receive_request};
pub use repair::repair;
pub use revoke::revoke;
pub use survey::{Action, Step};
pub use workshop::{Options, Workshop};
