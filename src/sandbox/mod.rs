//! Runs a program so that it sees only what it is given, and leaves no process behind.
//!
//! mlstore starts itself again as a helper, because namespaces need a process with one thread.

mod helper;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod namespaces;
mod seatbelt;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use mlstore_store::files;
use serde::{Deserialize, Serialize};

pub use helper::run as run_helper;

use crate::error::{Error, Result, bail};
use crate::model::Os;
use crate::settings::{self, Settings};

/// The first argument that makes mlstore the helper.
pub const HELPER_COMMAND: &str = "__sandbox";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    Namespaces,
    Landlock,
    Seatbelt,
}

impl Backend {
    const STRONGEST_FIRST: [Self; 3] = [Self::Namespaces, Self::Landlock, Self::Seatbelt];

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

    /// The one that the settings name, else the strongest that works here.
    pub fn choose(settings: &Settings, scratch: &Path) -> Result<Self> {
        let wanted = settings.sandbox.as_deref();
        let is_native =
            |backend: &Self| (*backend == Self::Seatbelt) == (settings.machine.os == Os::Darwin);
        let native = Self::STRONGEST_FIRST.into_iter().filter(is_native);
        let mut problems = String::new();
        for backend in
            native.clone().filter(|backend| wanted.is_none_or(|name| name == backend.name()))
        {
            match backend.probe(scratch) {
                Ok(()) => return Ok(backend),
                Err(error) => problems += &format!("\n  {}: {error}", backend.name()),
            }
        }
        if let (Some(name), true) = (wanted, problems.is_empty()) {
            bail!(
                "this system has no sandbox `{name}`";
                "unset `MLSTORE_SANDBOX`, or use {}", crate::words::quoted(native.map(Self::name))
            );
        }
        let remedy = match settings.machine.os {
            Os::Linux => "allow user namespaces, or use Linux 6.2 or later with Landlock on",
            Os::Darwin => "sandboxes do not nest on macOS: start mlstore from a plain terminal",
        };
        bail!("no sandbox works here, and scripts never run unconfined{problems}"; "{remedy}")
    }

    /// Sets the sandbox up, and runs nothing in it.
    fn probe(self, scratch: &Path) -> Result<()> {
        let (mounts, command, env, folder, system) = Default::default();
        let job = Job {
            backend: self,
            mounts,
            command,
            env,
            folder,
            system,
            network: false,
            interactive: false,
        };
        let output = job.helper(scratch)?.stdin(Stdio::null()).output()?;
        match output.status.success() {
            true => Ok(()),
            false => Err(Error::new(
                String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: "),
            )),
        }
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
    /// The base set, as the command sees it.
    pub system: Option<PathBuf>,
    pub network: bool,
    /// It keeps the terminal.
    pub interactive: bool,
}

/// Lets a job reach the network as this process does: through its proxy, trusting its CAs.
pub fn open_network(job: &mut Job) {
    job.network = true;
    let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    for name in proxies.into_iter().flat_map(|name| [name.into(), name.to_lowercase()]) {
        job.env.extend(settings::variable(&name).map(|value| (name, value)));
    }
    let usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/cert.pem",
    ];
    let mut bundles = settings::path("SSL_CERT_FILE").into_iter().chain(usual.map(PathBuf::from));
    if let Some(bundle) = bundles.find_map(|path| std::fs::canonicalize(path).ok()) {
        for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO"] {
            job.env.insert(name.into(), bundle.display().to_string());
        }
        job.mounts.push(Mount { source: bundle.clone(), target: bundle, writable: false });
    }
}

impl Job {
    fn helper(&self, scratch: &Path) -> Result<Command> {
        let description = scratch.join("job.json");
        files::writable()
            .truncate(true)
            .open(&description)?
            .write_all(&serde_json::to_vec(self)?)?;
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

    /// Writes all output to `log`, and shows `watch` each line. `scratch` must be out of its reach.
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
        while let read @ 1.. = output.read(&mut buffer)? {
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
