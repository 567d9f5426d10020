//! From a recipe to its files: the sources, the manifest's scripts in the sandbox, and the fix-up.

pub mod build_script;
mod compiles;
mod cross;
mod dependencies;
mod editable;
pub mod fetch_step;
pub mod fixup;
pub mod hints;
pub mod launcher;
pub mod link_step;
pub mod log;
pub mod objects;
mod runner;
mod script_env;
pub mod sources;
mod work;

pub use compiles::{Compiles, Trusted};
pub use runner::{JobInputs, Runner};
pub use work::Work;
