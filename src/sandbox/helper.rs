//! The process between mlstore and a confined command. It outlives all that the command starts.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::{Job, seatbelt};
use crate::error::{Context, Result};

/// Returns the exit code. `parent` is the process whose death ends the job.
pub fn run(description: &Path, parent: &str) -> Result<u8> {
    let job: Job = serde_json::from_slice(&fs_err::read(description)?)?;
    let parent = Pid::from_raw(parent.parse()?);
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    if !job.interactive {
        // Away from the terminal, so that Ctrl-C cannot stop the clean-up, nor a script type there.
        process::setsid()?;
    }
    match job.backend {
        #[cfg(target_os = "linux")]
        super::Backend::Namespaces => {
            super::namespaces::run(&job, &description.with_file_name("root"), parent)
        }
        #[cfg(target_os = "linux")]
        super::Backend::Landlock => super::landlock::run(&job, parent),
        _ => seatbelt::run(&job, parent),
    }
}

/// `None` when the job only tries the sandbox out.
pub fn command(job: &Job, before: &[String]) -> Option<Command> {
    let mut words = before.iter().chain(&job.command);
    let mut command = Command::new(words.next()?);
    command.args(words).env_clear().envs(&job.env).current_dir(Path::new("/").join(&job.folder));
    // SAFETY: `fcntl` is safe to call between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            // What mlstore's own caller left open is no business of the script.
            (3..1024).for_each(|descriptor| {
                _ = libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC)
            });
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
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
        as u8
}

/// Kills `child` once `parent` has died, however it died.
pub fn tie(child: Pid, parent: Option<Pid>) {
    std::thread::spawn(move || {
        while process::getppid() == parent {
            std::thread::sleep(Duration::from_millis(50));
        }
        let _ = process::kill_process(child, Signal::KILL);
    });
}
