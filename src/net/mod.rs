//! The network: one HTTP client, logins, retries, mirrors, and downloads kept under their hash.

mod commits;
mod download;
mod git;
pub mod http;
mod login;
mod mirrors;
mod netrc;
mod outlet;
mod places;
mod proxy;
mod published;
pub mod redacted;
pub mod registry;
pub mod roots;
pub mod shared_folder;
pub mod stream;
mod transfer;

pub use download::{CONNECTIONS, Downloader, Fallback, Locator, Place, Places};
pub use http::{TRIES, shown};
pub use login::Login;
pub use outlet::Outlet;
pub use places::places_under;
pub use proxy::Access;
pub use redacted::Redacted;
