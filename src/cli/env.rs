use std::collections::BTreeMap;
use std::io::Write;

use mlstore_store::{Digest, files};

use super::app::{ForPlatform, Wanted};
use super::{App, enter, output};
use crate::error::{Error, Result};
use crate::manifest::{Platform, Project};
use crate::settings;
use crate::shell::{self, Dialect, Environment};

/// Print the packages' environment, for a shell to evaluate
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(mlstore env --shell bash)\"")]
pub struct Env {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    platform: ForPlatform,
    /// The shell to write for; by default, that of $SHELL
    #[arg(long, group = "form")]
    shell: Option<Dialect>,
    /// Print an object of names and values
    #[arg(long, group = "form")]
    json: bool,
    /// Append to the files that GITHUB_ENV and GITHUB_PATH name
    #[arg(long, group = "form")]
    github: bool,
    /// Print for a .envrc, which is then read again when the project changes
    #[arg(long, group = "form")]
    direnv: bool,
}

impl Env {
    pub fn run(&self, app: &App) -> Result<()> {
        let plan = app.plan_for(&self.wanted.specs, self.platform.get(), self.wanted.locked)?;
        let (_holds, _, mut environment) = enter::environment(app, &plan, &self.wanted)?;
        shell::add_run_paths_for_cargo(&mut environment, app.store.home())?;
        let is_native = plan.roots.is_empty()
            || plan.roots.iter().any(|&root| plan.nodes[root].id().platform == Platform::HOST);
        let variables =
            environment.over(|name| std::env::var_os(name).filter(|_| is_native || name == "PATH"));
        if self.github {
            return write_for_github(environment);
        } else if self.json {
            return output::json(
                &variables
                    .iter()
                    .map(|(name, value)| (name, value.to_string_lossy()))
                    .collect::<BTreeMap<_, _>>(),
            );
        }
        if let Some(project) = app.project.as_ref().filter(|_| self.direnv) {
            for file in Project::files_in(&project.folder) {
                output::bytes(&[b"watch_file ", &Dialect::Bash.quote(file)[..], b";\n"].concat())?;
            }
        }
        let users = settings::path("SHELL")
            .and_then(|program| Dialect::of_program(&program))
            .filter(|_| !self.direnv);
        output::bytes(&self.shell.or(users).unwrap_or(Dialect::Bash).exports(&variables))
    }
}

fn write_for_github(mut environment: Environment) -> Result<()> {
    let open = |name: &str| -> Result<_> {
        let path = settings::path(name).ok_or_else(|| {
            Error::new(format!("`{name}` is not set"))
                .hint("`--github` is for a step of GitHub Actions")
        })?;
        Ok(files::writable().append(true).open(path)?)
    };
    let (mut values, mut path) = (open("GITHUB_ENV")?, open("GITHUB_PATH")?);
    // The runner puts each line in front of the last.
    for folder in environment.search.remove("PATH").unwrap_or_default().iter().rev() {
        writeln!(path, "{folder}")?;
    }
    for (name, value) in environment.over(|name| std::env::var_os(name)) {
        // No value holds its own hash, so none can end its block early.
        let (end, value) = (Digest::of(value.as_encoded_bytes()), value.display());
        writeln!(values, "{name}<<{end}\n{value}\n{end}")?;
    }
    Ok(())
}
