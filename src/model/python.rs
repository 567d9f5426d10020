//! A `[python]` table, and the files that it is locked to.

use std::collections::BTreeMap;

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::audit::Audit;
use super::deps::Deps;
use super::names::Variable;
use super::platform::Platform;
use super::python_pin::PythonPin;
use super::requirement::{Distribution, Requirement};
use super::revision::Revision;
use super::spec::Id;
use super::table::table;
use crate::error::{Error, Result, bail};

table! {
    Python {
        requirements: Vec<Requirement>,
        /// Limits on versions, for whichever of these distributions are needed.
        constraints: Vec<Requirement>,
        /// The folder of a `pyproject.toml`, from that of `mlstore.toml`.
        project: Option<String>,
        /// Of that file. By default `dev`, if it has one.
        groups: Option<Vec<String>>,
        extras: Vec<String>,
        index: Vec<PythonIndex>,
        /// Files that were uploaded after this day are not used.
        exclude_newer: Option<Day>,
        /// Compiled from their sdists, even if they have wheels.
        no_binary: Vec<Distribution>,
        /// What stands in for a distribution, whoever asks for it.
        replace: BTreeMap<Platform, BTreeMap<Distribution, Requirement>>,
        sdist: BTreeMap<Distribution, Sdist>,
    }
}

impl Python {
    pub fn check(&self) -> Result<()> {
        if self.index.iter().any(|index| index.url.is_empty()) {
            bail!("a `[[python.index]]` has no `url`");
        }
        self.index.iter().try_for_each(|index| Address::of_server(&index.url).map(drop))
    }

    /// Whether there is anything to solve.
    pub fn asks_for_any(&self) -> bool {
        !self.requirements.is_empty() || self.project.is_some()
    }
}

table! {
    /// An index that a project names, as in uv's `[[tool.uv.index]]`.
    PythonIndex {
        name: String,
        url: String,
        /// If there are any, only these come from it, and only from it.
        packages: Vec<Distribution>,
        /// It takes the place of the user's main index.
        default: bool,
        /// Only what is tied to it by name comes from it.
        explicit: bool,
        /// `flat` is a page or folder of files, as for pip's `--find-links`.
        format: Option<String>,
    }
}

table! {
    /// What compiling one distribution takes, beyond what it declares.
    Sdist {
        deps: Deps,
        requirements: Vec<Requirement>,
        env: BTreeMap<Variable, String>,
        patches: Vec<RelPath>,
        /// Its build compiles nothing, whatever files lie among its sources.
        pure: bool,
        audit: Audit,
    }
}

table! {
    PythonPins {
        revision: Revision,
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
        #[serde(alias = "crates")]
        rust: bool,
        /// For Rust code that comes with no `Cargo.lock`: the text of each, by its path.
        cargo_locks: BTreeMap<RelPath, String>,
        /// The hash of the Cargo files that those were made from.
        cargo_files: Option<Digest>,
        /// Its build asks git for a version, or for a list of files.
        git: bool,
        /// For a folder whose build reads outside it: the top of its repository, from the project.
        top: Option<String>,
        /// It has no code to compile, so its build gets no compiler.
        pure: bool,
        /// Those of `requirements` that it may link against, and so runs with too.
        libraries: Vec<Distribution>,
        /// What uv's settings give its build.
        env: BTreeMap<Variable, String>,
        /// If it can be cross-compiled: the Python that then builds it, and the wheels for that.
        cross_python: Option<Id>,
        cross_requirements: Vec<PythonPin>,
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

/// `3.9`, of `3.9.9`.
pub fn python_series(version: &str) -> String {
    version.split('.').take(2).collect::<Vec<_>>().join(".")
}
