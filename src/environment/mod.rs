//! Packages, their Python and their variables as one value, and the ways to enter it.

mod assemble;
mod cargo;
mod enter;
mod github;
mod sbom;
mod scripts;
mod shell;
mod stamp;
mod syntax;

pub use assemble::{Environment, Wanted};
pub use enter::{exec, prepare};
pub use github::write_for_github;
pub use sbom::sbom;
pub use shell::{ACTIVATE_COMMAND, activation, user_shell};
pub use syntax::Dialect;
