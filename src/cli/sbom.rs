use super::arguments::ForPlatform;
use super::output;
use crate::context::Context;
use crate::environment;
use crate::error::Result;
use crate::lock::{self, Request};
use crate::model::{Edge, Spec};

/// Print a CycloneDX bill of materials: packages, their sources, hashes and licences
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore sbom zstd@1.5.2 > zstd.cdx.json")]
pub struct Sbom {
    /// Packages; by default, the project's
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    #[command(flatten)]
    platform: ForPlatform,
    /// Also list what they are built and checked with
    #[arg(long)]
    all: bool,
}

impl Sbom {
    pub fn run(&self, context: &Context) -> Result<()> {
        let request = Request { read_only: true, ..self.platform.request(&self.specs) };
        let plan = lock::plan(context, request)?;
        let kinds = if self.all { &Edge::ALL[..] } else { &[Edge::Run] };
        output::json(&environment::sbom(context, &plan, kinds)?)
    }
}
