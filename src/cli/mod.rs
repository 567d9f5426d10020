//! Arguments, one file a command, and all printing.

mod app;
mod build;
mod cache;
mod debug;
mod diff;
mod doctor;
mod edit;
mod enter;
mod env;
mod fetch;
mod gc;
mod info;
mod list;
mod lock;
mod log;
mod manual;
mod output;
mod planning;
mod sbom;
mod search;
mod stamp;
mod terminal;
mod verify;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::app::App;
use self::terminal::Terminal;
use crate::error::Result;
use crate::fetch::redacted::hide_in_usage_error;
use crate::settings::Settings;
use crate::{sandbox, shell};

/// A content-addressed provisioner for native ML stacks.
///
/// A SPEC is name[-os-arch][@version][+variant]. With no SPEC, a command means the packages of
/// the project: the mlstore.toml in this folder or above it.
#[derive(Parser)]
#[command(name = "mlstore", version, after_help = "Example:\n  mlstore shell python-numpy@3.9")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Use no network
    #[arg(long, global = true)]
    offline: bool,
    /// Pull from this cache, in place of those of the environment, the project and config.toml
    #[arg(long = "cache", global = true, value_name = "URL")]
    caches: Vec<String>,
    /// Show every line that scripts print
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Build(build::Build),
    Shell(enter::Shell),
    Run(enter::Run),
    Env(env::Env),
    Init(edit::Init),
    Add(edit::Add),
    Remove(edit::Remove),
    Lock(lock::Lock),
    Update(lock::Update),
    Fetch(fetch::Fetch),
    List(list::List),
    Search(search::Search),
    Info(info::Info),
    Why(why::Why),
    Diff(diff::Diff),
    Log(log::Log),
    Debug(debug::Debug),
    Doctor(doctor::Doctor),
    Sbom(sbom::Sbom),
    Verify(verify::Verify),
    Gc(gc::Gc),
    #[command(subcommand)]
    Cache(cache::Cache),
    Export(cache::bundle::Export),
    Import(cache::bundle::Import),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(name = crate::build::BUILDER_COMMAND, hide = true)]
    Builder,
    #[command(name = sandbox::HELPER_COMMAND, hide = true)]
    Sandbox {
        job: PathBuf,
        parent: String,
    },
    #[command(name = shell::ACTIVATE_COMMAND, hide = true)]
    Activate {
        dialect: shell::Dialect,
    },
}

pub fn main() -> ExitCode {
    let plain = |run| Arguments {
        command: Command::Run(run),
        offline: false,
        caches: Vec::new(),
        verbose: false,
    };
    let parse = || Arguments::try_parse().unwrap_or_else(|error| hide_in_usage_error(error).exit());
    let arguments = enter::Run::if_plain(std::env::args_os()).map_or_else(parse, plain);
    let terminal = Terminal::new(arguments.verbose);
    mlstore_store::on_wait(terminal::tell_of_wait);
    match dispatch(arguments, &terminal) {
        Ok(code) => code.into(),
        Err(error) => {
            terminal.error(&error);
            error.exit_code().into()
        }
    }
}

/// Returns the exit code.
fn dispatch(arguments: Arguments, terminal: &Terminal) -> Result<u8> {
    let settings = || -> Result<Settings> {
        let settings = Settings::load()?;
        let caches =
            Some(arguments.caches.clone()).filter(|named| !named.is_empty()).or(settings.caches);
        Ok(Settings { offline: settings.offline || arguments.offline, caches, ..settings })
    };
    let with_app =
        |run: &dyn Fn(&App) -> Result<()>| run(&App::open(&settings()?, terminal)?).map(|()| 0);
    match &arguments.command {
        Command::Sandbox { job, parent } => sandbox::run_helper(job, parent),
        Command::Activate { dialect } => output::bytes(&shell::activation(*dialect)?).map(|()| 0),
        Command::Verify(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Doctor(command) => command.run(&App::open(&settings()?, terminal)?),
        Command::Debug(command) => command.run(&App::open(&settings()?, terminal)?),
        Command::Build(command) => with_app(&|app| command.run(app)),
        Command::Shell(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Run(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Env(command) => with_app(&|app| command.run(app)),
        Command::Init(command) => with_app(&|app| command.run(app)),
        Command::Add(command) => with_app(&|app| command.run(app)),
        Command::Remove(command) => with_app(&|app| command.run(app)),
        Command::Lock(command) => with_app(&|app| command.run(app)),
        Command::Update(command) => with_app(&|app| command.run(app)),
        Command::Fetch(command) => with_app(&|app| command.run(app)),
        Command::List(command) => with_app(&|app| command.run(app)),
        Command::Search(command) => with_app(&|app| command.run(app)),
        Command::Info(command) => with_app(&|app| command.run(app)),
        Command::Why(command) => with_app(&|app| command.run(app)),
        Command::Diff(command) => with_app(&|app| command.run(app)),
        Command::Log(command) => with_app(&|app| command.run(app)),
        Command::Cache(command) => with_app(&|app| command.run(app)),
        Command::Export(command) => with_app(&|app| command.run(app)),
        Command::Import(command) => with_app(&|app| command.run(app)),
        Command::Builder => with_app(&cache::bundle::act_as_builder),
        Command::Sbom(command) => with_app(&|app| command.run(app)),
        Command::Completions(command) => command.run(Arguments::command()).map(|()| 0),
        Command::Man(command) => command.run(Arguments::command()).map(|()| 0),
        Command::Gc(command) => with_app(&|app| command.run(app)),
    }
}
