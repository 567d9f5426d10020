//! `init`, `add` and `remove`.

use crate::context::Context;
use crate::error::Result;
use crate::model::Platform;
use crate::project::Project;
use crate::{environment, lock, settings};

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
    /// Take over the packages of a pyproject.toml, pixi.toml, requirements.txt or environment.yml
    #[arg(long, value_name = "FILE")]
    from: Option<std::path::PathBuf>,
    /// The oldest macOS or glibc that the project must run on; by default, 12.0 and 2.28
    #[arg(long, value_name = "VERSION")]
    min_os: Vec<String>,
    /// Only write mlstore.toml, to be edited before it is locked
    #[arg(long)]
    no_lock: bool,
}

/// Add packages to the project, and lock them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore add python-numpy@3.9 conda:jq pypi:attrs==22.1.0")]
pub struct Add {
    /// A spec, conda:NAME or pypi:NAME; the last two may go on with a version
    #[arg(required = true, value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    group: DependencyGroup,
}

#[derive(clap::Args)]
struct DependencyGroup {
    /// Edit this dependency group of pyproject.toml
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The same as --group dev
    #[arg(long, conflicts_with = "group")]
    dev: bool,
}

impl DependencyGroup {
    fn name(&self) -> Option<&str> {
        self.group.as_deref().or(self.dev.then_some("dev"))
    }
}

/// Take packages out of the project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore remove cmake conda:jq")]
pub struct Remove {
    /// A name, conda:NAME or pypi:NAME
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    group: DependencyGroup,
}

impl Init {
    pub fn run(&self, context: &Context) -> Result<()> {
        let start = lock::Start {
            packages: &self.packages,
            platforms: &self.platform,
            from: self.from.as_deref(),
            min_os: &self.min_os,
            no_lock: self.no_lock,
        };
        lock::init(context, &std::env::current_dir()?, &start)
    }
}

impl Add {
    pub fn run(&self, context: &Context) -> Result<()> {
        if let Some(group) = self.group.name() {
            return self.add_to_group(context, group);
        }
        edit(context, |project| {
            // Adding to an environment that does not exist makes it.
            let environment = match &context.settings.environment {
                Some(name) => name.clone(),
                None => project.environment(context.settings)?.into(),
            };
            self.packages.iter().try_for_each(|package| project.add(&environment, package))
        })
    }

    fn add_to_group(&self, context: &Context, group: &str) -> Result<()> {
        let mut is_installed = true;
        edit(context, |project| {
            let environment = project.environment(context.settings)?.to_string();
            for package in &self.packages {
                is_installed = project.add_to_group(&environment, group, package)?;
            }
            Ok(())
        })?;
        if !is_installed {
            context.reporter.note(&format!(
                "this environment does not install the group `{group}`; \
                 list it in `python.groups` of `mlstore.toml` for that"
            ));
        }
        Ok(())
    }
}

impl Remove {
    pub fn run(&self, context: &Context) -> Result<()> {
        edit(context, |project| {
            let environment = project.environment(context.settings)?.to_string();
            self.names.iter().try_for_each(|name| match self.group.name() {
                Some(group) => project.remove_from_group(&environment, group, name),
                None => project.remove(&environment, name),
            })
        })
    }
}

fn edit(context: &Context, change: impl FnOnce(&mut Project) -> Result<()>) -> Result<()> {
    lock::edit(context, change)?;
    if settings::variable(environment::SHELL_VARIABLE).is_some() {
        let advice = "this shell keeps its old packages: leave it, and run `mlstore shell` again";
        context.reporter.note(advice);
    }
    Ok(())
}
