use super::output;
use crate::context::Context;
use crate::error::Result;
use crate::scaffold::{self, Request};

/// Write a manifest for an archive, a git repository or a folder of the project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore new https://example.org/libfoo-1.2.tar.gz")]
pub struct New {
    /// An archive's address or path, URL.git, git+URL@REF, or a folder
    url: String,
    /// The package's name; by default, guessed from the address
    #[arg(long)]
    name: Option<String>,
    /// Its version; by default, guessed from the address
    #[arg(long)]
    version: Option<String>,
}

impl New {
    pub fn run(&self, context: &Context) -> Result<()> {
        let request = Request {
            address: &self.url,
            name: self.name.as_deref(),
            version: self.version.as_deref(),
            folder: &super::current_folder()?,
        };
        let (path, spec) = scaffold::write_manifest(context, &request)?;
        output::line(path.display())?;
        context.reporter.note(&format!("next: `mlstore build {spec}`"));
        Ok(())
    }
}
