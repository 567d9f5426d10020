//! A manifest's `[audit]`, and the kinds of finding that it can excuse.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::Pattern;
use super::table::table;

table! {
    Audit {
        /// Libraries whose host supplies symbols, from this package or a run dependency.
        plugins: Vec<Pattern>,
        excuse: Vec<Excuse>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Excuse {
    pub finding: FindingKind,
    pub file: Option<Pattern>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    WrongPlatform,
    CpuLevel,
    Malformed,
    MissingLibrary,
    MissingVersion,
    UndefinedSymbol,
    HostSymbol,
    TooNew,
    HostReference,
    UndeclaredReference,
    HiddenPrefix,
    BadSignature,
    RepeatedRunPath,
    RefusedByDyld,
    BrokenPkgConfig,
    ShadowsSystem,
    DuplicateLibrary,
    Machine,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Audit {
    pub fn excuses(&self, finding: FindingKind, path: &str) -> bool {
        let covers = |excuse: &Excuse| excuse.file.as_ref().is_none_or(|file| file.covers(path));
        self.excuse.iter().any(|excuse| excuse.finding == finding && covers(excuse))
    }

    pub fn is_plugin(&self, path: &str) -> bool {
        self.plugins.iter().any(|pattern| pattern.covers(path))
    }
}
