//! Realising a plan: schedule, stage, run, fix up, admit.

mod admit;
mod compile;
mod confine;
mod fixup;
mod garbage;
mod gather;
mod inspect;
mod remote;
mod schedule;
mod survey;
mod work;
mod workshop;

pub use garbage::{collect_garbage, remember_project};
pub use remote::{BUILDER_COMMAND, Builder, receive_request};
pub use survey::{Action, Step};
pub use workshop::{Options, Workshop};
