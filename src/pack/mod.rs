//! An environment as one file that runs without mlstore: an OCI image, a tar for a given folder,
//! or a wheel.

mod audit;
mod base;
mod contents;
mod layer;
mod oci;
mod output;
mod own_code;
mod system;
mod vendor;
mod wheel;
mod write;

pub use wheel::pack_wheels;
pub use write::{Format, Order, pack};
