use std::collections::BTreeMap;
use std::path::PathBuf;

use super::arguments::{ForPlatform, Wanted};
use super::output;
use super::terminal::Terminal;
use crate::environment::{self, Dialect, Environment, inputs, stale_builds};
use crate::error::Result;
use crate::lock;
use crate::project::Project;
use crate::settings::{self, Settings};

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
    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<()> {
        // First, so that direnv tries again once an error in one of them is mended.
        let folder = Project::folder_for(&super::current_folder()?, settings).ok().flatten();
        if let Some(folder) = folder.filter(|_| self.direnv) {
            watch(Project::files_in(&folder).into())?;
            watch(inputs::of_folder(Some(&folder), settings))?;
        }
        let context = &super::open_context(settings, terminal)?;
        let store = &context.store;
        let request = self.wanted.request(self.platform);
        environment::check_machine(context, request)?;
        let plan = lock::plan(context, request)?;
        let wanted = environment::Wanted { request, options: &|| self.wanted.options(settings) };
        let mut environment = Environment::realise(context, &plan, &wanted)?;
        if request.specs.is_empty() {
            stale_builds::check(context, &plan, &environment);
        }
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
        if let Some(project) = context.project_if_any()?.filter(|_| self.direnv) {
            watch(inputs::of_plan(project, &plan)?)?;
        }
        let users = settings::path("SHELL")
            .and_then(|program| Dialect::of_program(&program))
            .filter(|_| !self.direnv);
        output::bytes(&self.shell.or(users).unwrap_or(Dialect::Bash).exports(&variables))
    }
}

fn watch(paths: Vec<PathBuf>) -> Result<()> {
    // In one call, since direnv starts a process for each.
    let words = paths.iter().map(|path| Dialect::Bash.quote(path));
    let words: Vec<_> = [b"watch_file".to_vec()].into_iter().chain(words).collect();
    if paths.is_empty() {
        Ok(())
    } else {
        output::bytes(&[words.join(&b' '), b";\n".into()].concat())
    }
}
