//! All that is special to Python: solving with uv, wheels and sdists as packages, and joining them
//! into one interpreter.

mod additions;
mod ask;
mod build_requirements;
mod build_settings;
mod build_tools;
mod bytecode;
mod cargo_files;
mod cargo_locks;
mod choose;
mod compile;
mod editable;
mod failure;
mod fit;
mod folders;
#[cfg(test)]
mod fuzz;
pub mod index;
mod indexes;
mod join;
mod markers;
mod metadata;
mod origins;
mod overlay;
mod packages;
mod places;
mod precompiled;
mod provided;
mod pylock;
mod question;
mod solve;
mod uv;
mod uv_lock;
mod wheel;
mod wheel_name;

pub use bytecode::settle as settle_bytecode;
pub use compile::{Compiler, compile_bytecode};
pub use editable::{Editable, keep_only_built};
pub use failure::NeedsNewerSystem;
pub use folders::{changed_folder, folder_inputs};
pub use indexes::Indexes;
pub use join::{
    Joined, Origins, Purpose, SYSTEM_LIBRARIES, join, join_for_shipping, two_pythons, warnings,
};
pub use markers::Markers;
pub use metadata::{Metadata, describe_file};
pub use origins::direct_url;
pub use packages::{rust_tools, sdist_id, sdist_recipe};
pub use places::Places;
pub use precompiled::Precompiled;
pub use provided::{Installed, Provided, interpreter_recipe};
pub use question::Memory;
pub use solve::{Problem, Solver};
pub use uv::{Builds, UV_BUILDS, Uv, UvRun};
pub use uv_lock::UvLock;
pub use wheel::entry_point;
pub use wheel_name::WheelTag;
