//! The `[fetch]` step. It may reach the network, so only what the source vouches for is kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, RelPath, Store, files};

use super::runner::Runner;
use super::{log, sources};
use crate::archive::{self, Declared};
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::model::{Fetched, Script};
use crate::net::{Access, Downloader, Outlet};
use crate::plan::Node;
use crate::project::Sources;
use crate::words;

/// The files of the node's fetch step, if a lock or an earlier run lists them.
pub fn listed(store: &Store, node: &Node) -> Option<Vec<Fetched>> {
    let of_earlier_run = || {
        let bytes = std::fs::read(list_path(store, node)).ok()?;
        serde_json::from_slice(&bytes).ok()
    };
    node.observed().and_then(|observed| observed.fetched.clone()).or_else(of_earlier_run)
}

/// The key of a project's Python package changes with every edit, and its crates only with Cargo's
/// files.
fn list_path(store: &Store, node: &Node) -> PathBuf {
    let of_cargo_files = || {
        let sources =
            Sources::at(&node.recipe.own_folder().filter(|_| node.recipe.kind().is_wheel())?)
                .ok()?;
        let tree = sources.hash(|path| files::name(path).starts_with("Cargo.")).ok()?;
        Some(Digest::of(format!("{} {}", node.id(), tree.digest())))
    };
    store.file(Folder::Fetched, of_cargo_files().unwrap_or(node.key))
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
    files::write_atomically(&list_path(store, node), serde_json::to_vec(&list)?)?;
    Ok(list)
}

fn run_script(runner: &Runner, node: &Node, script: &Script) -> Result<Vec<Fetched>> {
    let Context { store, downloader, reporter, .. } = runner.context;
    let scratch = store.scratch()?;
    let work_folder = runner.create_work_folder(node, scratch.path())?;
    let (sources, staging) = sources::check_out(runner, node, &work_folder, None)?;
    let folder = work_folder.join("fetched");
    files::create_folder(&folder)?;
    let (mut job, _views) =
        runner.build_job(node, script, &work_folder, node.prefix.as_str(), false)?;
    let own = store.scratch()?;
    let outlet =
        Outlet::open(&mut job, Access::default(), runner.context.settings.timeout, own.path())?;
    log::run(runner.context, node, log::Stage::Fetch, &job)
        .map_err(|error| outlet.failure().into_iter().fold(error, Error::hint))?;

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
