//! `lock` and `update`.

use super::output;
use super::terminal::Terminal;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::lock;
use crate::model::Spec;
use crate::project::Script;
use crate::settings::Settings;

/// Pin what is not pinned yet, and note the hash of each package that is installed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore lock")]
pub struct Lock {
    /// Lock these manifests or Python scripts, each in a file beside it, and not the project
    #[arg(value_name = "SPEC|FILE.py")]
    specs: Vec<String>,
    /// Solve the named manifests or scripts again, even if their pins are current
    #[arg(long, requires = "specs")]
    refresh: bool,
}

/// Move the project's packages to the newest that it allows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore update cmake")]
pub struct Update {
    /// What to move: a package, conda:NAME or pypi:NAME; by default, all
    #[arg(value_name = "NAME")]
    names: Vec<lock::Name>,
    /// Only list what is outdated
    #[arg(long)]
    dry_run: bool,
}

impl Lock {
    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<()> {
        let is_script = |word: &&String| {
            let is_read = || matches!(Script::read(word.as_ref()), Ok(Some(_)));
            Script::has_ending(word.as_ref()) || word.contains('/') || is_read()
        };
        let (scripts, specs): (Vec<_>, Vec<_>) = self.specs.iter().partition(is_script);
        let specs: Result<Vec<Spec>> = specs.into_iter().map(|word| word.parse()).collect();
        let specs = specs.map_err(Error::usage)?;
        for script in &scripts {
            let settings =
                Settings { script: Some(script.into()), locks_script: true, ..settings.clone() };
            let context = super::open_context(&settings, terminal)?;
            if self.refresh {
                lock::update(&context, &[], false)?;
            }
            lock::record_project(&context)?;
        }
        let context = || super::open_context(settings, terminal);
        match &specs[..] {
            [] if scripts.is_empty() => lock::record_project(&context()?),
            [] => Ok(()),
            specs => lock::record_manifests(&context()?, specs, self.refresh),
        }
    }
}

impl Update {
    pub fn run(&self, context: &Context) -> Result<()> {
        let outdated = lock::update(context, &self.names, self.dry_run)?;
        if self.dry_run && outdated.is_empty() {
            context.reporter.note("nothing is outdated");
        }
        outdated.iter().try_for_each(output::line)
    }
}
