//! All that is special to Python: solving with uv, wheels and sdists as packages, and joining them
//! into one interpreter.

mod build_requirements;
mod bytecode;
mod cargo_files;
mod cargo_locks;
mod compile;
mod editable;
mod failure;
#[cfg(test)]
mod fuzz;
pub mod index;
mod indexes;
mod join;
mod metadata;
mod overlay;
mod packages;
mod places;
mod precompiled;
mod provided;
mod pylock;
mod solve;
mod uv;
mod wheel;
mod wheel_name;

pub use bytecode::settle as settle_bytecode;
pub use compile::{Compiler, compile_bytecode};
pub use editable::{Editable, keep_only_built};
pub use failure::NeedsNewerSystem;
pub use indexes::Indexes;
pub use join::{Joined, Purpose, SYSTEM_LIBRARIES, join, join_for_shipping, two_pythons, warnings};
pub use metadata::{Metadata, describe_file};
pub use packages::{pinned_dependencies, rust_tools, sdist_id, sdist_recipe};
pub use places::{changed_folder, folder_inputs, named_indexes};
pub use precompiled::Precompiled;
pub use provided::{Installed, Provided, interpreter_recipe};
pub use solve::{Problem, Solver};
pub use uv::{Uv, UvRun};
pub use wheel::entry_point;
pub use wheel_name::WheelTag;
