//! `mlstore new`: from the address of some sources to a first manifest for them.

mod address;
mod contents;
mod naming;
mod template;
mod write;

pub use write::{Request, write_manifest};
