use crate::cache::{self, Address, Cache, Policy};
use crate::cli::output;
use crate::context::Context;
use crate::error::Result;
use crate::{units, words};

/// Delete old and damaged packages from a cache, and the files that none needs
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mlstore cache gc s3://team-cache --max-age 90d --max-size 200GB \
                  --dry-run"
)]
pub struct Gc {
    #[arg(value_name = "URL")]
    cache: Address,
    /// Delete what was pushed longer ago: 90d, 12h, 2w
    #[arg(long, value_name = "AGE", value_parser = units::parse_seconds)]
    max_age: Option<u64>,
    /// Delete the oldest until the rest fits: 200GB, 500MB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    max_size: Option<u64>,
    /// Keep these whatever their age: a spec, the start of a key, or a signer
    #[arg(long, value_name = "WHAT")]
    keep: Vec<String>,
    /// Delete these, and what needs them, even if pinned
    #[arg(long, value_name = "WHAT")]
    drop: Vec<String>,
    /// Remove a pin that `cache push --pin` made
    #[arg(long, value_name = "NAME")]
    unpin: Vec<String>,
    /// Also hash every pack, to find damage
    #[arg(long)]
    verify: bool,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

impl Gc {
    pub fn run(&self, context: &Context) -> Result<()> {
        let [keep, drop, unpin] = [&self.keep, &self.drop, &self.unpin].map(Vec::clone);
        let policy = Policy {
            max_age_seconds: self.max_age,
            max_bytes: self.max_size,
            keep,
            drop,
            unpin,
            verify: self.verify,
            dry_run: self.dry_run,
        };
        let collected = cache::collect(
            &Cache::open(self.cache.clone(), context.settings, true),
            &policy,
            context.reporter,
        )?;
        collected.removed.iter().try_for_each(output::line)?;
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        let count = words::count(collected.removed.len(), "package");
        let freed = words::size(collected.freed_bytes);
        let kept = words::size(collected.kept_bytes);
        context
            .reporter
            .note(&format!("{verb} {count} ({freed}); {} kept ({kept})", collected.kept));
        Ok(())
    }
}
