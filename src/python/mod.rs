//! All that is special to Python: solving with uv, wheels and sdists as packages, and joining them
//! into one interpreter.

mod bytecode;
mod failure;
#[cfg(test)]
mod fuzz;
mod indexes;
mod join;
mod metadata;
mod packages;
mod provided;
mod pylock;
mod solve;
mod wheel;
mod wheel_name;

pub use bytecode::settle as settle_bytecode;
pub use indexes::Indexes;
pub use join::{is_joined, join, two_pythons};
pub use metadata::describe_file;
pub use packages::{
    package_name, pinned_dependencies, sdist_id, sdist_recipe, wheel_id, wheel_recipe,
};
pub use provided::{Provided, interpreter_recipe};
pub use solve::{Solver, Uv, UvRun};
pub use wheel::entry_point;
pub use wheel_name::WheelTag;
