//! A recipe's conda set, sources and patches, joined into one tree.

use std::io::Read;
use std::path::Path;

use mlstore_store::relocate::{PLACEHOLDER, Replace};
use mlstore_store::{Entry, PrefixName, RelPath, Staging, Tree};

use super::archive::{Unpacker, is_program};
use super::{Fetcher, conda_install, decompress, patch};
use crate::error::{Context, Result, bail};
use crate::manifest::{Download, Location, Recipe, Source};
use crate::parallel;

/// The prefix that a tree is for.
pub struct Destination<'a> {
    pub prefix: &'a PrefixName,
    /// The prefixes of its run dependencies, by name.
    pub dependencies: Vec<(&'a str, &'a PrefixName)>,
}

pub fn assemble(
    recipe: &Recipe,
    destination: &Destination,
    fetcher: &Fetcher,
    staging: &Staging,
) -> Result<Tree> {
    let recipe = &fetcher.with_published_hashes(recipe, true)?;
    let (label, downloads) = (recipe.spec.to_string(), recipe.downloads());
    let task = fetcher.task(&label, &downloads);
    // What `layout.remove` would drop need not be written, unless a script or patch comes first.
    let manifest = &recipe.manifest;
    let keep = |path: &str| manifest.build.is_some() || manifest.layout.keeps(path);
    let mut tree = conda_install::install(
        recipe,
        destination.prefix,
        fetcher,
        task.as_deref(),
        staging,
        &keep,
    )?;
    let parts =
        parallel::map(&manifest.source, super::download::CONNECTIONS, |source| {
            match &source.location {
                Location::Path(path) => local(recipe, source, path, staging),
                _ => {
                    let download =
                        &recipe.download_of(source).context(|| "a source has no hash")?;
                    let file = fetcher.fetch(download, task.as_deref())?;
                    let _slot = fetcher.unpackers.take();
                    let keep =
                        |path: &RelPath| !source.patches.is_empty() || keep(&placed(source, path));
                    of_file(&file, download, source, staging, &keep)
                }
            }
        })?;
    for (source, mut part) in manifest.source.iter().zip(parts) {
        for name in &source.patches {
            for (_, blob) in
                recipe.read_path(name, &|bytes, runs| staging.add(bytes, runs))?.files()
            {
                patch::apply(&staging.read(blob)?, &mut part, staging)
                    .context(|| format!("the patch `{name}` does not apply"))?;
            }
        }
        for (path, mut entry) in part {
            if source.substitute {
                substitute(&mut entry, destination, staging)?;
            }
            tree.insert(placed(source, &path).parse()?, entry)?;
        }
    }
    Ok(tree)
}

fn placed(source: &Source, path: &RelPath) -> String {
    source.dest.as_ref().map_or_else(|| path.to_string(), |dest| format!("{dest}/{path}"))
}

fn local(recipe: &Recipe, source: &Source, path: &RelPath, staging: &Staging) -> Result<Tree> {
    let listed = recipe.read_path(path, &|bytes, runs| staging.add(bytes, runs))?;
    let file = recipe.folder.as_ref().map(|folder| folder.join(path)).filter(|file| file.is_file());
    if let (Some(file), Some((_, blob))) = (file, listed.files().next()) {
        let download = Download::new(vec![path.to_string()], blob.digest);
        if source.unpack && download.is_named_as_archive() {
            return of_file(&file, &download, source, staging, &|_| true);
        }
    }
    let mut tree = Tree::default();
    for (path, entry) in listed {
        if let Some(rest) =
            path.as_str().splitn(source.strip.saturating_add(1), '/').nth(source.strip)
        {
            tree.insert(rest.parse()?, entry)?;
        }
    }
    Ok(tree)
}

fn of_file(
    file: &Path,
    download: &Download,
    source: &Source,
    staging: &Staging,
    keep: &dyn Fn(&RelPath) -> bool,
) -> Result<Tree> {
    let name = &download.name;
    if source.unpack {
        let seen = std::cell::Cell::new(false);
        let keep = |path: &RelPath| {
            seen.set(true);
            keep(path)
        };
        match Unpacker::unpack(file, name, staging, source.strip, &keep)? {
            Some(tree) if tree.is_empty() && !seen.get() => {
                bail!("nothing is left of `{name}` with `strip = {}`", source.strip; "lower `strip`")
            }
            Some(tree) => return Ok(tree),
            None if download.is_named_as_archive() || source.strip > 0 => bail!(
                "`{name}` is not a tar, zip or deb archive"; "keep it as it is with `unpack = false`"
            ),
            None => {}
        }
    }
    let (start, content) = decompress::peek(fs_err::File::open(file)?, 4)?;
    let mut tree = Tree::default();
    tree.insert(name.parse()?, Entry::File(staging.add(content, is_program(&start))?))?;
    Ok(tree)
}

/// Turns `@out@` into the prefix, and `@NAME@` into that of a run dependency.
fn substitute(entry: &mut Entry, destination: &Destination, staging: &Staging) -> Result<()> {
    let Entry::File(blob) = entry else { return Ok(()) };
    let names =
        [("out", destination.prefix)].into_iter().chain(destination.dependencies.iter().copied());
    let pairs: Vec<_> = names
        .map(|(name, prefix)| (format!("@{name}@"), format!("{PLACEHOLDER}/{prefix}")))
        .collect();
    let mut content: Box<dyn Read> = Box::new(staging.open(blob)?);
    for (from, to) in &pairs {
        content = Box::new(Replace::new(content, from, to));
    }
    *blob = staging.add(content, blob.executable)?;
    Ok(())
}
