//! Bringing a plan's packages into the store: pulled, unpacked, compiled, or built on another
//! machine. And the way back out: to a cache, a bundle or a folder of downloads.

mod admit;
mod build;
mod bytecode;
mod bytecode_push;
mod inspect;
mod make;
mod objects;
mod prefetch;
pub mod publish;
mod realiser;
mod rebuild;
mod remote;
mod repair;
mod revoke;
mod schedule;
mod survey;
#[cfg(test)]
mod tests;
mod transfer;

pub use admit::compare_with_lock;
pub use build::build;
pub use bytecode_push::BytecodePush;
pub use prefetch::{copy_downloads, prefetch};
pub use realiser::{Realiser, install_tool, realise};
pub use remote::{BUILDER_COMMAND, Builder};
pub use repair::repair;
pub use revoke::revoke;
pub use survey::{Action, Options, Step};
pub use transfer::{act_as_builder, export_bundle, import_bundle};
