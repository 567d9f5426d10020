//! Globs and the names of variables, checked as they are read.

use std::borrow::Borrow;
use std::str::FromStr;

use mlstore_store::RelPath;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};

/// A glob over paths in a package, which `!` negates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    pub(super) negated: bool,
    glob: glob::Pattern,
}

impl Pattern {
    /// Whether it matches `path` or a folder above it.
    pub fn covers(&self, path: &str) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        ends.any(|end| self.glob.matches_with(&path[..end], options))
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let glob = text.trim_start_matches('!').parse::<RelPath>()?.as_str().parse()?;
        Ok(Self { negated: text.starts_with('!'), glob })
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", if self.negated { "!" } else { "" }, self.glob)
    }
}

/// The name of an environment variable, which is safe to write into any shell's code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Variable(String);

impl FromStr for Variable {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !plain || !text.starts_with(|c: char| !c.is_ascii_digit()) {
            bail!("`{text}` cannot name a variable: use letters, digits and `_`, no digit first");
        }
        Ok(Self(text.into()))
    }
}

impl Variable {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Borrow<str> for Variable {
    fn borrow(&self) -> &str {
        &self.0
    }
}

mlstore_store::string_conversions!(Pattern, Error);
mlstore_store::string_conversions!(Variable, Error);
