use super::App;
use crate::build::Options;
use crate::error::Result;
use crate::manifest::Spec;

/// Open a shell, or run a command, in the sandbox of a build that failed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore build hello --keep-failed; mlstore debug hello")]
pub struct Debug {
    /// The package whose work was kept
    spec: Spec,
    /// A command to run in place of the shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

impl Debug {
    pub fn run(&self, app: &App) -> Result<u8> {
        let plan = app.plan(std::slice::from_ref(&self.spec), false)?;
        let _hold = app.hold(&plan)?;
        let status = app.workshop(&plan, Options::default()).debug(plan.roots[0], &self.command)?;
        Ok(status.code().unwrap_or(1) as u8)
    }
}
