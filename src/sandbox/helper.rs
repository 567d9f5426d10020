//! The process between mlstore and a confined command. It outlives all that the command starts.

use std::path::Path;

use rustix::process::{self, Pid};

#[cfg(target_os = "linux")]
use super::job::Backend;
use super::job::Job;
use super::seatbelt;
use crate::error::Result;

/// Returns the exit code. `parent` is the process whose death ends the job.
pub fn run(description: &Path, parent: &str) -> Result<u8> {
    let job: Job = serde_json::from_slice(&fs_err::read(description)?)?;
    let parent = Pid::from_raw(parent.parse()?);
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    if !job.interactive {
        // The helper leaves the terminal, so that Ctrl-C cannot stop the clean-up and a script
        // cannot type there.
        process::setsid()?;
    }
    match job.backend {
        #[cfg(target_os = "linux")]
        Backend::Namespaces => {
            super::namespaces::run(&job, &description.with_file_name("root"), parent)
        }
        #[cfg(target_os = "linux")]
        Backend::Landlock => super::landlock::run(&job, parent),
        _ => seatbelt::run(&job, parent),
    }
}
