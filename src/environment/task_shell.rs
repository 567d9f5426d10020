//! Running a task's text. The shell is Deno's, as in pixi: it is the same on every system, and
//! macOS takes `DYLD_LIBRARY_PATH` away from its own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use deno_task_shell::parser::{
    self, BooleanList, BooleanListOperator, Command, CommandInner, Pipeline, PipelineInner,
    Sequence, SequentialList, SimpleCommand, Word,
};
use deno_task_shell::{
    ExecuteCommandArgsContext, FutureExecuteResult, KillSignal, ShellCommand, ShellCommandContext,
    ShellPipeReader, ShellPipeWriter, ShellState,
};
use futures::StreamExt;
use rustix::process::{self, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result, WithContext, bail};
use crate::model::env_table::names_variable;
use crate::stop;

/// The name of a command of ours, which becomes the program that follows it.
const EXEC: &str = "mlstore-exec";
/// The parser calls itself for each, and has no limit of its own.
const MAX_OPERATORS: usize = 200;
const FORWARDED: [i32; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

pub struct ShellScript {
    list: SequentialList,
    /// It is one command, which this process may become.
    is_plain: bool,
    is_last: bool,
}

impl ShellScript {
    /// `arguments` go to the last command of `text`. `env` is set first, with its values expanded.
    pub fn parse(
        text: &str,
        env: Vec<(&str, String)>,
        arguments: &[OsString],
        is_last: bool,
    ) -> Result<Self> {
        let mut list = parse(text.trim())?;
        if !arguments.is_empty() {
            let command = list.items.last_mut().and_then(|item| last_command(&mut item.sequence));
            let command = command.context(|| "it ends in no command that could take arguments")?;
            // They join what is parsed already, so no shell ever reads them.
            for argument in arguments {
                let text = argument.to_str().context(|| "one of its arguments is not UTF-8")?;
                command.args.push(Word::new_string(text));
            }
        }
        let is_plain = is_last && become_program(&mut list);
        // A line that fails ends the task, as under pixi.
        for item in list.items.iter_mut().filter(|item| item.ends_line && !item.is_async) {
            let next = parse("exit $?")?.items.remove(0).sequence;
            let (current, op) = (item.sequence.clone(), BooleanListOperator::Or);
            item.sequence = Sequence::BooleanList(Box::new(BooleanList { current, op, next }));
        }
        for (name, value) in in_order_of_use(env).into_iter().rev() {
            let export = parse(&format!("export {name}=\"{}\"", value.replace('"', "\\\"")));
            list.items.splice(..0, export.context(|| format!("the value of `{name}`"))?.items);
        }
        Ok(Self { list, is_plain, is_last })
    }

    /// Returns the exit status, unless this process has become the program.
    pub fn run(self, variables: HashMap<OsString, OsString>, folder: PathBuf) -> Result<u8> {
        let commands = [(EXEC.into(), Rc::new(Exec) as Rc<dyn ShellCommand>)].into();
        let signals = KillSignal::default();
        let state = ShellState::new(variables, folder, commands, signals.clone());
        let (input, output, errors) =
            (ShellPipeReader::stdin(), ShellPipeWriter::stdout(), ShellPipeWriter::stderr());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // One that came while the environment was built.
        stop::obey();
        let mut taken = stop::take_over(if self.is_plain { &[] } else { &FORWARDED })?;
        // A program that gets the signal too may end before `forward` has heard of it.
        let stopped_by = Arc::default();
        taken.note_in(&stopped_by)?;
        let status = tokio::task::LocalSet::new().block_on(&runtime, async {
            let script =
                deno_task_shell::execute_with_pipes(self.list, state, input, output, errors);
            tokio::select! {
                biased;
                outcome = forward(&taken.signals, &signals) => outcome.map(|()| None),
                status = script => Ok(Some(status)),
            }
        })?;
        runtime.shutdown_background();
        let Some(status) = status else {
            // The programs decide for themselves when Ctrl-C ends them. No further one starts.
            while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
            return Ok(128 + libc::SIGINT as u8);
        };
        // However well a program takes being told to stop, no further task starts.
        drop(taken);
        Ok(match stopped_by.load(SeqCst) {
            number @ 1.. if status == 0 && !self.is_last => 128 + number as u8,
            _ => status as u8,
        })
    }
}

fn parse(text: &str) -> Result<SequentialList> {
    if text.matches(['(', '`', '|', '&']).count() > MAX_OPERATORS {
        bail!("it has over {MAX_OPERATORS} brackets and operators"; "move it to a script");
    }
    let hint = "a task has no `if` or `for`; a script, or a shell's `-c`, gives you those";
    parser::parse(text).map_err(|error| Error::new(error).hint(hint))
}

fn last_command(sequence: &mut Sequence) -> Option<&mut SimpleCommand> {
    let mut pipeline = match sequence {
        Sequence::ShellVar(_) => return None,
        Sequence::BooleanList(list) => return last_command(&mut list.next),
        Sequence::Pipeline(pipeline) => &mut pipeline.inner,
    };
    loop {
        match pipeline {
            PipelineInner::PipeSequence(pipe) => pipeline = &mut pipe.next,
            PipelineInner::Command(Command { inner: CommandInner::Simple(it), .. }) => {
                return Some(it);
            }
            PipelineInner::Command(_) => return None,
        }
    }
}

/// If the list is one plain command, has it replace this process. Its signals and its exit status
/// are then its own.
fn become_program(list: &mut SequentialList) -> bool {
    let [item] = &mut list.items[..] else { return false };
    let Sequence::Pipeline(Pipeline { negated: false, inner }) = &mut item.sequence else {
        return false;
    };
    let PipelineInner::Command(Command { inner: CommandInner::Simple(it), redirect: None }) = inner
    else {
        return false;
    };
    it.args.insert(0, Word::new_word(EXEC));
    true
}

struct Exec;

impl ShellCommand for Exec {
    fn execute(&self, context: ShellCommandContext) -> FutureExecuteResult {
        let ShellCommandContext { args, state, stdin, stdout, stderr, execute_command_args } =
            context;
        if let Some((name, rest)) = args.split_first()
            && state.resolve_custom_command(name).is_none()
            && let Ok(path) = state.resolve_command_path(name)
        {
            let mut command = std::process::Command::new(path);
            // If this fails, the shell tries for itself, and says why.
            let _ = command
                .args(rest)
                .env_clear()
                .envs(state.env_vars())
                .current_dir(state.cwd())
                .exec();
        }
        execute_command_args(ExecuteCommandArgsContext { args, state, stdin, stdout, stderr })
    }
}

/// Passes signals on to the shell's programs. It returns at a Ctrl-C, which the terminal has sent
/// them too.
async fn forward(numbers: &[i32], signals: &KillSignal) -> Result<()> {
    let mut streams = Vec::new();
    for &number in numbers {
        let mut stream = signal(SignalKind::from_raw(number))?;
        streams
            .push(futures::stream::poll_fn(move |it| stream.poll_recv(it)).map(move |()| number));
    }
    let mut all = futures::stream::select_all(streams);
    while let Some(number) = all.next().await {
        if number == libc::SIGINT && is_in_foreground() {
            return Ok(());
        }
        signals.send(number.into());
    }
    std::future::pending().await
}

fn is_in_foreground() -> bool {
    let group = std::fs::File::open("/dev/tty").map(rustix::termios::tcgetpgrp);
    matches!(group, Ok(Ok(group)) if group == process::getpgrp())
}

/// A table has no order, so each variable comes after those that its value names.
fn in_order_of_use(mut env: Vec<(&str, String)>) -> Vec<(&str, String)> {
    let mut ordered = Vec::new();
    while !env.is_empty() {
        let is_ready = |(name, value): &(&str, String)| {
            env.iter().all(|(other, _)| other == name || !names_variable(value, other))
        };
        let next = env.iter().position(is_ready).unwrap_or(0);
        ordered.push(env.remove(next));
    }
    ordered
}
