use crate::context::Context;
use crate::error::Result;
use crate::lock::{self, Request};
use crate::model::Spec;
use crate::realise::{Options, Realiser};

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
    pub fn run(&self, context: &Context) -> Result<u8> {
        let plan = lock::plan(context, Request::new(std::slice::from_ref(&self.spec)))?;
        let _hold = context.hold(&plan)?;
        let realiser = Realiser::new(context, &plan, Options::default());
        let status = realiser.debug(&plan[plan.roots[0]], &self.command)?;
        Ok(status.code().unwrap_or(1) as u8)
    }
}
