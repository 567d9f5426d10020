//! `lock` and `update`.

use super::output;
use crate::context::Context;
use crate::error::Result;
use crate::lock;
use crate::model::Spec;

/// Pin what is not pinned yet, and note the hash of each package that is installed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore lock")]
pub struct Lock {
    /// Lock these manifests, each in a file beside it, and not the project
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    /// Solve the named manifests again, even if their pins are current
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
    pub fn run(&self, context: &Context) -> Result<()> {
        match &self.specs[..] {
            [] => lock::record_project(context),
            specs => lock::record_manifests(context, specs, self.refresh),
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
