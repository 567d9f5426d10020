//! `completions` and `man`, both made from the definitions of the arguments.

use super::output;
use crate::error::Result;

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore completions zsh > ~/.zfunc/_mlstore")]
pub struct Completions {
    shell: clap_complete::Shell,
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

impl Completions {
    pub fn run(&self, all: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public(all), "mlstore", &mut script);
        output::bytes(&script)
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
