//! `cache …`, `export` and `import`.

pub mod bundle;
mod gc;
mod keys;
pub mod push;
mod serve;

use super::App;
use crate::error::Result;

/// Share packages with a team
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  mlstore cache keygen team.key\n  mlstore cache push --to s3://team-cache --key team.key"
)]
pub enum Cache {
    Keygen(keys::Keygen),
    Trust(keys::Accept),
    Untrust(keys::Revoke),
    Push(push::Push),
    Serve(serve::Serve),
    Gc(gc::Gc),
}

impl Cache {
    pub fn run(&self, app: &App) -> Result<()> {
        match self {
            Self::Keygen(command) => command.run(app),
            Self::Trust(command) => command.run(app),
            Self::Untrust(command) => command.run(app),
            Self::Push(command) => command.run(app),
            Self::Serve(command) => command.run(app),
            Self::Gc(command) => command.run(app),
        }
    }
}
