//! A project and its old lock → a new lock. This is the only caller of the solvers, and the only
//! writer of locks. It sits above `realise`, because solving Python needs uv in the store.

mod edit;
mod files;
mod planning;
mod record;
mod resolve;
mod solvers;
mod uv;

pub use edit::{edit, init, update};
pub use files::{register, registered};
pub use planning::{Request, key_of, plan};
pub use record::{record_manifests, record_project};
