//! Records → an environment → bash, zsh and fish.

mod cargo;
mod environment;
mod launch;
mod syntax;

pub use cargo::add_run_paths_for_cargo;
pub use environment::{Environment, Variables};
pub use launch::{ACTIVATE_COMMAND, activation, user_shell};
pub use syntax::Dialect;
