//! What the tests and the benchmark share: sites that run the real binary, and loopback servers.

#![allow(dead_code, unused_imports, reason = "each test program uses its own part")]

mod caches;
mod channel;
mod image;
mod index;
mod packages;
mod process;
mod server;
mod signature;
mod site;

pub use caches::Backend;
pub use channel::{Channel, CondaPackage};
pub use index::Index;
pub use packages::{noise, sha256, tar_of, wheel, zip_of};
pub use process::{Outcome, Running, wait_until};
pub use server::{Request, Server, closed_port};
pub use signature::assert_signed;
pub use site::Site;

/// A path in the checkout.
pub fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
