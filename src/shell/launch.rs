//! Starts the user's shell so that the environment is set after their own start-up files.
//!
//! Those files often reorder `PATH`, and on macOS a system shell drops `DYLD_*` as it starts.

use std::io::{self, IsTerminal};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use mlstore_store::{Digest, Folder, files};

use super::{Dialect, Environment};
use crate::error::{Context, Result, bail};
use crate::settings;

/// The first argument with which a starting shell asks mlstore for its variables.
pub const ACTIVATE_COMMAND: &str = "__activate";
const ENVIRONMENT_VARIABLE: &str = "MLSTORE_ACTIVATE";

/// `label` goes in the prompt. The caller sets the environment's own variables.
pub fn user_shell(environment: &Environment, label: &str, home: &Path) -> Result<Command> {
    let program = settings::path("SHELL").unwrap_or_else(|| "/bin/sh".into());
    let mut command = Command::new(&program);
    // A prompt is expanded, so only plain characters may reach it.
    let label: String =
        label.chars().filter(|c| c.is_alphanumeric() || "-._@+ ".contains(*c)).take(40).collect();
    command.env("MLSTORE_SHELL", &label);
    let Some(dialect) = Dialect::of_program(&program) else {
        command.env("PS1", format!("({label}) $ "));
        return Ok(command);
    };
    command.env(ENVIRONMENT_VARIABLE, serde_json::to_string(environment)?);
    command.env("MLSTORE_PROGRAM", std::env::current_exe()?);
    let mut redirect = |name: &str, value: PathBuf| {
        command.envs(std::env::var_os(name).map(|users| (format!("MLSTORE_USER_{name}"), users)));
        command.env(name, value);
    };
    match dialect {
        Dialect::Bash => {
            let file = keep(home, &[("bashrc", include_str!("start.bash"))])?.join("bashrc");
            if io::stdin().is_terminal() && io::stderr().is_terminal() {
                command.arg("--rcfile").arg(file);
            } else {
                redirect("BASH_ENV", file);
            }
        }
        Dialect::Zsh => {
            let files = [
                (".zshenv", include_str!("start.zshenv")),
                (".zshrc", include_str!("start.zshrc")),
            ];
            redirect("ZDOTDIR", keep(home, &files)?);
        }
        Dialect::Fish => drop(command.args(["--init-command", include_str!("start.fish")])),
    }
    Ok(command)
}

pub fn activation(dialect: Dialect) -> Result<Vec<u8>> {
    let text =
        settings::variable(ENVIRONMENT_VARIABLE).context(|| "only `mlstore shell` calls this")?;
    Ok(dialect
        .exports(&serde_json::from_str::<Environment>(&text)?.over(|name| std::env::var_os(name))))
}

/// A folder, named by its content, that holds `scripts`. One that is wrong there is written again.
pub(super) fn keep(home: &Path, scripts: &[(&str, &str)]) -> Result<PathBuf> {
    let name =
        Digest::of(scripts.iter().flat_map(|(name, text)| [*name, *text]).collect::<String>());
    let write = |parent: PathBuf| -> io::Result<PathBuf> {
        let folder = parent.join(name.short());
        for (name, text) in scripts {
            let path = folder.join(name);
            let is_program = path.metadata().is_ok_and(|found| found.mode() & 0o100 != 0);
            if !is_program || std::fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
                files::draft(&path, text.as_bytes(), 0o755)?.persist(&path)?;
            }
        }
        Ok(folder)
    };
    write(home.join(Folder::Scripts.name())).or_else(|_| Ok(write(private_temporary_folder()?)?))
}

/// For a home that is read-only or full. It is the same each time, so that nothing piles up.
fn private_temporary_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("mlstore-scripts-{user}"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = fs_err::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        bail!(
            "the home cannot be written, and `{}` is not yours alone", folder.display();
            "point `TMPDIR` at a folder of your own"
        );
    }
    Ok(folder)
}
