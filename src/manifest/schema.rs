//! The tables of a manifest.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::str::FromStr;

use mlstore_store::RelPath;
use serde::{Deserialize, Serialize};

use super::audit::Audit;
use super::python::Python;
use super::{Platform, Source, Spec};
use crate::error::{Error, Result, bail};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A table whose keys are all optional, and are left out of locks when they say nothing.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
        pub struct $name {
            $($(#[$meta])*
            #[serde(skip_serializing_if = "super::schema::is_default")]
            pub $field: $type,)*
        }
    };
}

pub(super) use table;

table! {
    /// A whole manifest, or one overlay of it.
    Manifest {
        description: String,
        license: String,
        /// What whoever asks for the package should know about it.
        note: String,
        status: Option<Status>,
        /// Empty means all.
        platforms: Vec<Platform>,
        /// Programs, headers, `-l` flags and `.pc` files, for the hints after a failed build.
        provides: Vec<Pattern>,
        host: Host,
        source: Vec<Source>,
        deps: Deps,
        conda: Conda,
        python: Python,
        fetch: Option<Script>,
        build: Option<Script>,
        layout: Layout,
        check: Option<Script>,
        export: Export,
        audit: Audit,
        unset: Vec<String>,
        /// Variants that an overlay brings with it.
        implies: Vec<String>,
        /// Variants that cannot go with this one. Where they are only implied, they give way.
        replaces: Vec<String>,
        platform: BTreeMap<Platform, Manifest>,
        variant: BTreeMap<String, Manifest>,
    }
}

/// How far the manifest's author has tried it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Run,
    Assembled,
    NeverBuilt,
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Run => "built and run",
            Self::Assembled => "only assembled",
            Self::NeverBuilt => "never built",
        }
    }
}

table! {
    Deps {
        build: Vec<Spec>,
        run: Vec<Spec>,
        check: Vec<Spec>,
        /// Run dependencies of whatever is built with this package: a compiler's libraries.
        implied: Vec<Spec>,
    }
}

table! {
    Conda {
        packages: Vec<String>,
    }
}

table! {
    Script {
        script: String,
        env: BTreeMap<Variable, String>,
    }
}

table! {
    /// Changes to a package's files that need no script, so that any host can make them.
    Layout {
        remove: Vec<Pattern>,
        #[serde(rename = "move")]
        moves: BTreeMap<RelPath, RelPath>,
        link: BTreeMap<RelPath, String>,
        /// A program or library → the file names of more libraries that it is to load.
        load: BTreeMap<RelPath, Vec<String>>,
    }
}

table! {
    Export {
        library_path: Vec<RelPath>,
        env: BTreeMap<Variable, String>,
        /// Folders to put in front of a search path, in place of the automatic ones.
        search: BTreeMap<Variable, Vec<RelPath>>,
        pkg_config: BTreeMap<RelPath, PkgConfig>,
        /// Folders of Python code for the environment's interpreter.
        python_path: Vec<RelPath>,
        /// A folder that holds an unzipped wheel, to be installed there.
        wheel: Option<RelPath>,
    }
}

table! {
    PkgConfig {
        libs: Vec<String>,
        cflags: Vec<String>,
    }
}

table! {
    /// What a package asks of the machine.
    Host {
        /// Processor features or levels that it needs to run.
        cpu: Vec<String>,
        /// The oldest macOS or glibc that it runs on.
        min_os: Option<String>,
        /// The versions of each that it may be built with.
        tools: BTreeMap<HostTool, String>,
        /// The free space that building it takes.
        disk_gb: Option<u64>,
    }
}

/// What Apple does not let anyone else hand out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostTool {
    Xcode,
    AppleClang,
}

impl std::fmt::Display for HostTool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Layout {
    /// The last pattern that covers `path` decides.
    pub fn keeps(&self, path: &str) -> bool {
        self.remove.iter().rfind(|pattern| pattern.covers(path)).is_none_or(|found| found.negated)
    }
}

/// A glob over paths in a package, which `!` negates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    negated: bool,
    glob: glob::Pattern,
}

impl Pattern {
    /// Whether it matches `path` or a folder above it.
    pub(super) fn covers(&self, path: &str) -> bool {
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
