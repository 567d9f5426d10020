//! What a run of uv is given.

use std::collections::BTreeMap;
use std::path::PathBuf;

use toml::{Table, Value};

use crate::error::Result;
use crate::model::Recipe;

/// A place where uv can run. It must be a sandbox, because uv may run an sdist's code.
pub trait Uv {
    /// The folder that each run starts in, and its path as the run sees it.
    fn folder(&self) -> Result<(PathBuf, PathBuf)>;
    /// Drops what uv has read in earlier commands. False if there was none of that.
    fn forget(&self) -> Result<bool>;
    /// The inner result holds what the run has printed.
    fn run(&self, run: UvRun) -> Result<Result<String, String>>;
}

/// The folder of uv's cache in which each build starts.
pub const UV_BUILDS: &str = "builds-v0";

/// Whether a run may build a package, as uv does to learn its metadata.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Builds {
    /// A build fails, and names [`UV_BUILDS`]. Only such a run gets what earlier ones have read.
    Refused,
    #[default]
    Allowed,
    /// They also get the packages that `[python.sdist.NAME]` tables name.
    WithTools,
}

#[derive(Clone, Default)]
pub struct UvRun {
    /// Bash, which gets `arguments` as its own.
    pub script: &'static str,
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Files and folders of this machine that it must be able to read.
    pub readable: Vec<PathBuf>,
    /// The addresses of the indexes, with the logins that its requests are to get.
    pub indexes: Vec<url::Url>,
    pub needs_git: bool,
    pub needs_rust: bool,
    pub builds: Builds,
}

/// Adds to uv's settings what `[python.sdist.NAME]` tables give the builds of metadata.
pub fn add_sdist_settings(config: &mut Table, recipe: &Recipe) -> Result<()> {
    let mut requirements = Table::new();
    let mut variables = Table::new();
    for (name, sdist) in &recipe.manifest.python.sdist {
        requirements.insert(name.to_string(), Value::try_from(&sdist.requirements)?);
        variables.insert(name.to_string(), Value::try_from(&sdist.env)?);
    }
    config.insert("extra-build-dependencies".into(), requirements.into());
    config.insert("extra-build-variables".into(), variables.into());
    Ok(())
}
