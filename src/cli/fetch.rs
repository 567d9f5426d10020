use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};

use super::App;
use super::app::ForPlatform;
use crate::build::Options;
use crate::error::Result;
use crate::manifest::{Download, Fetched, Platform, Spec};
use crate::words;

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
    pub fn run(&self, app: &App) -> Result<()> {
        let plan = app.plan_for(&self.specs, self.platform.get(), self.locked)?;
        let (_hold, workshop) = (app.hold(&plan)?, app.workshop(&plan, Options::default()));
        let nodes: Vec<_> = plan.reachable().into_iter().map(|index| &plan.nodes[index]).collect();
        let mut downloads = Vec::new();
        for node in &nodes {
            downloads.extend(app.fetcher.with_published_hashes(&node.recipe, true)?.downloads());
        }
        if let Some(folder) = &self.from {
            let wanted = nodes
                .iter()
                .flat_map(|node| node.pinned_files())
                .chain(downloads.clone())
                .map(|file| file.sha256)
                .collect();
            take_from(app, folder, &wanted)?;
        }
        let mut seen = HashSet::new();
        downloads.retain(|file| seen.insert(file.sha256));
        app.fetcher.fetch_all("the plan", &downloads)?;
        for node in nodes.iter().filter(|node| node.recipe.manifest.fetch.is_some()) {
            if node.id().platform == Platform::HOST || workshop.known_fetched(node).is_some() {
                downloads.extend(workshop.gather(node)?.iter().map(Fetched::download));
            } else {
                app.reporter.warn(&format!(
                    "the fetch step of {} runs only on its own platform",
                    node.id()
                ));
            }
        }
        self.to.iter().try_for_each(|folder| copy_to(app, folder, &downloads))?;
        app.reporter
            .note(&format!("{} downloaded and checked", words::count(downloads.len(), "file")));
        Ok(())
    }
}

fn take_from(app: &App, folder: &Path, wanted: &HashSet<Digest>) -> Result<()> {
    for item in walkdir::WalkDir::new(folder) {
        let path = item?.into_path();
        if path.is_file() && wanted.contains(&Digest::of_file(&path)?) {
            app.fetcher.adopt(&path)?;
        }
    }
    Ok(())
}

fn copy_to(app: &App, folder: &Path, downloads: &[Download]) -> Result<()> {
    files::create_folder(folder)?;
    let mut taken = BTreeMap::new();
    for file in downloads {
        let mut place = folder.join(&file.name);
        let holder = *taken
            .entry(&file.name)
            .or_insert_with(|| Digest::of_file(&place).unwrap_or(file.sha256));
        // Another file of that name, ours or the user's, is never overwritten.
        if holder != file.sha256 {
            place = folder.join(format!("{}-{}", file.sha256.short(), file.name));
        }
        let mut draft = files::draft(&place, &[], 0o644)?;
        std::io::copy(&mut fs_err::File::open(app.fetcher.path(&file.sha256))?, &mut draft)?;
        draft.persist(&place)?;
    }
    Ok(())
}
