//! `run`: a task, a script or a command.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::arguments::ForPlatform;
use super::enter::Entry;
use super::output;
use super::terminal::Terminal;
use crate::environment::{self, TaskRun};
use crate::error::{Error, Result};
use crate::project::{Project, Script, next_word};
use crate::report::Reporter;
use crate::settings::Settings;
use crate::{context, words};

const SUMMARY_COLUMNS: usize = 100;

/// Run a task, a Python script or a command in the packages' environment
#[derive(clap::Args, Default)]
#[command(
    override_usage = "mlstore run [OPTIONS] [TASK|FILE.py|CMD] [ARG]...\n       \
                      mlstore run [OPTIONS] [SPEC]... -- <CMD>...",
    after_help = "Example:\n  mlstore run python-numpy@3.9 -- python -c 'import numpy'"
)]
pub struct Run {
    #[command(flatten)]
    entry: Entry,
    /// The command and its arguments
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// What follows the flags, if it does not have the form above.
    #[arg(skip)]
    pub words: Vec<OsString>,
}

impl Run {
    /// Cuts the words of a task, a script or a bare command off the command line, since none of
    /// them is a flag of ours.
    pub fn take_words(
        line: &mut Vec<OsString>,
        settings: impl Fn() -> Result<Settings>,
    ) -> Vec<OsString> {
        let run = next_word(line, 1).filter(|&at| line[at] == "run");
        let Some(first) = run.and_then(|at| next_word(line, at + 1)) else { return Vec::new() };
        let is_task = |word: &OsStr| {
            let settings = settings().ok()?;
            Some(project_here(&settings).ok()??.has_task(word.to_str()?, settings.machine))
        };
        let names_specs = line[first..].iter().any(|word| word == "--")
            && is_task(&line[first]) != Some(true)
            && matches!(Script::read(line[first].as_ref()), Ok(None));
        if names_specs { Vec::new() } else { line.split_off(first) }
    }

    /// A `run` with no flag or spec, which is read without clap: setting that up takes as long as
    /// all the rest. Or the call of a project's stable Python, which has its environment's name.
    pub fn if_plain(line: &[OsString]) -> Option<(Self, Option<String>)> {
        match line.get(1..)? {
            [first, project, name, rest @ ..] if first == environment::PYTHON_COMMAND => {
                let entry = Entry { project: Some(project.into()), ..Entry::default() };
                let command = [&["python".into()], rest].concat();
                Some((Self { entry, command, words: Vec::new() }, Some(name.to_str()?.into())))
            }
            [run] if run == "run" => Some((Self::default(), None)),
            [run, dashes, command @ ..]
                if run == "run" && dashes == "--" && !command.is_empty() =>
            {
                Some((Self { command: command.into(), ..Self::default() }, None))
            }
            _ => None,
        }
    }

    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<u8> {
        let Some(first) = self.words.first() else {
            return match (&self.command[..], &self.entry.wanted.specs[..]) {
                ([], []) => list_tasks(settings, terminal),
                ([], _) => Err(Error::new("there is no command after `--`").usage()),
                (command, _) => self.start(command, settings, terminal),
            };
        };
        let name = first.to_string_lossy();
        let project = project_here(settings);
        let has_task = |project: &&Project| project.has_task(&name, settings.machine);
        if let Some(project) = project.iter().flatten().find(has_task) {
            return self.run_task(project, &name, settings, terminal);
        }
        let with_python = [&["python".into()], &self.words[..]].concat();
        if let Some(script) = Script::read(first.as_ref())? {
            // A shell that is open has set the variable, for its project.
            let is_inherited = settings.environment == std::env::var("MLSTORE_ENVIRONMENT").ok();
            let environment =
                settings.environment.clone().filter(|_| !is_inherited || script.has_environments());
            let settings = Settings { script: Some(first.into()), environment, ..settings.clone() };
            return self.start(&with_python, &settings, terminal);
        }
        let project = project?;
        let command = if needs_python(first.as_ref()) { &with_python } else { &self.words };
        self.start(command, settings, terminal).map_err(|error| {
            match project.map(|it| it.tasks(settings)) {
                Some(Ok(tasks)) if error.exit_code() == 127 => tasks.with_suggestion(error, &name),
                Some(_) => error,
                None => error.hint("packages go before `--`, as in `mlstore run SPEC -- CMD`"),
            }
        })
    }

    fn run_task(
        &self,
        project: &Project,
        name: &str,
        settings: &Settings,
        terminal: &Terminal,
    ) -> Result<u8> {
        let steps = project.tasks(settings)?.plan(name)?;
        let wanted = &environment::Wanted {
            request: self.entry.wanted.request(ForPlatform::default()),
            options: &|| self.entry.wanted.options(settings),
        };
        let (store, pure) = (&context::open_store(settings)?, self.entry.pure);
        let run = TaskRun { settings, store, project, wanted, reporter: terminal, pure };
        run.run(&steps, &self.words[1..])
    }

    fn start(&self, words: &[OsString], settings: &Settings, terminal: &Terminal) -> Result<u8> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        self.entry.start(settings, terminal, |_, _| Ok(command)).map(|()| 0)
    }
}

fn project_here(settings: &Settings) -> Result<Option<Project>> {
    let folder = Project::folder_for(&super::current_folder()?, settings)?;
    folder.as_deref().map(Project::open).transpose()
}

/// Whether it is a Python file that the system would not start by this name.
fn needs_python(path: &Path) -> bool {
    let is_path = path.components().count() > 1;
    let is_stuck = |found: std::fs::Metadata| {
        found.is_file() && (!is_path || found.permissions().mode() & 0o111 == 0)
    };
    Script::has_ending(path) && path.metadata().is_ok_and(is_stuck)
}

fn list_tasks(settings: &Settings, terminal: &Terminal) -> Result<u8> {
    let tasks = super::open_context(settings, terminal)?.project()?.tasks(settings)?;
    let row = |(name, text): (&str, &str)| {
        let line = words::printable(text.trim().lines().next().unwrap_or_default());
        [name.into(), line.chars().take(SUMMARY_COLUMNS).collect()]
    };
    let rows =
        Vec::from_iter(tasks.list().into_iter().filter(|it| !it.0.starts_with('_')).map(row));
    if rows.is_empty() {
        terminal.note("this project has no tasks; they go under `[tasks]` in `mlstore.toml`");
    }
    output::table(&rows).map(|()| 0)
}
