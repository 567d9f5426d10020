use std::path::PathBuf;

use super::arguments::ForPlatform;
use crate::context::Context;
use crate::error::Result;
use crate::lock::{self, Request};
use crate::model::Spec;
use crate::{realise, words};

/// Download every pinned file, so that later builds need no network
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore fetch zstd@1.5.2 --to usb/sources")]
pub struct Fetch {
    /// Packages; by default, the project's
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    #[command(flatten)]
    platform: ForPlatform,
    /// Also copy the files here, under their own names
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Take the files from here, whatever their names
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Fail if a lock is missing or stale
    #[arg(long)]
    locked: bool,
}

impl Fetch {
    pub fn run(&self, context: &Context) -> Result<()> {
        let request = Request { locked: self.locked, ..self.platform.request(&self.specs) };
        let plan = lock::plan(context, request)?;
        let _hold = context.hold(&plan)?;
        let downloads = realise::prefetch(context, &plan, self.from.as_deref())?;
        if let Some(folder) = &self.to {
            realise::copy_downloads(&context.downloader, &downloads, folder)?;
        }
        let count = words::count(downloads.len(), "file");
        context.reporter.note(&format!("{count} downloaded and checked"));
        Ok(())
    }
}
