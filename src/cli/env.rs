use std::collections::BTreeMap;

use super::arguments::{ForPlatform, Wanted};
use super::output;
use crate::catalogue::Project;
use crate::environment::{self, Dialect, Environment};
use crate::error::Result;
use crate::workspace::Workspace;
use crate::{lock, settings};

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
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        let Workspace { settings, store, .. } = workspace;
        let request = self.wanted.request(self.platform);
        let plan = lock::plan(workspace, request)?;
        let wanted = environment::Wanted { request, options: &|| self.wanted.options(settings) };
        let (mut environment, _) = Environment::realise(workspace, &plan, &wanted)?;
        environment.adapt_to_caller(settings, store.home())?;
        if self.github {
            return environment::write_for_github(environment.variables);
        }

        // This machine's libraries are of no use to another platform's programs.
        let is_native = plan.roots.is_empty()
            || plan.root_nodes().any(|node| node.id().platform == settings.machine);
        let inherited = |name: &str| std::env::var_os(name).filter(|_| is_native || name == "PATH");
        let variables = environment.variables.over(inherited);
        if self.json {
            let texts = variables.iter().map(|(name, value)| (name, value.to_string_lossy()));
            return output::json(&BTreeMap::from_iter(texts));
        }
        if let Some(project) = workspace.project.as_ref().filter(|_| self.direnv) {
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
