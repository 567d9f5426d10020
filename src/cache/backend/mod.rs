//! The places where a cache can be kept: a folder, a web server, an S3 bucket or a registry.
//!
//! A new back end implements `Backend`, and gets a variant of `Address` and an arm in
//! `Cache::open`.

mod address;
mod aws;
mod contract;
mod folder;
mod oci;
mod s3;
mod s3_errors;
mod web;

pub use address::Address;
pub use contract::{Answer, Backend, Object, ObjectKind, Query};
pub use folder::Folder;
pub use oci::Oci;
pub use s3::S3;
pub use web::Web;
