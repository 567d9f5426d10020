//! Realising a plan: schedule, stage, run, fix up, admit.

mod admit;
mod compile;
mod confine;
mod fixup;
mod garbage;
mod gather;
mod schedule;
mod survey;
mod work;
mod workshop;

pub use garbage::{collect_garbage, remember_project};
pub use schedule::Step;
pub use survey::Action;
pub use workshop::{Options, Workshop};
