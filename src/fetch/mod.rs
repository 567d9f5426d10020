//! Pinned files: where they are, getting them, and turning them into trees.

mod archive;
mod bytecode;
mod conda_install;
mod conda_solve;
mod declared;
mod decompress;
mod download;
pub mod http;
mod mirrors;
mod netrc;
mod patch;
mod pypi;
mod sources;

pub use archive::unpack;
pub use conda_solve::solve_conda;
pub use declared::Declared;
pub use download::{Fetcher, Spare};
pub use sources::{Destination, assemble};
