//! Arguments, one file a command, and all printing.

mod arguments;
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
mod new;
mod output;
mod pack;
mod run;
mod sbom;
mod search;
mod terminal;
mod trace;
mod verify;
mod why;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};

use self::terminal::Terminal;
use crate::context::Context;
use crate::error::{Result, WithContext};
use crate::model::{Os, Platform};
use crate::net::redacted::hide_in_usage_error;
use crate::settings::Settings;
use crate::{environment, executor, realise, sandbox, stop};

/// Install, build and share pinned ML libraries and tools, and work in their environment.
///
/// A SPEC names a package: name[-os-arch][@version][+variant]. With no SPEC, a command means the
/// packages of the project: the mlstore.toml in this folder or above it.
#[derive(Parser)]
#[command(name = "mlstore", version, after_help = "Example:\n  mlstore shell python-numpy@3.9")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The one of the project's environments to use
    #[arg(long, short, global = true, value_name = "NAME")]
    environment: Option<String>,
    /// Use no network
    #[arg(long, global = true)]
    offline: bool,
    /// Pull from this cache, in place of those of the environment, the project and config.toml
    #[arg(long = "cache", global = true, value_name = "URL")]
    caches: Vec<String>,
    /// Show what mlstore does, and every line that scripts print
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Build(build::Build),
    Shell(enter::Shell),
    Run(run::Run),
    Env(env::Env),
    Init(edit::Init),
    Add(edit::Add),
    Remove(edit::Remove),
    New(new::New),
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
    Pack(pack::Pack),
    Sbom(sbom::Sbom),
    Verify(verify::Verify),
    Gc(gc::Gc),
    #[command(subcommand)]
    Cache(cache::Cache),
    Export(cache::bundle::Export),
    Import(cache::bundle::Import),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(name = realise::BUILDER_COMMAND, hide = true)]
    Builder,
    #[command(name = executor::SERVE_COMMAND, hide = true)]
    Executor,
    #[command(name = sandbox::HELPER_COMMAND, hide = true)]
    Sandbox {
        job: PathBuf,
        parent: String,
    },
    #[command(name = environment::ACTIVATE_COMMAND, hide = true)]
    Activate {
        dialect: environment::Dialect,
    },
}

pub fn main(machine: Platform) -> ExitCode {
    if let Some(mut launcher) = (machine.os == Os::Darwin).then(environment::as_launcher).flatten()
    {
        Terminal::new(false).error(&launcher.exec().into());
        return ExitCode::FAILURE;
    }
    let plain = |(run, environment)| Arguments {
        command: Command::Run(run),
        environment,
        offline: false,
        caches: Vec::new(),
        verbose: false,
    };
    let mut line = Vec::from_iter(std::env::args_os());
    let words = run::Run::take_words(&mut line, || Settings::load(machine));
    let refuse = |error| hide_in_usage_error(with_useful_suggestions(error)).exit();
    let parse = || Arguments::try_parse_from(&line).unwrap_or_else(refuse);
    let mut arguments = run::Run::if_plain(&line).map_or_else(parse, plain);
    if let Command::Run(run) = &mut arguments.command {
        run.words = words;
    }
    let terminal = Terminal::new(arguments.verbose);
    if arguments.verbose {
        trace::show_on_standard_error();
    }
    mlstore_store::on_wait(terminal::tell_of_wait);
    let code = dispatch(arguments, machine, &terminal).unwrap_or_else(|error| {
        terminal.error(&error);
        error.exit_code()
    });
    stop::obey();
    code.into()
}

/// clap suggests hidden commands too, and does not know other tools' words for ours.
fn with_useful_suggestions(mut error: clap::Error) -> clap::Error {
    let mut names = match error.remove(ContextKind::SuggestedSubcommand) {
        Some(ContextValue::Strings(names)) => names,
        _ => Vec::new(),
    };
    names.retain(|name| {
        !Arguments::command().find_subcommand(name).is_some_and(|it| it.is_hide_set())
    });
    let word = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string);
    match word.as_deref().filter(|_| !std::env::args_os().any(|argument| argument == "cache")) {
        Some("install") => names = vec!["add".into(), "build".into()],
        Some("uninstall") => names = vec!["remove".into()],
        _ => {}
    }
    if !names.is_empty() {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(names));
    }
    error
}

fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().context(|| "the current folder cannot be read")
}

fn open_context<'a>(settings: &'a Settings, terminal: &'a Terminal) -> Result<Context<'a>> {
    Context::open(settings, &current_folder()?, terminal, crate::lock::plan_tool)
}

/// Returns the exit code.
fn dispatch(arguments: Arguments, machine: Platform, terminal: &Terminal) -> Result<u8> {
    let settings = || -> Result<Settings> {
        let settings = Settings::load(machine)?;
        let caches =
            Some(arguments.caches.clone()).filter(|named| !named.is_empty()).or(settings.caches);
        let environment = arguments.environment.clone().or(settings.environment);
        let executor = match &arguments.command {
            Command::Build(build) => build.executor.clone().or(settings.executor),
            _ => settings.executor,
        };
        Ok(Settings {
            environment,
            executor,
            offline: settings.offline || arguments.offline,
            caches,
            ..settings
        })
    };
    let in_context = |run: &dyn Fn(&Context) -> Result<()>| {
        run(&open_context(&settings()?, terminal)?).map(|()| 0)
    };
    match &arguments.command {
        Command::Sandbox { job, parent } => sandbox::run_helper(job, parent),
        Command::Activate { dialect } => {
            output::bytes(&environment::activation(*dialect)?).map(|()| 0)
        }
        Command::Verify(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Doctor(command) => match settings() {
            Ok(settings) => command.run(open_context(&settings, terminal), terminal),
            Err(error) => command.run(Err(error), terminal),
        },
        Command::Debug(command) => command.run(&open_context(&settings()?, terminal)?),
        Command::Build(command) => in_context(&|context| command.run(context)),
        Command::Shell(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Run(command) => command.run(&settings()?, terminal),
        Command::Env(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Init(command) => in_context(&|context| command.run(context)),
        Command::Add(command) => in_context(&|context| command.run(context)),
        Command::Remove(command) => in_context(&|context| command.run(context)),
        Command::New(command) => in_context(&|context| command.run(context)),
        Command::Lock(command) => command.run(&settings()?, terminal).map(|()| 0),
        Command::Update(command) => in_context(&|context| command.run(context)),
        Command::Fetch(command) => in_context(&|context| command.run(context)),
        Command::List(command) => in_context(&|context| command.run(context)),
        Command::Search(command) => in_context(&|context| command.run(context)),
        Command::Info(command) => in_context(&|context| command.run(context)),
        Command::Why(command) => in_context(&|context| command.run(context)),
        Command::Diff(command) => in_context(&|context| command.run(context)),
        Command::Log(command) => in_context(&|context| command.run(context)),
        Command::Cache(command) => in_context(&|context| command.run(context)),
        Command::Export(command) => in_context(&|context| command.run(context)),
        Command::Import(command) => in_context(&|context| command.run(context)),
        Command::Builder => in_context(&realise::act_as_builder),
        Command::Executor => in_context(&|context| {
            let (record, _hold) = realise::install_tool(context, executor::PACKAGE)?;
            executor::serve_on_standard_streams(&context.store, &record)
        }),
        Command::Pack(command) => in_context(&|context| command.run(context)),
        Command::Sbom(command) => in_context(&|context| command.run(context)),
        Command::Completions(command) => command.run(Arguments::command()).map(|()| 0),
        Command::Man(command) => command.run(Arguments::command()).map(|()| 0),
        Command::Gc(command) => in_context(&|context| command.run(context)),
    }
}
