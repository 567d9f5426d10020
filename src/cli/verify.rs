use mlstore_store::{Damage, Store};

use super::terminal::Terminal;
use super::{App, output};
use crate::binary::signature;
use crate::build::Options;
use crate::error::{Result, bail};
use crate::report::Reporter;
use crate::settings::Settings;
use crate::words;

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
            true => Store::open_moved(&settings.home, signature::sign)?.0,
            false => Store::open(&settings.home, signature::sign)?,
        };
        let mut report = store.verify()?;
        report.damage.iter().try_for_each(show)?;
        if self.repair {
            let mut lost = Vec::new();
            for damage in &report.damage {
                if !store.repair(damage)? {
                    lost.push(damage);
                }
            }
            store.settle()?;
            if !report.damage.is_empty() {
                remake(&App::open(settings, terminal)?, &lost)?;
                terminal
                    .note(&format!("repaired {}", words::count(report.damage.len(), "package")));
                report = store.verify()?;
            }
        }
        if !report.damage.is_empty() {
            bail!("{} damaged", words::count(report.damage.len(), "package"); "run `mlstore verify --repair`");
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

/// Makes again, from the recipes that they were made with, the packages whose bytes are gone.
fn remake(app: &App, lost: &[&Damage]) -> Result<()> {
    for damage in lost {
        let _lock = app.store.lock_key(&damage.key, || ())?;
        app.store.remove(&damage.key)?;
    }
    let records = app.store.records()?;
    let missing =
        records.iter().flat_map(|record| &record.references).map(|reference| reference.key);
    for key in lost.iter().map(|damage| damage.key).chain(missing) {
        if app.store.record(&key)?.is_some() {
            continue;
        }
        match crate::plan::recall(&app.store, &key)? {
            Some(plan) => drop(app.realise(&plan, Options::default())?),
            None => app.reporter.warn(&format!("deleted {key}, whose recipe is not known here; the next `build` that needs it makes it again")),
        }
    }
    Ok(())
}
