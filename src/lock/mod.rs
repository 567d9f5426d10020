//! A project and its old lock → a new lock. This is the only caller of the solvers, and the only
//! writer of locks. It sits above `realise`, because solving Python needs uv in the store.

mod changes;
mod cross;
mod drift;
mod edit;
mod files;
mod init;
mod merge;
mod native;
mod own_packages;
mod pixi_lock;
mod planning;
mod preferences;
mod record;
mod resolve;
mod solvers;
mod staleness;
mod update;
mod uv;
mod uv_cache;

pub use edit::edit;
pub use files::{register, registered};
pub use init::{Start, init};
pub use planning::{Request, key_of, plan, plan_python, plan_tool};
pub use record::{record_manifests, record_project};
pub use update::{Name, update};
