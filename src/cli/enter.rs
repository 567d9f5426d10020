//! `shell` and `run`, which become the program that they start.

use std::ffi::OsString;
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

/// Run one command in the packages' environment
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore run python-numpy@3.9 -- python -c 'import numpy'")]
pub struct Run {
    #[command(flatten)]
    entry: Entry,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(clap::Args, Default)]
struct Entry {
    #[command(flatten)]
    wanted: Wanted,
    /// Drop the inherited environment
    #[arg(long)]
    pure: bool,
    /// Where to look for the project, in place of the current folder.
    #[arg(skip)]
    project: Option<std::path::PathBuf>,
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

impl Run {
    /// `run -- CMD…`, which is read without clap: setting that up takes as long as all the rest. Or
    /// the call of a project's stable Python, which comes with its environment's name.
    pub fn if_plain(
        mut arguments: impl Iterator<Item = OsString>,
    ) -> Option<(Self, Option<String>)> {
        let first = arguments.nth(1)?;
        if first == environment::PYTHON_COMMAND {
            let entry = Entry { project: Some(arguments.next()?.into()), ..Entry::default() };
            let name = arguments.next()?.into_string().ok()?;
            let command = ["python".into()].into_iter().chain(arguments).collect();
            return Some((Self { entry, command }, Some(name)));
        }
        let is_plain = first == "run" && arguments.next()? == "--";
        let run = Self { entry: Entry::default(), command: arguments.collect() };
        (is_plain && !run.command.is_empty()).then_some((run, None))
    }

    /// Other tools' `run` needs no `--`, so it is often left out.
    pub fn with_tip(error: clap::Error, arguments: impl Iterator<Item = OsString>) -> clap::Error {
        let words = Vec::from_iter(arguments.skip(1));
        let is_run = words.first().is_some_and(|word| word == "run");
        if !is_run || !error.use_stderr() || words.iter().any(|word| word == "--") {
            return error;
        }
        clap::Error::raw(
            error.kind(),
            "`run` needs `--` before the command\n\
             hint: write `mlstore run -- CMD`, or `mlstore run SPEC -- CMD`\n",
        )
    }

    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<()> {
        self.entry.start(settings, terminal, |_, _| {
            let mut command = Command::new(&self.command[0]);
            command.args(&self.command[1..]);
            Ok(command)
        })
    }
}

impl Entry {
    /// It opens no context if it can help it: a project's stamp is much quicker.
    fn start(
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
    let providers = context.map(|context| context.catalogue.providers(program, settings.machine));
    let hint = match &providers.unwrap_or_default()[..] {
        [] => usual.into(),
        names @ [first, ..] => {
            let names = words::quoted(names);
            format!("it is in {names}: list that too, or in a project run `mlstore add {first}`")
        }
    };
    error.hint(hint).exiting(127)
}
