//! `completions` and `man`, both made from the definitions of the arguments.

use clap_complete::Shell;

use super::output;
use crate::error::Result;

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore completions zsh > ~/.zfunc/_mlstore")]
pub struct Completions {
    shell: Shell,
}

/// Print the man page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore man --to ~/.local/share/man/man1")]
pub struct Man {
    /// Write a page for every command into this folder
    #[arg(long, value_name = "DIR")]
    to: Option<std::path::PathBuf>,
}

/// The generators would offer the hidden commands too, and take their `__` for a separator.
fn public(all: clap::Command) -> clap::Command {
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let top = clap::Command::new("mlstore")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(visible);
    top.about(all.get_about().cloned().unwrap_or_default())
        .long_about(all.get_long_about().cloned().unwrap_or_default())
}

/// Has the script offer the project's tasks after `run`. It asks for them each time.
fn with_tasks(shell: Shell, script: String) -> String {
    const TASKS: &str = "mlstore run 2> /dev/null | cut -d ' ' -f 1";
    match shell {
        Shell::Bash => format!(
            "{}_mlstore_with_tasks() {{\n  _mlstore \"$@\"\n  \
             if [[ $3 == run && $2 != -* ]]; then\n    \
             COMPREPLY=($(compgen -W \"$({TASKS})\" -- \"$2\"))\n  fi\n}}\n",
            script.replace("-F _mlstore ", "-F _mlstore_with_tasks ")
        ),
        Shell::Zsh => {
            let tasks = format!("(run)\n(( CURRENT != 2 )) || compadd -- $({TASKS})\n_arguments");
            script.replacen("(run)\n_arguments", &tasks, 1)
        }
        Shell::Fish => {
            let after_run = "'__fish_mlstore_using_subcommand run'";
            script + &format!("complete -c mlstore -n {after_run} -a \"({TASKS})\"\n")
        }
        _ => script,
    }
}

impl Completions {
    pub fn run(&self, all: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public(all), "mlstore", &mut script);
        output::bytes(with_tasks(self.shell, String::from_utf8(script)?).as_bytes())
    }
}

impl Man {
    pub fn run(&self, all: clap::Command) -> Result<()> {
        if let Some(folder) = &self.to {
            mlstore_store::files::create_folder(folder)?;
            return Ok(clap_mangen::generate_to(public(all), folder)?);
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(public(all)).render(&mut page)?;
        output::bytes(&page)
    }
}
