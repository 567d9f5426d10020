use mlstore_store::GcOptions;

use super::output;
use crate::context::Context;
use crate::error::Result;
use crate::{gc, words};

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
    pub fn run(&self, context: &Context) -> Result<()> {
        let collected = gc::collect(context, GcOptions { all: self.all, dry_run: self.dry_run })?;
        collected.removed.iter().try_for_each(|record| output::line(&record.spec))?;
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        let count = words::count(collected.removed.len(), "package");
        context.reporter.note(&format!(
            "{verb} {count}, and {} of unused files, downloads and kept work; {} kept",
            words::size(collected.bytes),
            collected.kept.len()
        ));
        if !collected.damaged.is_empty() {
            let count = words::count(collected.damaged.len(), "damaged package");
            context.reporter.warn(&format!("{count} kept\nhint: run `mlstore verify --repair`"));
        }
        if collected.blobs_deferred {
            context
                .reporter
                .note("an install is running, so their files are freed by the next `gc`");
        }
        Ok(())
    }
}
