//! Python package indexes: which ones the user has set, and the files that each has.

mod client_settings;
mod listing;
mod locate;
mod page;
mod pip_settings;
mod user_indexes;
mod uv_settings;

pub use listing::Index;
pub use locate::locate;
pub use page::Link;
pub use pip_settings::authorities;
pub use user_indexes::UserIndexes;
