//! Starts the user's shell so that the environment is set after their own start-up files.
//!
//! Those files often reorder `PATH`, and on macOS a system shell drops `DYLD_*` as it starts.

use std::io::{self, IsTerminal};

use std::path::{Path, PathBuf};
use std::process::Command;

use super::scripts::keep;
use super::syntax::Dialect;
use crate::error::{Result, WithContext};
use crate::model::Variables;
use crate::settings;

/// The first argument with which a starting shell asks mlstore for its variables.
pub const ACTIVATE_COMMAND: &str = "__activate";
/// It is set in every shell that mlstore opens, to the label in its prompt.
pub const SHELL_VARIABLE: &str = "MLSTORE_SHELL";
const ENVIRONMENT_VARIABLE: &str = "MLSTORE_ACTIVATE";

/// `label` goes in the prompt. The caller sets the environment's own variables.
pub fn user_shell(variables: &Variables, label: &str, home: &Path) -> Result<Command> {
    let program = settings::path("SHELL").unwrap_or_else(|| "/bin/sh".into());
    let mut command = Command::new(&program);
    // A prompt is expanded, so only plain characters may reach it.
    let label: String =
        label.chars().filter(|c| c.is_alphanumeric() || "-._@+ ".contains(*c)).take(40).collect();
    command.env(SHELL_VARIABLE, &label);
    let Some(dialect) = Dialect::of_program(&program) else {
        command.env("PS1", format!("({label}) $ "));
        return Ok(command);
    };
    command.env(ENVIRONMENT_VARIABLE, serde_json::to_string(variables)?);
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
        .exports(&serde_json::from_str::<Variables>(&text)?.over(|name| std::env::var_os(name))))
}
