//! Choosing the back end of the sandbox, by trying each one out.

use std::path::Path;
use std::process::Stdio;

use super::job::{Backend, Job};
use crate::error::{Error, Result, bail};
use crate::model::Os;
use crate::settings::Settings;

impl Backend {
    const STRONGEST_FIRST: [Self; 3] = [Self::Namespaces, Self::Landlock, Self::Seatbelt];

    /// Gives the back end that the settings name, or else the strongest that works here.
    pub fn choose(settings: &Settings, scratch: &Path) -> Result<Self> {
        let wanted = settings.sandbox.as_deref();
        let is_native =
            |backend: &Self| (*backend == Self::Seatbelt) == (settings.machine.os == Os::Darwin);
        let native = Self::STRONGEST_FIRST.into_iter().filter(is_native);
        let mut problems = String::new();
        let is_wanted = |backend: &Self| wanted.is_none_or(|name| name == backend.name());
        for backend in native.clone().filter(is_wanted) {
            match backend.probe(scratch) {
                Ok(()) => return Ok(backend),
                Err(error) => problems += &format!("\n  {}: {error}", backend.name()),
            }
        }
        if let Some(name) = wanted
            && problems.is_empty()
        {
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
    pub fn probe(self, scratch: &Path) -> Result<()> {
        let output = Job::empty(self).helper(scratch)?.stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let message = String::from_utf8_lossy(&output.stderr);
        Err(Error::new(message.trim().trim_start_matches("error: ")))
    }
}
