//! Answering the compiles of one sandbox. `compile/launcher/compile` is the other side.
//!
//! A compile writes its files to `calls/NUMBER.*`, and its number to the pipe `queue`. It is then
//! told either to run `here`, or the name of a folder with its results.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mlstore_store::files;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use tempfile::TempDir;

use super::action::Action;
use super::client::Outcome;
use super::command::Compile;
use super::inputs::{Inputs, open_beneath, read_plain_file};
use super::pool::Executors;
use crate::error::{Result, WithContext, bail};
use crate::parallel::{self, Slots, locked};
use crate::report::Reporter;
use crate::sandbox::Job;
use crate::words;

const MAX_NUMBER_BYTES: u64 = 32;

pub struct Broker<'a> {
    pub executors: &'a Executors,
    pub job: &'a Job,
    /// A folder that the job can write, and one that it can only read.
    pub own: &'a Path,
    pub replies: &'a Path,
    /// How many compiles may run here at once. The build starts as many as the executors take.
    pub local_jobs: usize,
    pub reporter: &'a dyn Reporter,
}

/// What the calls of one job share.
struct Session<'a> {
    inputs: Inputs<'a>,
    local_turns: Slots,
    used: Mutex<BTreeSet<String>>,
    /// Why compiles were not done elsewhere, though they could have been.
    refusals: Mutex<Vec<String>>,
}

impl Broker<'_> {
    /// Returns what `script` does, and the executors whose results it was given.
    pub fn serve_during(
        &self,
        script: impl FnOnce() -> Result<()>,
    ) -> Result<(Result<()>, BTreeSet<String>)> {
        let queue = create_pipe(&self.own.join("queue"))?;
        let session = Session {
            inputs: Inputs::new(self.job),
            local_turns: Slots::new(self.local_jobs),
            used: Mutex::default(),
            refusals: Mutex::default(),
        };
        let has_ended = AtomicBool::new(false);
        let outcome = std::thread::scope(|scope| -> Result<_> {
            let listen = || {
                let (mut queue, session) = (BufReader::new(&queue), &session);
                let mut line = Vec::new();
                while (&mut queue).take(MAX_NUMBER_BYTES).read_until(b'\n', &mut line).is_ok()
                    && !has_ended.load(Relaxed)
                {
                    let number = String::from_utf8_lossy(&std::mem::take(&mut line)).trim().parse();
                    let Ok(number) = number else { continue };
                    let answer = move || {
                        let outcome = self.answer(session, number);
                        outcome
                            .unwrap_or_else(|error| tracing::debug!("a compile is gone: {error}"));
                    };
                    if std::thread::Builder::new().spawn_scoped(scope, answer).is_err() {
                        answer();
                    }
                }
            };
            std::thread::Builder::new().spawn_scoped(scope, listen).map_err(parallel::no_thread)?;
            let outcome = script();
            has_ended.store(true, Relaxed);
            (&queue).write_all(b"\n")?;
            Ok(outcome)
        })?;
        // After a failure, the fault may well lie in the code.
        if let (Ok(()), refusals @ [first, ..]) = (&outcome, &locked(&session.refusals)[..]) {
            let files = words::count(refusals.len(), "file");
            self.reporter
                .warn(&format!("{files} could not be compiled elsewhere; the first: {first}"));
        }
        Ok((outcome, std::mem::take(&mut locked(&session.used))))
    }

    fn open(&self, number: u32, ending: &str, flags: OFlags) -> Result<File> {
        open_beneath(self.own, format!("calls/{number}.{ending}").as_ref(), flags)
    }

    fn answer(&self, session: &Session, number: u32) -> Result<()> {
        let mut pipe = self.open(number, "reply", OFlags::WRONLY)?;
        if !pipe.metadata()?.file_type().is_fifo() {
            return Ok(());
        }
        let is_wanted = || !is_closed(&pipe, Some(&Timespec::default()));
        let results = self.compile_elsewhere(session, number, &is_wanted).unwrap_or_else(|error| {
            locked(&session.refusals).push(error.to_string());
            None
        });
        let _turn = results.is_none().then(|| session.local_turns.take());
        let reply = results.as_ref().map_or("here", |it| files::name(it.path()));
        pipe.write_all(format!("{reply}\n").as_bytes())?;
        while !is_closed(&pipe, None) {}
        Ok(())
    }

    /// Gives a folder with the results, and a script that puts them in place.
    fn compile_elsewhere(
        &self,
        session: &Session,
        number: u32,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<TempDir>> {
        let read = |ending| -> Result<String> {
            Ok(String::from_utf8(read_plain_file(self.open(number, ending, OFlags::RDONLY)?)?)?)
        };
        let compile = Compile::parse(&read("command")?, &read("env")?, &read("d")?);
        let Some(compile) = compile.filter(|_| !self.executors.are_all_resting()) else {
            return Ok(None);
        };
        let action = Action::new(&compile, &session.inputs)?;
        let Some((address, outcome)) = self.executors.run(&action, is_wanted, self.reporter) else {
            return Ok(None);
        };
        let Outcome { files, printed: [output, errors] } = outcome;
        let Some(files) = files else {
            let said = String::from_utf8_lossy(&errors);
            bail!("`{address}` said: {}", said.lines().next().unwrap_or_default());
        };
        let folder = tempfile::Builder::new().prefix("reply").tempdir_in(self.replies)?;
        let mut script = String::from("cd \"$MLSTORE_REPLIES/$reply\"");
        for (at, (bytes, (_, path))) in files.iter().zip(&action.outputs).enumerate() {
            fs_err::write(folder.path().join(at.to_string()), bytes)?;
            script += &format!(" && cat {at} > {}", shlex::try_quote(&path.to_string_lossy())?);
        }
        for (stream, bytes) in [(1, output), (2, errors)].iter().filter(|it| !it.1.is_empty()) {
            fs_err::write(folder.path().join(format!("printed-{stream}")), bytes)?;
            script += &format!(" && cat printed-{stream} >&{stream}");
        }
        fs_err::write(folder.path().join("finish"), script)?;
        locked(&session.used).insert(address.to_string());
        Ok(Some(folder))
    }
}

/// It is open for writing too, so that it has no end.
fn create_pipe(path: &Path) -> Result<File> {
    let name = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the name ends in a zero, and outlives the call.
    if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } != 0 {
        return Err(std::io::Error::last_os_error()).context(|| "cannot make a named pipe");
    }
    Ok(File::options().read(true).write(true).open(path)?)
}

/// Whether the pipe has lost its last reader, within `time`.
fn is_closed(pipe: &File, time: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::new(pipe, PollFlags::empty())], time).is_ok_and(|ready| ready > 0)
}
