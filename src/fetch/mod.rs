//! Pinned files: where they are, getting them, and turning them into trees.

mod archive;
mod bytecode;
mod bzip2_blocks;
mod bzip2_decode;
mod conda_install;
mod conda_solve;
mod declared;
mod decompress;
mod download;
#[cfg(test)]
mod fuzz;
pub mod http;
mod label;
mod mirrors;
mod netrc;
mod patch;
mod pip_settings;
mod published;
mod pylock;
mod pypi;
pub mod redacted;
pub mod shared_folder;
mod sources;
mod transfer;
mod unpacked;
mod wheel;

pub use archive::unpack;
pub use bytecode::settle as settle_bytecode;
pub use conda_solve::solve_conda;
pub use declared::Declared;
pub use download::{Fetcher, Spare};
pub use label::Label;
pub use mirrors::indexes_with_logins;
pub use pylock::{Solved, Target, explain_failure};
pub use redacted::Redacted;
pub use sources::{Destination, assemble};
pub use wheel::Wheel;
