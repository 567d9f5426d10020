//! Progress and messages on standard error: bars on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::error::Error;
use crate::parallel::locked;
use crate::report::{Reporter, Task};
use crate::{settings, words};

/// How often a log that is no terminal hears from a running script.
const PLAIN_INTERVAL: Duration = Duration::from_secs(15);

pub struct Terminal {
    verbose: bool,
    draws: bool,
    bars: OnceLock<MultiProgress>,
    /// The packages whose tasks get no line of their own.
    grouped: Mutex<Vec<String>>,
}

impl Terminal {
    pub fn new(verbose: bool) -> Self {
        let draws = io::stderr().is_terminal()
            && settings::variable("TERM").is_some_and(|name| name != "dumb");
        Self { verbose, draws, bars: OnceLock::new(), grouped: Mutex::default() }
    }

    fn print(&self, text: &str) {
        // With standard error gone, there is nobody left to tell.
        let write =
            || drop(io::stderr().write_all(format!("{}\n", words::printable(text)).as_bytes()));
        self.bars.get().map_or_else(write, |bars| bars.suspend(write));
    }

    pub fn error(&self, error: &Error) {
        self.print(&format!("error: {error}"));
        error.hints().iter().for_each(|hint| self.print(&format!("hint: {hint}")));
    }
}

impl Reporter for Terminal {
    fn note(&self, message: &str) {
        self.print(message);
    }

    fn warn(&self, message: &str) {
        self.print(&format!("warning: {message}"));
    }

    fn start_group(&self, label: &str, members: Vec<String>) -> Box<dyn Task + '_> {
        locked(&self.grouped).extend(members);
        self.start(label, None)
    }

    fn start(&self, label: &str, bytes: Option<u64>) -> Box<dyn Task + '_> {
        let bar = self.draws.then(|| {
            let template = match bytes {
                Some(_) => {
                    "{elapsed:>4} [{bar:20}] {decimal_bytes}/{decimal_total_bytes} {wide_msg}"
                }
                None => "{elapsed:>4} {wide_msg}",
            };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = self
                .bars
                .get_or_init(MultiProgress::new)
                .add(ProgressBar::new(bytes.unwrap_or_default()));
            bar.set_style(style.progress_chars("=> "));
            bar.set_message(label.to_string());
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        match (&bar, bytes) {
            (Some(_), _) => {}
            _ if !self.verbose && locked(&self.grouped).iter().any(|name| label.contains(name)) => {
            }
            (None, Some(bytes @ 1..)) => self.print(&format!("{label} ({})", words::size(bytes))),
            (None, _) => self.print(label),
        }
        let started = Instant::now();
        Box::new(Running {
            terminal: self,
            label: label.into(),
            bar,
            started,
            last_line: started.into(),
            status: Mutex::default(),
        })
    }
}

struct Running<'a> {
    terminal: &'a Terminal,
    label: String,
    bar: Option<ProgressBar>,
    started: Instant,
    last_line: Mutex<Instant>,
    status: Mutex<String>,
}

impl Task for Running<'_> {
    fn advance(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.inc(bytes));
    }

    fn grow(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.inc_length(bytes));
    }

    fn set_status(&self, status: String) {
        *locked(&self.status) = format!(" [{status}]");
    }

    fn output(&self, line: &str) {
        let label = format!("{}{}", self.label, locked(&self.status));
        let short = || words::printable(line.trim()).chars().take(160).collect::<String>();
        if self.terminal.verbose {
            self.terminal.print(line);
        } else if line.trim().is_empty() {
        } else if let Some(bar) = &self.bar {
            bar.set_message(format!("{label}: {}", short()));
        } else if locked(&self.last_line).elapsed() > PLAIN_INTERVAL {
            *locked(&self.last_line) = Instant::now();
            self.terminal.print(&format!(
                "{label} ({}): {}",
                words::duration(self.started.elapsed()),
                short()
            ));
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
        if self.started.elapsed()
            > if self.bar.is_some() { Duration::from_secs(1) } else { PLAIN_INTERVAL }
        {
            self.terminal.print(&format!(
                "{} took {}",
                self.label,
                words::duration(self.started.elapsed())
            ));
        }
    }
}

/// Says for whom a lock is waiting.
pub fn tell_of_wait(wait: mlstore_store::Wait) {
    let holder = match wait.holder {
        Some((process, command)) => format!("`{command}` (process {process})"),
        None => "another mlstore".into(),
    };
    Terminal::new(false)
        .note(&format!("waiting for {holder}, which has locked `{}`", wait.path.display()));
}
