//! Pinned conda archives → one tree, the same on any host. No link script is run.

use std::cmp::Reverse;

use mlstore_store::relocate::{PLACEHOLDER, Replace, pad};
use mlstore_store::{Entry, PrefixName, RelPath, Staging, Tree};
use rayon::prelude::*;
use serde::Deserialize;

use crate::archive::{self, Unpacker};
use crate::error::{Context, Result, bail};
use crate::model::{Recipe, python_series};
use crate::net::{CONNECTIONS, Downloader};
use crate::parallel;
use crate::python;
use crate::report::Task;

const METADATA: [&str; 4] =
    ["info/paths.json", "info/index.json", "info/link.json", "info/has_prefix"];
/// What `info/has_prefix` means when it gives a path alone.
const OLD_PLACEHOLDER: &str = "/opt/anaconda1anaconda2anaconda3";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    paths: Vec<Listed>,
    noarch: serde_json::Value,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "_path")]
    path: String,
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

pub fn install(
    recipe: &Recipe,
    prefix: &PrefixName,
    downloader: &Downloader,
    task: Option<&dyn Task>,
    staging: &Staging,
    keep: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Tree> {
    let mut pins: Vec<_> = recipe.conda_pins().iter().collect();
    // The largest takes longest, so it starts first.
    pins.sort_by_key(|pin| Reverse(pin.size));
    let is_wanted = |path: &RelPath| match path.as_str().split('/').next() {
        Some("info") => METADATA.contains(&path.as_str()),
        Some("site-packages" | "python-scripts") => true,
        _ => keep(path.as_str()),
    };
    let width = if task.is_some() { CONNECTIONS } else { 1 }.max(parallel::cores());
    let mut parts = parallel::map(&pins, width, |pin| {
        let tree = archive::remembered(&pin.sha256, staging, &is_wanted, |keep| {
            let file = downloader.fetch(&pin.download(), task)?;
            let _slot = archive::wait_for_core();
            let name = pin.path.file_name();
            Unpacker::unpack(&file, name, staging, 0, keep)?
                .context(|| format!("`{name}` is not a conda package"))
        });
        Ok((pin.package(), tree?))
    })?;
    parts.sort_by_key(|(package, _)| *package);
    let python = parts.iter().find(|((name, _), _)| *name == "python");
    let python = python.map(|((_, version), _)| python_series(version));
    let installer = Installer { staging, prefix, python };
    let installed = parts.into_par_iter().map(|((name, _), part)| {
        installer.place(part).context(|| format!("cannot install the conda package `{name}`"))
    });
    let mut tree = Tree::default();
    for (path, entry) in installed.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        // As in conda, a package may put files under another's link to a folder.
        let parent =
            path.parent().and_then(|parent| Some(tree.resolve(parent.as_str())?.0.clone()));
        let path = parent.map_or(Ok(path.clone()), |parent| parent.join(path.file_name()))?;
        let is_there = entry == Entry::Folder && tree.get(path.as_str()).is_some();
        if keep(path.as_str()) && !is_there {
            tree.insert(path, entry)?;
        }
    }
    if let Some(version) = &installer.python {
        python::settle_bytecode(&mut tree, &format!("lib/python{version}/site-packages"), staging)?;
    }
    Ok(tree)
}

struct Installer<'a> {
    staging: &'a Staging<'a>,
    prefix: &'a PrefixName,
    /// The set's Python, as `3.9`.
    python: Option<String>,
}

impl Installer<'_> {
    fn read(&self, tree: &Tree, path: &str) -> Result<Option<Vec<u8>>> {
        match tree.get(path) {
            Some(Entry::File(blob)) => Ok(Some(self.staging.read(blob)?)),
            _ => Ok(None),
        }
    }

    fn metadata(&self, tree: &Tree, path: &str) -> Result<Metadata> {
        let bytes = self.read(tree, path)?;
        bytes.map_or(Ok(Metadata::default()), |bytes| {
            serde_json::from_slice(&bytes).context(|| path)
        })
    }

    fn place(&self, mut part: Tree) -> Result<Vec<(RelPath, Entry)>> {
        self.relocate(&mut part)?;
        let is_python = self.metadata(&part, "info/index.json")?.noarch == "python";
        let entry_points = self.metadata(&part, "info/link.json")?.noarch["entry_points"].take();
        part.remove(&"info".parse()?);
        if !is_python {
            return Ok(part.into_iter().collect());
        }
        let version =
            self.python.as_ref().context(|| "it is Python code, and the set has no Python")?;
        let mut entries = Vec::new();
        for (path, entry) in part {
            let path = match path.as_str().split('/').next() {
                Some("site-packages") => format!("lib/python{version}/{path}").parse()?,
                Some("python-scripts") => {
                    path.as_str().replacen("python-scripts", "bin", 1).parse()?
                }
                _ => path,
            };
            entries.push((path, entry));
        }
        let interpreter = format!("{PLACEHOLDER}/{}/bin/python{version}", self.prefix);
        for line in entry_points.as_array().into_iter().flatten().filter_map(|line| line.as_str()) {
            let (name, script) = python::entry_point(line, &interpreter)?;
            entries.push((name, Entry::File(self.staging.add_bytes(script.as_bytes(), true)?)));
        }
        Ok(entries)
    }

    fn relocate(&self, part: &mut Tree) -> Result<()> {
        let mut listed = self.metadata(part, "info/paths.json")?.paths;
        if listed.is_empty() {
            let text = String::from_utf8(self.read(part, "info/has_prefix")?.unwrap_or_default())?;
            for mut words in text.lines().filter_map(shlex::split) {
                let (Some(path), file_mode) = (words.pop(), words.pop()) else { continue };
                let prefix_placeholder = words.pop().or(Some(OLD_PLACEHOLDER.into()));
                listed.push(Listed { path, prefix_placeholder, file_mode });
            }
        }
        let rewritten = listed.par_iter().filter_map(|item| {
            match (&item.prefix_placeholder, part.get(&item.path)) {
                (Some(theirs), Some(Entry::File(blob))) => Some((item, theirs, blob)),
                _ => None,
            }
        });
        let rewritten = rewritten.map(|(item, theirs, blob)| {
            let mut ours = format!("{PLACEHOLDER}/{}", self.prefix);
            if item.file_mode.as_deref() == Some("binary") {
                if theirs.len() < ours.len() {
                    bail!("`{}` has room for a prefix of only {} bytes", item.path, theirs.len(); "use a newer build of it");
                }
                let store = pad(PLACEHOLDER, theirs.len() - self.prefix.as_str().len());
                ours = format!("{store}{}", self.prefix);
            }
            let content = Replace::new(self.staging.open(blob)?, theirs, &ours);
            Ok((item.path.parse()?, Entry::File(self.staging.add(content, blob.executable)?)))
        });
        for (path, entry) in rewritten.collect::<Result<Vec<_>>>()? {
            part.insert(path, entry)?;
        }
        Ok(())
    }
}
