use mlstore_store::GcOptions;

use super::{App, output};
use crate::error::Result;
use crate::{build, words};

/// Delete what no project, shell or build needs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore gc --all --dry-run")]
pub struct Gc {
    /// Also delete what was used in the last 30 days
    #[arg(long)]
    all: bool,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

impl Gc {
    pub fn run(&self, app: &App) -> Result<()> {
        let collected = build::collect_garbage(
            &app.store,
            app.settings,
            GcOptions { all: self.all, dry_run: self.dry_run },
        )?;
        collected.removed.iter().try_for_each(|record| output::line(&record.spec))?;
        let (verb, count) = (
            if self.dry_run { "would delete" } else { "deleted" },
            words::count(collected.removed.len(), "package"),
        );
        app.reporter.note(&format!(
            "{verb} {count}, and {} of unused files, downloads and kept work; {} kept",
            words::size(collected.bytes),
            collected.kept.len()
        ));
        if collected.blobs_deferred {
            app.reporter.note("an install is running, so their files are freed by the next `gc`");
        }
        Ok(())
    }
}
