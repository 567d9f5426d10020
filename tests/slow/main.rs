//! The slow tier: builds that take minutes. It runs on Linux x86-64, with `.ci/slow`.

#[path = "../support/mod.rs"]
mod support;

mod chaos;
mod cmake;
mod cross;
mod ecosystem;
mod extensions;
mod images;
mod libraries;
mod like_others;
mod loader;
mod long_builds;
mod mixed;
mod repositories;
mod sources;
mod stacks;
mod stand_in_mac;
mod stand_ins;
mod tensorflow;
