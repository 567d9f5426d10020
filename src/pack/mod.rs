//! An environment as one file that runs without mlstore: an OCI image, a tar for a given folder,
//! or a wheel.

mod audit;
mod base;
mod contents;
mod destination;
mod layer;
mod loader_cache;
mod nvidia;
mod oci;
mod output;
mod own_code;
mod registry;
mod remote;
mod system;
mod vendor;
mod wheel;
mod write;

pub use destination::{ImageName, Place};
pub use wheel::pack_wheels;
pub use write::{Format, Order, pack};
