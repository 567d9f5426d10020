//! The tests of the default tier. Each drives the real binary.

#[path = "../support/mod.rs"]
mod support;

mod archives;
#[cfg(target_os = "linux")]
mod audit;
#[cfg(target_os = "linux")]
mod back_ends;
mod bytecode;
mod cache;
mod cache_backends;
mod catalogue;
#[cfg(target_os = "linux")]
mod compile_cache;
mod conda;
#[cfg(target_os = "linux")]
mod cross;
mod crowds;
mod downloads;
#[cfg(target_os = "linux")]
mod editable;
#[cfg(target_os = "linux")]
mod environments;
#[cfg(target_os = "linux")]
mod executors;
mod extensions;
mod faults;
#[cfg(target_os = "linux")]
mod first_hour;
#[cfg(target_os = "linux")]
mod for_macs;
mod formats;
mod hints;
mod integrity;
#[cfg(target_os = "linux")]
mod large_files;
#[cfg(target_os = "linux")]
mod like_uv;
#[cfg(target_os = "linux")]
mod linking;
mod manifests;
mod manual;
mod mirrors;
#[cfg(target_os = "macos")]
mod on_a_mac;
mod output;
#[cfg(target_os = "linux")]
mod own_code;
mod ownership;
#[cfg(target_os = "linux")]
mod pack;
mod patches;
#[cfg(target_os = "linux")]
mod patches_generated;
#[cfg(target_os = "linux")]
mod pixi;
mod projects;
mod properties;
#[cfg(target_os = "linux")]
mod pyproject;
mod python;
mod rebuilds;
mod recipes;
#[cfg(target_os = "linux")]
mod registries;
mod safe_defaults;
mod sandbox;
#[cfg(target_os = "linux")]
mod scripts;
#[cfg(target_os = "linux")]
mod secrets;
mod serving;
mod shells;
#[cfg(target_os = "linux")]
mod stand_in_mac;
mod store;
mod tasks;
mod uv_cache;
