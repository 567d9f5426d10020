//! A content-addressed provisioner for native ML stacks. `docs/architecture.md` has the map.

mod audit;
mod binary;
mod build;
mod cache;
mod cli;
mod error;
mod fetch;
mod host;
mod manifest;
mod open_files;
mod parallel;
mod plan;
mod report;
mod sandbox;
mod settings;
mod shell;
#[cfg(test)]
mod testing;
mod text;
mod words;

fn main() -> std::process::ExitCode {
    cli::main()
}
