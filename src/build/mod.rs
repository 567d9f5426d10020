//! Realising a plan: schedule, stage, run, fix up, admit.

mod admit;
mod compile;
mod confine;
mod fixup;
mod garbage;
mod gather;
mod inspect;
mod join;
mod remote;
mod schedule;
mod solve_python;
mod survey;
mod work;
mod workshop;

pub use garbage::{collect_garbage, remember_project};
pub use join::{join_python, two_pythons};
pub use remote::{BUILDER_COMMAND, Builder, receive_request};
pub use survey::{Action, Step};
pub use workshop::{Options, Workshop};
