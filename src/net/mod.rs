//! The network: one HTTP client, logins, retries, mirrors, and downloads kept under their hash.

mod download;
mod git;
pub mod http;
pub mod mirrors;
mod netrc;
mod pip_settings;
mod published;
mod pypi;
pub mod redacted;
pub mod shared_folder;
mod transfer;

pub use download::{CONNECTIONS, Downloader, Fallback};
pub use http::shown;
pub use mirrors::indexes_with_logins;
pub use redacted::Redacted;
pub use transfer::TRIES;
