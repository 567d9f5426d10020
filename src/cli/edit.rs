//! `init`, `add` and `remove`. Nothing is written unless the new project resolves.

use super::App;
use super::planning::Solving;
use crate::build;
use crate::error::Result;
use crate::manifest::{Imported, LockFile, Platform, Project};
use crate::plan::Edge;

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
    pub fn run(&self, app: &App) -> Result<()> {
        let platforms =
            if self.platform.is_empty() { &[Platform::HOST][..] } else { &self.platform };
        let folder = std::env::current_dir()?;
        let _alone = Project::lock_for_edit(&folder);
        let mut project = Project::new(&folder, platforms)?;
        self.packages.iter().try_for_each(|package| project.add(package))?;
        if let Some(path) = &self.from {
            let mut imported = Imported::read(path)?;
            imported
                .left
                .iter()
                .for_each(|line| app.reporter.warn(&format!("not carried over: {line}")));
            if self.packages.is_empty() && imported.conda.is_empty() {
                app.reporter.note(&format!("the file names no Python, so `[conda]` gets `{DEFAULT_PYTHON}`; a SPEC would choose another"));
                imported.conda.push(DEFAULT_PYTHON.into());
            }
            project.take_over(&imported)?;
        }
        save(app, &project)
    }
}

impl Add {
    pub fn run(&self, app: &App) -> Result<()> {
        change(app, |project| self.packages.iter().try_for_each(|package| project.add(package)))
    }
}

impl Remove {
    pub fn run(&self, app: &App) -> Result<()> {
        change(app, |project| self.names.iter().try_for_each(|name| project.remove(name)))
    }
}

fn change(app: &App, edit: impl FnOnce(&mut Project) -> Result<()>) -> Result<()> {
    let (_alone, mut project) = app.edit_project()?;
    edit(&mut project)?;
    save(app, &project)
}

fn save(app: &App, project: &Project) -> Result<()> {
    let old = LockFile::read(&project.lock_path())?;
    let (plan, new) =
        app.plan_project(project, &old.clone().unwrap_or_default(), Solving::IfStale)?;
    let nodes = plan.closure(&plan.roots, &[Edge::Run]).into_iter().map(|index| &plan.nodes[index]);
    if let [one, other, ..] =
        nodes.filter(|node| node.recipe.python_version().is_some()).collect::<Vec<_>>()[..]
    {
        return Err(build::two_pythons(one.id(), other.id()));
    }
    project.save()?;
    app.reporter.note(&format!("wrote {}", Project::files_in(&project.folder)[0].display()));
    app.keep_lock(project, old.as_ref(), &new)
}
