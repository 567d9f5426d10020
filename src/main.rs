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
mod parallel;
mod plan;
mod report;
mod sandbox;
mod settings;
mod shell;
mod text;
mod words;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests take the same cases on every run, unless `PROPTEST_RNG_SEED` names others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed, contextualize_config};
    contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}
