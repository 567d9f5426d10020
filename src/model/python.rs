//! A `[python]` table, and the files that it is locked to.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::audit::Audit;
use super::deps::Deps;
use super::names::Variable;
use super::platform::Platform;
use super::source::Download;
use super::spec::is_word;
use super::table::table;
use crate::error::{Error, Result, bail};

table! {
    Python {
        requirements: Vec<Requirement>,
        /// Files that were uploaded after this day are not used.
        exclude_newer: Option<Day>,
        /// Compiled from their sdists, even if they have wheels.
        no_binary: Vec<Distribution>,
        /// What stands in for a distribution, whoever asks for it.
        replace: BTreeMap<Platform, BTreeMap<Distribution, Requirement>>,
        sdist: BTreeMap<Distribution, Sdist>,
    }
}

table! {
    /// What compiling one distribution takes, beyond what it declares.
    Sdist {
        deps: Deps,
        requirements: Vec<Requirement>,
        env: BTreeMap<Variable, String>,
        patches: Vec<RelPath>,
        audit: Audit,
    }
}

table! {
    PythonPins {
        /// What was solved, to tell when the files are stale.
        request: Vec<String>,
        files: Vec<PythonPin>,
        sdist: BTreeMap<Distribution, SdistPins>,
    }
}

table! {
    SdistPins {
        /// The wheels that its build runs with.
        requirements: Vec<PythonPin>,
        /// It has Rust code.
        crates: bool,
    }
}

/// A name on PyPI, in the one spelling that all its spellings share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Distribution(String);

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !is_word(text) {
            bail!("`{text}` cannot name a Python distribution");
        }
        let parts = text.split(['-', '_', '.']).filter(|part| !part.is_empty());
        Ok(Self(parts.collect::<Vec<_>>().join("-").to_lowercase()))
    }
}

/// A name, then any extras, versions and marker, as pip reads them.
///
/// Only the name is parsed here, and uv judges the rest. `pep508_rs` panics on a name such as `a_`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    pub name: Distribution,
    text: String,
}

impl FromStr for Requirement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c));
        let (name, rest) = text.split_at(end.unwrap_or(text.len()));
        let is_file = Download::names_archive(name) && rest.is_empty();
        // The text becomes a line of a requirements file, where these would mean more.
        let is_plain =
            rest.chars().all(|c| c.is_ascii() && !c.is_control() && !"@#\\/".contains(c));
        let goes_on = rest.is_empty() || rest.trim_start().starts_with(|c| "[(;<>=!~".contains(c));
        match name.parse() {
            Ok(name) if is_plain && goes_on && !is_file && !rest.contains(" -") => {
                Ok(Self { name, text: text.into() })
            }
            // An address may hold a password.
            _ if text.contains("://") => {
                bail!("a requirement is a name and its versions, not an address")
            }
            _ => bail!(
                "`{text}` is not a requirement: write a name and its versions, such as \
                 `attrs==22.1.0`"
            ),
        }
    }
}

/// `2022-11-15`, with or without quotes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub struct Day(jiff::civil::Date);

impl TryFrom<toml::Value> for Day {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match text.parse() {
            Ok(day) if text.len() == 10 => Ok(Self(day)),
            _ => bail!("`{text}` is not a day: write it as 2022-11-15"),
        }
    }
}

impl From<Day> for String {
    fn from(day: Day) -> Self {
        day.0.to_string()
    }
}

/// `name version file size sha256`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PythonPin {
    pub name: Distribution,
    pub version: String,
    pub file: RelPath,
    pub size: u64,
    pub sha256: Digest,
}

impl PythonPin {
    pub fn is_wheel(&self) -> bool {
        self.file.as_str().ends_with(".whl")
    }

    pub fn download(&self) -> Download {
        let address = format!("mirror://pypi/{}/{}", self.name, self.file);
        Download { size: Some(self.size), ..Download::new(vec![address], self.sha256) }
    }
}

impl FromStr for PythonPin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [name, version, file, size, sha256] = text.split(' ').collect::<Vec<_>>()[..] else {
            bail!("a Python pin is a name, a version, a file, a size and a SHA-256")
        };
        Ok(Self {
            name: name.parse()?,
            version: version.into(),
            file: file.parse()?,
            size: size.parse()?,
            sha256: sha256.parse()?,
        })
    }
}

impl fmt::Display for PythonPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {} {}", self.name, self.version, self.file, self.size, self.sha256)
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

mlstore_store::string_conversions!(Distribution, Error);
mlstore_store::string_conversions!(Requirement, Error);
mlstore_store::string_conversions!(PythonPin, Error);

/// `3.9`, of `3.9.9`.
pub fn python_series(version: &str) -> String {
    version.split('.').take(2).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_is_a_name_with_extras_versions_and_a_marker() {
        for text in ["A_b", "a.B[c, d] >=1,<2", "a-b (==1.*)", "a-b~=1.0; os_name == 'posix'"] {
            assert_eq!(text.parse::<Requirement>().unwrap().name.to_string(), "a-b");
        }
        for text in [
            "",
            "a 1.0",
            "-e .",
            "a==1 --hash=x",
            "a @ https://example.org/a",
            "a-1.tar.gz",
            "a\nb",
        ] {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }
}
