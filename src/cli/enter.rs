//! `shell`, and what `run` shares with it: becoming a program in an environment.

use std::io::{self, ErrorKind};
use std::process::Command;

use mlstore_store::{Store, files};

use super::arguments::{ForPlatform, Wanted};
use super::terminal::Terminal;
use crate::environment::{self, Environment};
use crate::error::{Error, Result};
use crate::project::Project;
use crate::settings::Settings;
use crate::{context, words};

/// Open your own shell in the packages' environment
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore shell python-numpy@3.9")]
pub struct Shell {
    #[command(flatten)]
    entry: Entry,
}

#[derive(clap::Args, Default)]
pub(super) struct Entry {
    #[command(flatten)]
    pub wanted: Wanted,
    /// Drop the inherited environment
    #[arg(long)]
    pub pure: bool,
    /// Where to look for the project, in place of the current folder.
    #[arg(skip)]
    pub project: Option<std::path::PathBuf>,
}

impl Shell {
    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<()> {
        self.entry.start(settings, terminal, |environment, store| {
            let names: Vec<_> =
                self.entry.wanted.specs.iter().map(|spec| spec.name.as_str()).collect();
            let project = Project::folder_for(&std::env::current_dir()?, settings)
                .ok()
                .flatten()
                .filter(|_| names.is_empty());
            let label = project.map_or(names.join(" "), |folder| files::name(&folder).into());
            environment::user_shell(
                &environment.variables,
                &format!("mlstore {label}"),
                store.home(),
            )
        })
    }
}

impl Entry {
    /// It opens no context if it can help it: a project's stamp is much quicker.
    pub fn start(
        &self,
        settings: &Settings,
        terminal: &Terminal,
        make_command: impl FnOnce(&Environment, &Store) -> Result<Command>,
    ) -> Result<()> {
        let store = context::open_store(settings)?;
        let wanted = environment::Wanted {
            request: self.wanted.request(ForPlatform::default()),
            options: &|| self.wanted.options(settings),
        };
        let folder = self
            .project
            .as_ref()
            .map_or_else(super::current_folder, |it| Ok(fs_err::canonicalize(it)?))?;
        let environment = environment::prepare(settings, &store, &folder, &wanted, terminal)?;
        let mut command = make_command(&environment, &store)?;
        let cause = environment::exec(&environment, &mut command, self.pure)?;
        Err(explain_failure(&command.get_program().to_string_lossy(), cause, settings, terminal))
    }
}

/// The exit codes are a shell's.
fn explain_failure(
    program: &str,
    cause: io::Error,
    settings: &Settings,
    terminal: &Terminal,
) -> Error {
    let error = Error::new(format!("cannot run `{program}`: {cause}"));
    let usual = "check its name, and that a listed package or the system has it";
    if cause.kind() == ErrorKind::ArgumentListTooLong {
        let hint = "an argument, or a search path such as `PATH`, is longer than the system \
                    allows; list fewer packages, or give `MLSTORE_HOME` a shorter path";
        return error.hint(hint).exiting(126);
    } else if cause.kind() != ErrorKind::NotFound {
        return error.hint(usual).exiting(126);
    }
    let context = super::open_context(settings, terminal);
    let catalogue = context.as_ref().ok().map(|context| &context.catalogue);
    let providers = catalogue.map(|catalogue| catalogue.providers(program, settings.machine));
    let is_package = |spec| catalogue.is_some_and(|catalogue| catalogue.find(&spec).is_ok());
    let hint = match &providers.unwrap_or_default()[..] {
        [] if program.parse().is_ok_and(is_package) => {
            format!("to run a command with that package, write `mlstore run {program} -- CMD`")
        }
        [] => usual.into(),
        names @ [first, ..] => {
            let names = words::quoted(names);
            format!("it is in {names}: list that too, or in a project run `mlstore add {first}`")
        }
    };
    error.hint(hint).exiting(127)
}
