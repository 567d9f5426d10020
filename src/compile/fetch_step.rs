//! The `[fetch]` step. It may reach the network, so only what the source vouches for is kept.

use std::collections::BTreeMap;
use std::path::Path;

use mlstore_store::{Digest, Folder, RelPath, Store, files};

use super::runner::Runner;
use super::{log, sources};
use crate::archive::{self, Declared};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::model::{Fetched, Script};
use crate::net::Downloader;
use crate::plan::Node;
use crate::{sandbox, words};

/// The files of the node's fetch step, if a lock or an earlier run lists them.
pub fn listed(store: &Store, node: &Node) -> Option<Vec<Fetched>> {
    let of_earlier_run = || {
        let bytes = std::fs::read(store.file(Folder::Fetched, node.key)).ok()?;
        serde_json::from_slice(&bytes).ok()
    };
    node.observed().and_then(|observed| observed.fetched.clone()).or_else(of_earlier_run)
}

/// Downloads the listed files from their own addresses. `None` if the script has to run for them.
pub fn download_listed(context: &Context, node: &Node) -> Result<Option<Vec<Fetched>>> {
    let offline = context.settings.offline;
    match listed(&context.store, node) {
        Some(list) => match download(&context.downloader, node, &list) {
            Ok(()) => Ok(Some(list)),
            Err(error) if offline || error.is_local() => Err(error),
            Err(_) => Ok(None),
        },
        None if offline => bail!(
            "its fetch step has not run yet, and mlstore is offline";
            "run `mlstore fetch {}` with a network", node.id()
        ),
        None => Ok(None),
    }
}

fn download(downloader: &Downloader, node: &Node, list: &[Fetched]) -> Result<()> {
    let downloads: Vec<_> = list.iter().map(Fetched::download).collect();
    downloader.fetch_all(&node.id().to_string(), &downloads).map(drop)
}

/// Runs the script, whose dependencies are in the store, and brings its files among the downloads.
pub fn run(runner: &Runner, node: &Node, script: &Script) -> Result<Vec<Fetched>> {
    let Context { store, downloader, .. } = runner.context;
    let found = run_script(runner, node, script)?;
    // The recorded list stands, whatever the script brings today.
    let list = listed(store, node).unwrap_or(found);
    download(downloader, node, &list)?;
    files::write_atomically(&store.file(Folder::Fetched, node.key), serde_json::to_vec(&list)?)?;
    Ok(list)
}

fn run_script(runner: &Runner, node: &Node, script: &Script) -> Result<Vec<Fetched>> {
    let Context { store, downloader, reporter, .. } = runner.context;
    let scratch = store.scratch()?;
    let work_folder = runner.create_work_folder(node, scratch.path())?;
    let (sources, staging) = sources::check_out(runner, node, &work_folder, None)?;
    let folder = work_folder.join("fetched");
    files::create_folder(&folder)?;
    let (mut job, _views) = runner.build_job(node, script, &work_folder, node.prefix.as_str())?;
    sandbox::open_network(&mut job);
    log::run(runner.context, node, log::Stage::Fetch, &job)?;

    let mut declared = Declared::default();
    declared.read_tree(&sources, &staging)?;
    for text in script.env.values().chain([&script.script]) {
        declared.read_text(text);
    }
    let mut undeclared = hash_files(&folder)?;
    let mut kept = Vec::<Fetched>::new();
    for searched in 0.. {
        for (path, sha256) in undeclared.extract_if(.., |_, sha256| declared.has(sha256)) {
            downloader.adopt(&folder.join(&path))?;
            kept.push(Fetched { path, sha256, url: declared.addresses(&sha256) });
        }
        // An archive that the source pins may pin others in its turn.
        let Some(next) = kept.get(searched).filter(|_| !undeclared.is_empty()) else { break };
        if let Ok(Some(tree)) = archive::unpack(&downloader.path(&next.sha256), &staging) {
            declared.read_tree(&tree, &staging)?;
        }
    }
    if !undeclared.is_empty() {
        reporter.warn(&format!(
            "dropped {} of the fetch step, whose SHA-256 the source does not declare: {}",
            words::count(undeclared.len(), "file"),
            words::quoted(undeclared.keys().take(5))
        ));
    }
    kept.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(kept)
}

/// The files that a script left under `folder`, but for empty ones. No link is followed.
fn hash_files(folder: &Path) -> Result<BTreeMap<RelPath, Digest>> {
    files::make_accessible(folder)?;
    let mut hashes = BTreeMap::new();
    for item in walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(1) {
        let item = item?;
        if item.file_type().is_file() && item.metadata()?.len() > 0 {
            let path = RelPath::from_path(item.path().strip_prefix(folder)?)?;
            hashes.insert(path, Digest::of_file(item.path())?);
        }
    }
    Ok(hashes)
}

/// Copies the files to where the build script finds them, as `$fetched`.
pub(super) fn place(downloader: &Downloader, list: &[Fetched], work_folder: &Path) -> Result<()> {
    let folder = work_folder.join("fetched");
    files::remove(&folder)?;
    files::create_folder(&folder)?;
    for file in list {
        let place = folder.join(&file.path);
        files::create_folder(place.parent().unwrap_or(&folder))?;
        fs_err::copy(downloader.path(&file.sha256), &place)?;
        files::set_mode(&place, 0o644)?;
    }
    Ok(())
}
