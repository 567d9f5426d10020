//! `lock` and `update`.

use crate::error::Result;
use crate::lock;
use crate::model::Spec;
use crate::workspace::Workspace;

/// Pin what is not pinned yet, and record the tree of each package that is in the store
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
    /// The packages to move; by default, all
    #[arg(value_name = "NAME")]
    names: Vec<Spec>,
}

impl Lock {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        match &self.specs[..] {
            [] => lock::record_project(workspace),
            specs => lock::record_manifests(workspace, specs, self.refresh),
        }
    }
}

impl Update {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        lock::update(workspace, &self.names)
    }
}
