//! Which of mlstore's rules a locked recipe follows.

use serde::{Deserialize, Serialize};

/// The rules under which pins were made. They keep them, and so their keys, until solved again.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Revision(u32);

impl Revision {
    /// Repeated run paths, which dyld refuses, are dropped from the files of a conda set.
    pub const SINGLE_RUN_PATHS: Self = Self(1);
    /// Builds run a set's activation scripts, and a manifest's set is solved for its `host.min-os`.
    pub const ACTIVATION: Self = Self(2);
    /// A Python package is built with today's Rust, and sees its repository.
    pub const REPOSITORY: Self = Self(3);
    /// A conda set is laid out in the order of its dependencies, and uv locks a Python project.
    pub const OWNERS_RULES: Self = Self(4);
    pub const NEWEST: Self = Self::OWNERS_RULES;
}
