//! Running the machine's own `git`.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result, bail};
use crate::words;

/// Whoever owns a repository can put commands in its settings.
const NO_COMMANDS: [&str; 4] = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"];

pub struct Git(Command);

impl Git {
    /// With the user's settings, which say how servers are reached. It runs in `repository`.
    pub fn for_transport(repository: &Path) -> Self {
        let mut command = Command::new("git");
        // A hook of another repository may have started mlstore.
        for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            command.env_remove(name);
        }
        command.env("GIT_DIR", repository).env("GIT_TERMINAL_PROMPT", "0").args(NO_COMMANDS);
        command.current_dir(repository.parent().unwrap_or(repository));
        Self(command)
    }

    /// With none of the user's settings, so that everybody gets the same answer.
    pub fn plain(repository: &Path) -> Self {
        let Self(mut command) = Self::for_transport(repository);
        for name in ["GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS", "GIT_DEFAULT_HASH"] {
            command.env_remove(name);
        }
        for name in ["GIT_CONFIG_GLOBAL", "HOME", "XDG_CONFIG_HOME"] {
            command.env(name, "/dev/null");
        }
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
        command.env("GIT_TEMPLATE_DIR", "").env("GIT_ALLOW_PROTOCOL", "file");
        Self(command)
    }

    pub fn with(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(variable, value);
        self
    }

    /// What it prints when it is given `input`.
    pub fn feed(mut self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        let output = self.0.args(arguments).stdin(file).output();
        let output = output.map_err(|cause| {
            Error::new(format!("cannot run `git`: {cause}")).hint("install git")
        })?;
        if !output.status.success() {
            bail!("{}", words::printable(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(output.stdout)
    }

    pub fn run(self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(arguments, &[])?).trim().into())
    }
}
