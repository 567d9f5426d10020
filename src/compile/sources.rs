//! A recipe's conda set, sources and patches, joined into one tree.

use std::cell::Cell;
use std::io::Read;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::{PLACEHOLDER, Replace};
use mlstore_store::{Entry, RelPath, Staging, Tree, files};

use super::compiles::Trusted;
use super::runner::Runner;
use crate::archive::{self, Unpacker, patch};
use crate::catalogue::local_files;
use crate::error::{Result, WithContext, bail};
use crate::model::{Download, Edge, Location, Recipe, Source};
use crate::net::{CONNECTIONS, Downloader};
use crate::plan::{Node, NodeId, Plan};
use crate::project::{Sources, inputs};
use crate::report::Reporter;
use crate::{conda, parallel};

/// A package's files as they came out of its sources or its script, before the fix-up.
pub struct RawPackage<'a> {
    pub tree: Tree,
    /// It holds the files that the store lacks.
    pub staging: Staging<'a>,
    /// Where the script ran, as it saw it. `None` if there was no script.
    pub build_folder: Option<String>,
    /// The names of the compilers and Pythons that the script ran with.
    pub tools: Vec<String>,
    /// It, or a dependency, comes from a resumed build.
    pub resumed: bool,
    pub trusted: Trusted,
}

/// Puts the sources in a work folder, and returns them with the staging that holds them. If the
/// folder has `old` sources, only what differs is written.
pub(super) fn check_out<'a>(
    runner: &Runner<'a>,
    node: &Node,
    work_folder: &Path,
    old: Option<&Tree>,
) -> Result<(Tree, Staging<'a>)> {
    let context = runner.context;
    let _task = context.reporter.start(&format!("unpacking the sources of {}", node.id()), None);
    let staging = context.store.stage()?;
    let sources = assemble(runner.plan, node, &context.downloader, &staging)?;
    let root = work_folder.join("source");
    match old {
        Some(old) => staging.update_checkout(old, &sources, &root, &runner.seen_store()?)?,
        None => staging.check_out(&sources, &root, &runner.seen_store()?)?,
    }
    Ok((sources, staging))
}

pub fn assemble(
    plan: &Plan,
    node: &Node,
    downloader: &Downloader,
    staging: &Staging,
) -> Result<Tree> {
    let recipe = &downloader.with_published_hashes(&node.recipe, true)?;
    let manifest = &recipe.manifest;
    let task = downloader.task(&recipe.spec.to_string(), &recipe.downloads());
    // What `layout.remove` would drop need not be written, unless a script or patch comes first.
    let keep = |path: &str| manifest.build.is_some() || manifest.layout.keeps(path);
    let mut tree =
        conda::install(recipe, &node.prefix, downloader, task.as_deref(), staging, &keep)?;

    let read = |source: &Source| {
        let download = match &source.location {
            Location::Path(_) | Location::Project(_) => {
                let (listed, place) = stage_local(recipe, source, staging, downloader.reporter)?;
                return read_local(source, listed, place, staging);
            }
            Location::Remote(_) | Location::Published(_) | Location::Git(_) => {
                recipe.download_of(source).context(|| "a source has no hash")?
            }
        };
        let file = downloader.fetch(&download, task.as_deref())?;
        let _slot = archive::wait_for_core();
        let keep = |path: &RelPath| !source.patches.is_empty() || keep(&placed(source, path));
        read_file(&file, &download, source, staging, &keep)
    };
    let parts = parallel::map(&manifest.source, CONNECTIONS, read)?;
    for (source, mut part) in manifest.source.iter().zip(parts) {
        for name in &source.patches {
            for (_, blob) in local_files::stage(recipe, name, staging)?.files() {
                patch::apply(&staging.read(blob)?, &mut part, staging)
                    .context(|| format!("the patch `{name}` does not apply"))?;
            }
        }
        for (path, mut entry) in part {
            if source.substitute {
                substitute(&mut entry, plan, node, staging)?;
            }
            tree.insert(placed(source, &path).parse()?, entry)?;
        }
    }
    Ok(tree)
}

/// The files of a source that lies beside the manifest or in the project, and that place.
pub fn stage_local(
    recipe: &Recipe,
    source: &Source,
    staging: &Staging,
    reporter: &dyn Reporter,
) -> Result<(Tree, Option<PathBuf>)> {
    if let Some(folder) = &recipe.copies {
        let number = recipe.manifest.source.iter().position(|other| other == source);
        let folder = folder.join(number.unwrap_or_default().to_string());
        let top = files::list(&folder)?.pop().context(|| "its sources were not sent")?;
        let add = |path: &Path, executable| staging.add(fs_err::File::open(path)?, executable);
        return Ok((Tree::from_folder(if top.is_dir() { &top } else { &folder }, add)?, Some(top)));
    }
    match (&source.location, &recipe.project) {
        (Location::Path(path), _) => {
            let place = recipe.folder.as_ref().map(|folder| folder.join(path));
            Ok((local_files::stage(recipe, path, staging)?, place))
        }
        (Location::Project(source), Some(project)) => {
            let (mut sources, tree) = inputs::stage(project, source, staging)?;
            sources.data.retain(|path| !path.ends_with("mlstore.toml"));
            if !sources.data.is_empty() {
                reporter.note(&format!(
                    "{} is made without {}; only `git add` makes such files count",
                    recipe.spec,
                    sources.names(&sources.data)
                ));
            }
            Ok((tree, Some(sources.top)))
        }
        _ => bail!("`{}` needs the files of its project", recipe.spec; "build it in that project"),
    }
}

/// Fails if `start`, or anything that it is made with, has sources that a clone would lack.
pub fn refuse_untracked(plan: &Plan, start: &[NodeId]) -> Result<()> {
    for id in plan.closure(start, &Edge::ALL) {
        local_files::folders(&plan[id].recipe)?.iter().try_for_each(Sources::refuse_untracked)?;
    }
    Ok(())
}

/// Where a file of the source lies in the joined tree.
fn placed(source: &Source, path: &RelPath) -> String {
    source.dest.as_ref().map_or_else(|| path.to_string(), |dest| format!("{dest}/{path}"))
}

/// `listed` is the content of the file or folder at `place`.
fn read_local(
    source: &Source,
    listed: Tree,
    place: Option<PathBuf>,
    staging: &Staging,
) -> Result<Tree> {
    // A file that is built in lies nowhere.
    let found = place.as_ref().map(|it| files::optional(fs_err::metadata(it))).transpose()?;
    let file = place.filter(|_| found.flatten().is_some_and(|it| it.is_file()));
    if let (Some(file), Some((name, blob))) = (file, listed.files().next()) {
        let download = Download::new(vec![name.to_string()], blob.digest);
        if source.unpack && download.is_named_as_archive() {
            return read_file(&file, &download, source, staging, &|_| true);
        }
    }
    let mut tree = Tree::default();
    for (path, entry) in listed {
        let mut parts = path.as_str().splitn(source.strip.saturating_add(1), '/');
        if let Some(stripped) = parts.nth(source.strip) {
            tree.insert(stripped.parse()?, entry)?;
        }
    }
    Ok(tree)
}

/// An archive's content, or any other file as it is.
fn read_file(
    file: &Path,
    download: &Download,
    source: &Source,
    staging: &Staging,
    keep: &dyn Fn(&RelPath) -> bool,
) -> Result<Tree> {
    let name = &download.name;
    if source.unpack {
        let has_entries = Cell::new(false);
        let keep = |path: &RelPath| {
            has_entries.set(true);
            keep(path)
        };
        match Unpacker::unpack(file, name, staging, source.strip_in_archive(), &keep)? {
            Some(tree) if tree.is_empty() && !has_entries.get() => bail!(
                "nothing is left of `{name}` with `strip = {}`", source.strip;
                "lower `strip`"
            ),
            Some(tree) => return Ok(tree),
            None if download.is_named_as_archive() || source.strip > 0 => bail!(
                "`{name}` is not a tar, zip or deb archive";
                "keep it as it is with `unpack = false`"
            ),
            None => {}
        }
    }
    archive::single_file(file, name, staging)
}

/// Turns `@out@` into the prefix, and `@NAME@` into that of a run dependency.
fn substitute(entry: &mut Entry, plan: &Plan, node: &Node, staging: &Staging) -> Result<()> {
    let Entry::File(blob) = entry else { return Ok(()) };
    let pair =
        |name: &str, node: &Node| (format!("@{name}@"), format!("{PLACEHOLDER}/{}", node.prefix));
    let mut pairs = vec![pair("out", node)];
    for other in node.needs(&[Edge::Run]) {
        pairs.push(pair(&plan[other].id().name, &plan[other]));
    }
    let mut content: Box<dyn Read> = Box::new(staging.open(blob)?);
    for (from, to) in &pairs {
        content = Box::new(Replace::new(content, from, to));
    }
    *blob = staging.add(content, blob.executable)?;
    Ok(())
}
