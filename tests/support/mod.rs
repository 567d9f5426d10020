//! What the tests and the benchmark share: sites that run the real binary, and loopback servers.

#![allow(dead_code, unused_imports, reason = "each test program uses its own part")]

mod caches;
mod channel;
mod compiled;
mod executors;
mod hints;
mod image;
mod index;
mod like_conda;
mod like_uv;
#[cfg(target_os = "linux")]
mod mac;
mod packages;
mod process;
mod random;
mod registry;
mod server;
mod signature;
mod site;

pub use caches::Backend;
pub use channel::{Channel, CondaPackage};
pub use compiled::Compiled;
pub use executors::{Executor, start_sshd};
pub use hints::{faults_in_advice, literals};
pub use index::Index;
pub use like_conda::compare_with_micromamba;
pub use like_uv::compare_with_uv;
pub use packages::{noise, sha256, tar_of, wheel, zip_of};
pub use process::{Outcome, Running, wait_until};
pub use random::{Random, compare_seeds};
pub use registry::Registry;
pub use server::{Request, Server, closed_port};
pub use signature::assert_signed;
pub use site::Site;

/// A path in the checkout.
pub fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The `sh` blocks of a page, but for the lines that build or test mlstore itself.
pub fn commands_in(page: &str) -> String {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines = blocks
        .flat_map(str::lines)
        .filter(|line| !line.starts_with("cargo test") && !line.starts_with("cargo install"));
    lines.map(|line| line.replace("cargo run --", "mlstore") + "\n").collect()
}
