//! A manifest's `[deps]`, and the reasons for which one package needs another.

use serde::{Deserialize, Serialize};

use super::spec::Spec;
use super::table::table;

table! {
    Deps {
        build: Vec<Spec>,
        run: Vec<Spec>,
        check: Vec<Spec>,
        /// Run dependencies of whatever is built with this package: a compiler's libraries.
        implied: Vec<Spec>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    Run,
    Build,
    Check,
    /// The shell, core tools and C library that scripts run with.
    Base,
}

impl Edge {
    pub const ALL: [Self; 4] = [Self::Run, Self::Build, Self::Check, Self::Base];
    /// What a fetch or build script sees, in the order of its search paths.
    pub const SEEN_BY_BUILDS: [Self; 3] = [Self::Build, Self::Run, Self::Base];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Build => "build",
            Self::Check => "check",
            Self::Base => "base",
        }
    }
}
