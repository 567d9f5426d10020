//! `shell` and `run`, which become the program that they start.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use mlstore_store::{Hold, Record, Store, files};

use super::App;
use super::app::Wanted;
use super::stamp::Stamp;
use super::terminal::Terminal;
use crate::audit::{self, Severity};
use crate::binary::signature;
use crate::build;
use crate::error::{Error, Result, bail};
use crate::manifest::{Platform, Project};
use crate::open_files;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::shell::{self, Environment};
use crate::words;

/// What `--pure` lets through, so that programs still know the user and the terminal.
const KEPT_WHEN_PURE: [&str; 5] = ["HOME", "USER", "LOGNAME", "TERM", "SHELL"];
const SYSTEM_PATH: &str = "/usr/bin:/bin";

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
            shell::user_shell(environment, &format!("mlstore {label}"), store.home())
        })
    }
}

impl Run {
    /// `run -- CMD…`, which is read without clap: setting that up takes as long as all the rest.
    pub fn if_plain(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        let is_plain = arguments.nth(1)? == "run" && arguments.next()? == "--";
        Some(Self { entry: Entry::default(), command: arguments.collect() })
            .filter(|run| is_plain && !run.command.is_empty())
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
    fn realise(&self, app: &App, stamp: Option<&Stamp>) -> Result<(Vec<Hold>, Environment)> {
        let plan = app.plan(&self.wanted.specs, self.wanted.locked)?;
        if let Some(id) = plan
            .roots
            .iter()
            .map(|&root| plan.nodes[root].id())
            .find(|id| id.platform != Platform::HOST)
        {
            bail!("`{id}` cannot run on this machine, which is `{}`", Platform::HOST; "`mlstore env` shows its variables");
        }
        let (holds, records, environment) = environment(app, &plan, &self.wanted)?;
        let reads_files = plan
            .nodes
            .iter()
            .any(|node| node.recipe.folder.is_some() && !node.recipe.paths.is_empty());
        // Planning may have rewritten the lock.
        let is_current =
            |stamp: &&Stamp| Stamp::of_project(app.settings, &app.store).as_ref() == Some(*stamp);
        stamp
            .filter(|_| !reads_files)
            .filter(is_current)
            .inspect(|stamp| stamp.keep(&app.store, &records, &environment));
        Ok((holds, environment))
    }

    fn start(
        &self,
        settings: &Settings,
        terminal: &Terminal,
        prepare: impl FnOnce(&Environment, &Store) -> Result<Command>,
    ) -> Result<()> {
        let store = Store::open(&settings.home, signature::sign)?;
        // Taken before the project is read, so that an edit in between leaves it stale.
        let stamp = (self.wanted.specs.is_empty() && !self.wanted.locked)
            .then(|| Stamp::of_project(settings, &store))
            .flatten();
        let (holds, mut environment) = match stamp.as_ref().and_then(|stamp| stamp.recall(&store)) {
            Some(recalled) => recalled,
            None => self.realise(&App::open(settings, terminal)?, stamp.as_ref())?,
        };
        shell::add_run_paths_for_cargo(&mut environment, store.home())?;
        let mut command = prepare(&environment, &store)?;
        if self.pure {
            let own: Vec<_> = command
                .get_envs()
                .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
                .collect();
            let kept =
                KEPT_WHEN_PURE.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
            command.env_clear().envs(kept).envs(own).env("PATH", SYSTEM_PATH);
        }
        let inherited = |name: &str| {
            std::env::var_os(name)
                .filter(|_| !self.pure)
                .or((name == "PATH").then(|| SYSTEM_PATH.into()))
        };
        command.envs(environment.over(inherited));
        holds.iter().try_for_each(Hold::bequeath)?;
        open_files::restore_limit();
        let cause = command.exec();
        // The codes are a shell's.
        let code = if cause.kind() == ErrorKind::NotFound { 127 } else { 126 };
        let error =
            Error::new(format!("cannot run `{}`: {cause}", command.get_program().display()));
        let providers = App::open(settings, terminal)
            .map(|app| app.catalogue.providers(&command.get_program().to_string_lossy()));
        let hint = match providers.unwrap_or_default() {
            providers if providers.is_empty() || code == 126 => {
                "check its name, and that a listed package or the system has it".into()
            }
            providers => {
                format!("it is in {}: list that too, or `mlstore add` it", words::quoted(providers))
            }
        };
        Err(error.hint(hint).exiting(code))
    }
}

/// Realises the plan. The holds keep its packages from `gc`.
pub fn environment(
    app: &App,
    plan: &Plan,
    wanted: &Wanted,
) -> Result<(Vec<Hold>, Vec<Record>, Environment)> {
    let (hold, _) = app.realise(plan, wanted.options(app.settings)?)?;
    let settled =
        app.project.as_ref().filter(|_| wanted.specs.is_empty()).map(|project| project.env());
    let mut records = app.closure(plan)?;
    let holds = [hold]
        .into_iter()
        .chain(build::join_python(&mut records, &app.store, app.reporter)?)
        .collect();
    let environment = Environment::new(&records, app.store.path(), settled.unwrap_or_default())?;
    let folders = environment.folders(Platform::HOST.os.loader_variable());
    let libraries = folders
        .iter()
        .filter(|_| folders.len() > 1)
        .flat_map(|folder| files::list(folder.as_ref()).unwrap_or_default());
    audit::duplicates(libraries).iter().for_each(|finding| {
        app.reporter.note(&finding.clone().at_most(Severity::Warning).to_string())
    });
    Ok((holds, records, environment))
}
