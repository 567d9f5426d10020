//! The network: one HTTP client, logins, retries, mirrors, and downloads kept under their hash.

mod channel_client;
mod client_files;
mod client_settings;
mod commits;
mod conda_channels;
mod condarc;
mod download;
mod git;
pub mod http;
mod index_page;
mod login;
mod mirrors;
mod netrc;
mod pip_settings;
mod places;
mod published;
mod python_index;
pub mod redacted;
pub mod shared_folder;
mod transfer;
mod user_indexes;
mod uv_settings;

pub use channel_client::channel_client;
pub use download::{CONNECTIONS, Downloader, Fallback};
pub use http::shown;
pub use index_page::Link;
pub use login::Login;
pub use python_index::Index;
pub use redacted::Redacted;
pub use transfer::TRIES;
pub use user_indexes::UserIndexes;
