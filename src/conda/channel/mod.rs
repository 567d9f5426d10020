//! conda channels: where each one is, by the user's settings, and the client that asks them.

mod addresses;
mod client;
mod condarc;

pub use addresses::{addresses, ask, locate};
pub use client::channel_client;
pub use condarc::authorities;
