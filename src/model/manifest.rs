//! The tables of a manifest.

use std::collections::BTreeMap;

use mlstore_store::RelPath;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::audit::Audit;
use super::deps::Deps;
use super::names::{Pattern, Variable};
use super::platform::Platform;
use super::python::Python;
use super::source::Source;
use super::table::table;
use crate::error::{Result, bail};

table! {
    /// A whole manifest, or one overlay of it.
    Manifest {
        description: String,
        license: String,
        /// What whoever asks for the package should know about it.
        note: String,
        status: Option<Status>,
        /// It serves other packages, and `search` leaves it out.
        internal: bool,
        /// Empty means all.
        platforms: Vec<Platform>,
        /// Programs, headers, `-l` flags and `.pc` files, for the hints after a failed build.
        provides: Vec<Pattern>,
        host: Host,
        source: Vec<Source>,
        deps: Deps,
        toolchain: Toolchain,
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

impl Manifest {
    /// Takes on what one of its build dependencies asks of all that is built with it.
    pub fn adopt(&mut self, toolchain: &Toolchain) {
        if self.fetch.is_none() {
            self.fetch = toolchain.fetch.clone();
        }
        for (tool, versions) in &toolchain.host_tools {
            self.host.tools.entry(*tool).or_insert(versions.clone());
        }
    }

    /// Whether it says that it has `name`: a program, a header, a `-l` flag or a `.pc` file.
    pub fn offers(&self, name: &str) -> bool {
        let is_written_for = |(file, flags): (&RelPath, &PkgConfig)| {
            name == format!("{file}.pc")
                || flags.libs.iter().any(|library| name == format!("-l{library}"))
        };
        self.provides.iter().any(|pattern| pattern.covers(name))
            || self.export.pkg_config.iter().any(is_written_for)
    }
}

/// How far the manifest's author has tried it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Run,
    Assembled,
    CrossCompiled,
    NeverBuilt,
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Run => "built and run",
            Self::Assembled => "only assembled",
            Self::CrossCompiled => "cross-compiled",
            Self::NeverBuilt => "never built",
        }
    }
}

table! {
    Conda {
        packages: Vec<String>,
        /// Names or addresses, in order of priority. By default, conda-forge.
        channels: Vec<String>,
        /// In a project with a `[conda]` table, these join that set, in place of this package.
        joins: bool,
        /// The packages whose link scripts are left out.
        skip_link_scripts: Vec<String>,
    }
}

impl Conda {
    pub fn check(&self) -> Result<()> {
        self.channels.iter().try_for_each(|channel| Address::of_server(channel).map(drop))
    }
}

table! {
    /// What a compiler changes in each package that is built with it.
    Toolchain {
        /// Packages for every platform are built on this one.
        cross_from: Option<Platform>,
        /// The `[fetch]` of a package that has none.
        fetch: Option<Script>,
        /// Added to the package's `host.tools`.
        host_tools: BTreeMap<HostTool, String>,
    }
}

table! {
    Script {
        script: String,
        env: BTreeMap<Variable, String>,
    }
}

impl Script {
    /// Tells the Python build tools that would ask git for the version.
    pub fn pretend_version(&mut self, version: &str) -> Result<()> {
        for name in ["SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"] {
            self.env.entry(name.parse()?).or_insert(version.into());
        }
        Ok(())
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

impl Export {
    /// Whether `path` is one of the files in which a wheel may note how it was built: its metadata,
    /// and modules such as a `__config__.py`. Any installer takes the build folder away.
    pub fn may_note_build(&self, path: &RelPath) -> bool {
        let inner = self.wheel.as_ref().and_then(|wheel| path.below(wheel.as_str()));
        inner.is_some_and(|it| it.ends_with(".py") || it.contains(".dist-info/"))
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
        /// The oldest CUDA that the driver must support.
        cuda: Option<String>,
        /// The versions of each that it may be built with.
        tools: BTreeMap<HostTool, String>,
        /// The free space that building it takes.
        disk_gb: Option<u64>,
    }
}

impl Host {
    pub fn disk_bytes(&self) -> u64 {
        self.disk_gb.unwrap_or_default().saturating_mul(1_000_000_000)
    }

    pub fn check(&self) -> Result<()> {
        let is_version = |text: &str| text.split('.').all(|part| part.parse::<u32>().is_ok());
        match &self.cuda {
            Some(cuda) if !is_version(cuda) => {
                bail!("`host.cuda` is `{cuda}`"; "write a version, such as \"12.9\"")
            }
            _ => Ok(()),
        }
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
