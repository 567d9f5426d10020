use mlstore_store::{Damage, Folder, files};

use super::output;
use super::terminal::Terminal;
use crate::error::{Result, bail};
use crate::plan::Plan;
use crate::realise::{self, Options};
use crate::report::Reporter;
use crate::settings::Settings;
use crate::{context, words};

const PROBLEMS_SHOWN: usize = 10;

/// Hash the store again, and name each damaged package
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore verify --repair")]
pub struct Verify {
    /// Restore damaged packages from the store, a download, a cache or a build
    #[arg(long)]
    repair: bool,
}

impl Verify {
    pub fn run(&self, settings: &Settings, terminal: &Terminal) -> Result<()> {
        let store = match self.repair {
            true => context::open_moved_store(settings)?,
            false => context::open_store(settings)?,
        };
        crate::parallel::start_pool()?;
        let mut report = store.verify()?;
        report.damage.iter().try_for_each(show)?;
        if self.repair {
            // Nothing tells whether Python's own files are whole, and it makes them again.
            store.entries(Folder::Bytecode)?.iter().try_for_each(|path| files::remove(path))?;
            let found = report.damage.len();
            let remake = |plan: &Plan, damaged| {
                let options = Options { damaged, ..Options::default() };
                realise::realise(&super::open_context(settings, terminal)?, plan, options).map(drop)
            };
            report = realise::repair(&store, report, &remake, terminal)?;
            if found > 0 && report.damage.is_empty() {
                terminal.note(&format!("repaired {}", words::count(found, "package")));
            }
            report.damage.iter().try_for_each(show)?;
        }
        if !report.damage.is_empty() {
            bail!(
                "{} damaged", words::count(report.damage.len(), "package");
                "run `mlstore verify --repair`"
            );
        }
        terminal.note(&format!(
            "{} with {}: no damage",
            words::count(report.packages, "package"),
            words::count(report.files, "file")
        ));
        Ok(())
    }
}

fn show(damage: &Damage) -> Result<()> {
    output::line(
        damage.record.as_ref().map_or(damage.key.to_string(), |record| record.spec.clone()),
    )?;
    damage
        .problems
        .iter()
        .take(PROBLEMS_SHOWN)
        .try_for_each(|problem| output::line(format!("  {problem}")))?;
    match damage.problems.len().saturating_sub(PROBLEMS_SHOWN) {
        0 => Ok(()),
        more => output::line(format!("  and {more} more")),
    }
}
