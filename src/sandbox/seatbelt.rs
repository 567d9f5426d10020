//! macOS's `sandbox-exec`.

use std::os::unix::process::CommandExt;

use rustix::process::{self, Pid, Signal};

use super::child;
use super::job::Job;
use crate::error::Result;

const PROGRAM: &str = "/usr/bin/sandbox-exec";
const SYSTEM_RULES: &str = include_str!("seatbelt.sb");
const NETWORK_RULES: &str = include_str!("seatbelt_network.sb");

pub fn run(job: &Job, parent: Option<Pid>) -> Result<u8> {
    let mut words = vec![PROGRAM.into(), "-p".into(), profile(job)?];
    if job.command.is_empty() {
        words.push("/usr/bin/true".into());
    }
    let Some(mut command) = child::command(job, &words) else { return Ok(0) };
    if !job.interactive {
        command.process_group(0);
    }
    let child = child::spawn(&mut command)?;
    child::kill_with_parent(child, parent);
    let code = child::wait_for(child);
    // The call fails once the group is empty.
    while process::kill_process_group(child, Signal::KILL).is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    code
}

fn profile(job: &Job) -> Result<String> {
    let mut profile = String::from(SYSTEM_RULES);
    for item in &job.mounts {
        // Rules see paths with their links resolved.
        let path = serde_json::to_string(&fs_err::canonicalize(&item.source)?)?;
        let access = if item.writable { "file-read* file-write*" } else { "file-read*" };
        profile += &format!("(allow {access} file-map-executable process-exec (subpath {path}))\n");
    }
    if job.network {
        profile += NETWORK_RULES;
    }
    if job.interactive {
        profile += "(allow file-read* file-write* file-ioctl (regex #\"^/dev/tty\"))\n";
    }
    Ok(profile)
}
