//! `init`, `add` and `remove`.

use crate::catalogue::{Imported, Project};
use crate::error::Result;
use crate::lock;
use crate::model::Platform;
use crate::workspace::Workspace;

const DEFAULT_PYTHON: &str = "python =3.10";

/// Start a project in this folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore init --platform darwin-arm64 --platform linux-x86_64")]
pub struct Init {
    /// Packages to start with
    #[arg(value_name = "SPEC")]
    packages: Vec<String>,
    /// A platform to lock for; by default, this machine's
    #[arg(long)]
    platform: Vec<Platform>,
    /// Take over the packages of a requirements.txt or an environment.yml
    #[arg(long, value_name = "FILE")]
    from: Option<std::path::PathBuf>,
}

/// Add packages to the project, and lock them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore add python-numpy@3.9 conda:jq pypi:attrs==22.1.0")]
pub struct Add {
    /// A spec, conda:NAME or pypi:NAME; the last two may go on with a version
    #[arg(required = true, value_name = "SPEC")]
    packages: Vec<String>,
}

/// Take packages out of the project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore remove cmake conda:jq")]
pub struct Remove {
    /// A name, conda:NAME or pypi:NAME
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

impl Init {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        let machine = [workspace.settings.machine];
        let platforms = if self.platform.is_empty() { &machine[..] } else { &self.platform };
        lock::init(workspace, &std::env::current_dir()?, platforms, |project| {
            self.fill(workspace, project)
        })
    }

    fn fill(&self, workspace: &Workspace, project: &mut Project) -> Result<()> {
        self.packages.iter().try_for_each(|package| project.add(package))?;
        let Some(path) = &self.from else { return Ok(()) };
        let mut imported = Imported::read(path)?;
        for line in &imported.left {
            workspace.reporter.warn(&format!("not carried over: {line}"));
        }
        if self.packages.is_empty() && imported.conda.is_empty() {
            workspace.reporter.note(&format!(
                "the file names no Python, so `[conda]` gets `{DEFAULT_PYTHON}`; \
                 a SPEC would choose another"
            ));
            imported.conda.push(DEFAULT_PYTHON.into());
        }
        project.take_over(&imported)
    }
}

impl Add {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        lock::edit(workspace, |project| {
            self.packages.iter().try_for_each(|package| project.add(package))
        })
    }
}

impl Remove {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        lock::edit(workspace, |project| self.names.iter().try_for_each(|name| project.remove(name)))
    }
}
