//! Scripts that have run, or are running.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

pub struct Outcome {
    pub script: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    fn expect(self, holds: impl FnOnce(&Self) -> bool, what: &str) -> Self {
        let Self { script, code, stdout, stderr } = &self;
        assert!(
            holds(&self),
            "expected {what}\n--- script\n{script}\n--- exit {code:?}\n--- stdout\n{stdout}\n\
             --- stderr\n{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        self.expect(|outcome| outcome.code == Some(code), &format!("exit {code}"))
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        self.expect(|outcome| outcome.has(text), &format!("{text:?}"))
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        self.expect(|outcome| !outcome.has(text), &format!("no {text:?}"))
    }

    /// All of standard output, but for the white space around it.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        self.expect(|outcome| outcome.stdout.trim() == text, &format!("just {text:?}"))
    }

    /// The command in a hint that starts so.
    #[track_caller]
    pub fn suggests(&self, start: &str) -> String {
        let hints = self.stderr.lines().filter(|line| line.starts_with("hint: "));
        let mut literals = hints.flat_map(|hint| hint.split('`'));
        literals.find(|literal| literal.starts_with(start)).expect(&self.stderr).into()
    }

    pub fn text(&self) -> String {
        self.stdout.trim().into()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Dropping it kills it, with all that it started.
pub struct Running {
    child: Child,
    script: String,
    logs: [PathBuf; 2],
}

impl Running {
    pub(super) fn start(mut command: Command, script: &str, logs: [PathBuf; 2]) -> Self {
        let [stdout, stderr] = logs.each_ref().map(|path| std::fs::File::create(path).unwrap());
        // Tests that were started in the background inherit a SIGINT that is ignored.
        let heed_interrupts = || {
            // SAFETY: `signal` may be called between `fork` and `exec`.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: as above.
        unsafe { command.pre_exec(heed_interrupts) };
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, script: script.into(), logs }
    }

    fn so_far(&self, code: Option<i32>) -> Outcome {
        let [stdout, stderr] = self
            .logs
            .each_ref()
            .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into());
        Outcome { script: self.script.clone(), code, stdout, stderr }
    }

    /// What it has printed once `text` is among it.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> Outcome {
        wait_until(|| self.so_far(None).has(text) || self.is_done());
        self.so_far(None).says(text)
    }

    pub fn is_done(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }

    pub fn finish(mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        self.so_far(code)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_done() {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(180), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
