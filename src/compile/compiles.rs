//! What is known of a build's compiles.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::words;

/// How a build's files were compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Compiles {
    pub cached: u64,
    pub local: u64,
    pub remote: u64,
}

impl fmt::Display for Compiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cached, local, remote } = self;
        let cached = words::count(*cached as usize, "file");
        write!(f, "{cached} cached, {local} compiled here, {remote} elsewhere")
    }
}

/// Whom a build has trusted for its objects.
#[derive(Clone, Default)]
pub struct Trusted {
    pub executors: BTreeSet<String>,
    pub signers: BTreeSet<String>,
}
