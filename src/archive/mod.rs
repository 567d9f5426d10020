//! Bytes → a tree: decompressing, unpacking and patching.

mod declared;
mod decompress;
#[cfg(test)]
mod fuzz;
pub mod patch;
mod unpack;
mod unpacked;

pub use declared::Declared;
pub use decompress::open as decompress;
pub use unpack::{Unpacker, single_file, unpack, wait_for_core};
pub use unpacked::remembered;
