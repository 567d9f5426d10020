//! The team cache: signed records and packs of chunks, as plain files. See `docs/formats.md`.
//!
//! A package's files are cut into *chunks*, which are compressed and gathered in *packs*. Its
//! *index* says where each chunk lies, and its signed *record* names the index by its hash.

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
mod leaks;
mod lease;
mod pack;
mod pack_reader;
mod policy;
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
pub use collect::collect;
pub use keys::{PublicKey, SecretKey};
pub use leaks::{refuse_secret_keys, refuse_secret_keys_in};
pub use policy::Policy;
pub use pull::{Admit, Pulled};
pub use push::{Sources, Upload, has_whole_package, push};
pub use serve::{Access, serve};
pub use trust::Trust;
