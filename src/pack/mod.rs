//! An environment as one file that runs without mlstore: an OCI image, or a tar for a given folder.

mod audit;
mod base;
mod contents;
mod layer;
mod oci;
mod output;
mod own_code;
mod system;
mod write;

pub use write::{Format, Order, pack};
