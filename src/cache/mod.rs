//! The team cache: signed records and packs of pieces, as plain files. See `docs/formats.md`.

mod access;
mod backend;
mod bundle;
mod chain;
mod collect;
mod format;
#[cfg(test)]
mod fuzz;
mod index;
mod keys;
mod lease;
mod pack;
mod pack_reader;
mod pull;
mod push;
mod resume;
mod retry;
mod serve;
mod signed;
mod trust;

pub use access::Cache;
pub use backend::Address;
pub use bundle::{export, import};
pub use chain::{Caches, Offer};
pub use collect::{Policy, collect};
pub use keys::{PublicKey, SecretKey};
pub use pull::{Admit, Pulled};
pub use push::{Sources, Upload, push};
pub use serve::{Access, serve};
pub use trust::Trust;
