//! Starting a job's command and waiting for it, which every back end does in the same way.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::job::Job;
use crate::error::{Result, WithContext};
use crate::stop;

/// The job's command, with the words `before` in front. There is none when the job only tries
/// the sandbox out.
pub fn command(job: &Job, before: &[String]) -> Option<Command> {
    let mut words = before.iter().chain(&job.command);
    let mut command = Command::new(words.next()?);
    command.args(words).env_clear().envs(&job.env).current_dir(Path::new("/").join(&job.folder));
    // SAFETY: `fcntl` is safe to call between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            // What mlstore's own caller left open is no business of the script.
            for descriptor in 3..1024 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
    Some(command)
}

pub fn spawn(command: &mut Command) -> Result<Pid> {
    let child = command.spawn().context(|| format!("cannot start {:?}", command.get_program()))?;
    Ok(Pid::from_child(&child))
}

/// Waits for `child`, reaping any orphans on the way.
pub fn wait_for(child: Pid) -> Result<u8> {
    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == child => return Ok(exit_code(status)),
            _ => {}
        }
    }
}

fn exit_code(status: WaitStatus) -> u8 {
    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
    status.exit_status().or(by_signal).unwrap_or(1) as u8
}

/// Kills `child` once `parent` has died, however it died, or has sent SIGTERM.
pub fn kill_with_parent(child: Pid, parent: Option<Pid>) {
    let deferral = stop::defer();
    std::thread::spawn(move || {
        let _deferral = deferral;
        while process::getppid() == parent && !stop::is_asked() {
            std::thread::sleep(Duration::from_millis(50));
        }
        let _ = process::kill_process(child, Signal::KILL);
    });
}
