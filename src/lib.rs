//! A content-addressed provisioner for native ML stacks.
//!
//! The interface is the command line, so [`main`] is all that is public. `docs/architecture.md` is
//! the map of the modules, and says which may import which.

mod archive;
mod audit;
mod binary;
mod cache;
mod catalogue;
mod clashes;
mod cli;
mod compile;
mod conda;
mod context;
mod derived;
mod doctor;
mod environment;
mod error;
mod executor;
mod gc;
mod git;
mod host;
mod ini;
mod lock;
mod memory;
mod model;
mod net;
mod open_files;
mod pack;
mod parallel;
mod paths;
mod plan;
mod project;
mod python;
mod realise;
mod report;
mod sandbox;
mod scaffold;
mod settings;
mod ssh;
mod stop;
#[cfg(test)]
mod testing;
mod text;
mod units;
mod words;

/// Runs the command that this process was started with.
///
/// Call it first thing in a program's own `main`: to start a sandbox or a shell, mlstore runs the
/// current program again with arguments of its own.
pub fn main() -> std::process::ExitCode {
    // Tests set this to plan and pull as another machine would.
    let pretended = settings::variable("MLSTORE_TEST_MACHINE").and_then(|name| name.parse().ok());
    cli::main(pretended.unwrap_or_else(model::Platform::of_this_program))
}
