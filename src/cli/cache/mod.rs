//! `cache …`, `export` and `import`.

pub mod bundle;
mod gc;
mod keys;
pub mod push;
mod serve;

use crate::context::Context;
use crate::error::Result;

/// Share packages with a team
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  mlstore cache keygen ~/team.key\n  \
                  mlstore cache push --to s3://team-cache --key ~/team.key")]
pub enum Cache {
    Keygen(keys::Keygen),
    Trust(keys::Accept),
    Untrust(keys::Revoke),
    Push(push::Push),
    Serve(serve::Serve),
    Gc(gc::Gc),
}

impl Cache {
    pub fn run(&self, context: &Context) -> Result<()> {
        match self {
            Self::Keygen(command) => command.run(context),
            Self::Trust(command) => command.run(context),
            Self::Untrust(command) => command.run(context),
            Self::Push(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::Gc(command) => command.run(context),
        }
    }
}
