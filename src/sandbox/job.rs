//! What a sandbox is to run and what it may see, and starting the helper process that runs it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use mlstore_store::files;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::host::Tool;
use crate::stop;

/// The first argument that makes mlstore the helper.
pub const HELPER_COMMAND: &str = "__sandbox";
/// How long a silent job may run on after mlstore was told to stop.
const STOP_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    Namespaces,
    Landlock,
    Seatbelt,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        }
    }

    /// Whether a folder can appear at another path than its own.
    pub fn mounts(self) -> bool {
        self == Self::Namespaces
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    /// The same as `source`, unless the back end mounts.
    pub target: PathBuf,
    pub writable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub backend: Backend,
    pub mounts: Vec<Mount>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where the command starts.
    pub folder: PathBuf,
    /// The prefix with the shell and the basic tools, at the path where the command sees it.
    pub system: Option<PathBuf>,
    /// Whether all of its tools are in `/bin` and `/usr/bin` too, under a back end that mounts.
    pub usual_paths: bool,
    /// Libraries that the loader finds if nothing else has them, as on an ordinary Linux. A back
    /// end that cannot mount shows the host's of the same names.
    pub system_libraries: Vec<PathBuf>,
    pub network: bool,
    /// Whether the command keeps the terminal.
    pub interactive: bool,
}

/// Lets a job read and run the system's own programs. On macOS every job can.
pub fn show_host_system(job: &mut Job) {
    let folders =
        ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"];
    let found = folders.map(PathBuf::from).into_iter().filter(|path| path.exists());
    if job.backend != Backend::Seatbelt {
        // First, since a home may lie below one of them.
        let mounts =
            found.map(|path| Mount { source: path.clone(), target: path, writable: false });
        job.mounts.splice(..0, mounts);
    }
}

impl Job {
    /// It runs nothing, and sees nothing.
    pub fn empty(backend: Backend) -> Self {
        Self {
            backend,
            mounts: Vec::new(),
            command: Vec::new(),
            env: BTreeMap::new(),
            folder: PathBuf::new(),
            system: None,
            usual_paths: false,
            system_libraries: Vec::new(),
            network: false,
            interactive: false,
        }
    }

    /// Lets the job read `path` where it lies.
    pub fn show(&mut self, path: &Path) {
        self.mounts.push(Mount { source: path.into(), target: path.into(), writable: false });
    }

    /// Lets the job run one of Apple's tools. The programs of that name in `/usr/bin` only ask
    /// `xcrun` for the real ones, so those come before them on `PATH`.
    pub fn offer_tool(&mut self, tool: Tool) {
        self.show(&tool.folder);
        for (name, value) in tool.env {
            self.env.entry(name).or_insert(value);
        }
        let path = self.env.entry("PATH".into()).or_default();
        let mut folders = Vec::from_iter(path.split_terminator(':'));
        let at = folders.iter().position(|folder| *folder == "/usr/bin").unwrap_or(folders.len());
        folders.splice(at..at, tool.programs.iter().map(String::as_str));
        *path = folders.join(":");
    }

    /// Writes the job to a file in `scratch`, and gives the command that starts the helper on it.
    pub(super) fn helper(&self, scratch: &Path) -> Result<Command> {
        let description = scratch.join("job.json");
        let mut file = files::writable().truncate(true).open(&description)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        // On Linux this is still the running program after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(program);
        command
            .env_clear()
            .arg(HELPER_COMMAND)
            .arg(description)
            .arg(std::process::id().to_string());
        Ok(command)
    }

    /// Writes all output to `log`, and shows `watch` each line. The job's mounts must not include
    /// `scratch`.
    pub fn run(
        &self,
        scratch: &Path,
        log: &mut dyn Write,
        watch: &dyn Fn(&str),
    ) -> Result<ExitStatus> {
        let (mut output, writer) = std::io::pipe()?;
        let mut child = self
            .helper(scratch)?
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let mut buffer = [0; 1 << 14];
        let mut line = Vec::new();
        let mut logged = Ok(());
        loop {
            if stop::is_asked() {
                let _ = process::kill_process(Pid::from_child(&child), Signal::TERM);
                child.wait()?;
                bail!("it was told to stop");
            }
            match poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&STOP_INTERVAL)) {
                Ok(0) | Err(Errno::INTR) => continue,
                outcome => outcome?,
            };
            let read @ 1.. = output.read(&mut buffer)? else { break };
            // Reading goes on after a full disk, so that the script does not block.
            logged = logged.and_then(|()| log.write_all(&buffer[..read]));
            for &byte in &buffer[..read] {
                match byte {
                    b'\n' | b'\r' => watch(&String::from_utf8_lossy(&std::mem::take(&mut line))),
                    _ if line.len() < 4096 => line.push(byte),
                    _ => {}
                }
            }
        }
        let status = child.wait()?;
        Ok(logged.map(|()| status)?)
    }

    pub fn run_on_terminal(&self, scratch: &Path) -> Result<ExitStatus> {
        Ok(Self { interactive: true, ..self.clone() }.helper(scratch)?.status()?)
    }
}
