//! Getting every file that a plan pins, so that realising it later needs no network.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use mlstore_store::{Digest, files};

use super::realiser::Realiser;
use super::survey::Options;
use crate::compile::fetch_step;
use crate::context::Context;
use crate::error::Result;
use crate::model::{Download, Fetched};
use crate::net::Downloader;
use crate::plan::Plan;

/// Returns the files. Those that the folder `from` has, under whatever name, are taken from there.
pub fn prefetch(context: &Context, plan: &Plan, from: Option<&Path>) -> Result<Vec<Download>> {
    let downloader = &context.downloader;
    let nodes: Vec<_> = plan.reachable().into_iter().map(|id| &plan[id]).collect();
    let mut downloads = Vec::new();
    for node in &nodes {
        downloads.extend(downloader.with_published_hashes(&node.recipe, true)?.downloads());
    }
    if let Some(folder) = from {
        let pinned = nodes.iter().flat_map(|node| node.pinned_files());
        let wanted = pinned.chain(downloads.clone()).map(|file| file.sha256).collect();
        take_from(downloader, folder, &wanted)?;
    }
    let mut seen = HashSet::new();
    downloads.retain(|file| seen.insert(file.sha256));
    downloader.fetch_all("the plan", &downloads)?;

    let realiser = Realiser::new(context, plan, Options::default());
    for node in nodes.iter().filter(|node| node.recipe.manifest.fetch.is_some()) {
        let id = node.id();
        if node.recipe.builds_on() == context.settings.machine
            || fetch_step::listed(&context.store, node).is_some()
        {
            downloads.extend(realiser.fetch_step(node)?.iter().map(Fetched::download));
        } else {
            context.reporter.warn(&format!("the fetch step of {id} runs only on its own platform"));
        }
    }
    Ok(downloads)
}

fn take_from(downloader: &Downloader, folder: &Path, wanted: &HashSet<Digest>) -> Result<()> {
    for item in walkdir::WalkDir::new(folder) {
        let path = item?.into_path();
        if path.is_file() && wanted.contains(&Digest::of_file(&path)?) {
            downloader.adopt(&path)?;
        }
    }
    Ok(())
}

/// Copies files that were downloaded into `folder`, under their own names.
pub fn copy_downloads(
    downloader: &Downloader,
    downloads: &[Download],
    folder: &Path,
) -> Result<()> {
    files::create_folder(folder)?;
    let mut taken_names = BTreeMap::new();
    for file in downloads {
        let mut place = folder.join(&file.name);
        let holder = taken_names.entry(&file.name);
        let holder = *holder.or_insert_with(|| Digest::of_file(&place).unwrap_or(file.sha256));
        // Another file of that name, ours or the user's, is never overwritten.
        if holder != file.sha256 {
            place = folder.join(format!("{}-{}", file.sha256.short(), file.name));
        }
        let mut draft = files::draft(&place, &[], 0o644)?;
        std::io::copy(&mut fs_err::File::open(downloader.path(&file.sha256))?, &mut draft)?;
        draft.persist(&place)?;
    }
    Ok(())
}
