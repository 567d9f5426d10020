//! Packages, their Python and their variables as one value, and the ways to enter it.

mod assemble;
mod built_links;
mod cargo;
mod cmake;
mod enter;
mod github;
pub mod inputs;
mod needed_by;
mod place;
pub mod roots;
mod sbom;
mod scripts;
mod shell;
pub mod stale_builds;
mod stamp;
mod syntax;
mod task_shell;
mod tasks;

pub use assemble::{Environment, Wanted, check_machine};
pub use enter::{exec, prepare};
pub use github::write_for_github;
pub use needed_by::needed_by;
pub use place::{PYTHON_COMMAND, as_launcher};
pub use sbom::sbom;
pub use shell::{ACTIVATE_COMMAND, SHELL_VARIABLE, activation, user_shell};
pub use syntax::Dialect;
pub use tasks::TaskRun;
