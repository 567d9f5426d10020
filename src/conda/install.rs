//! Pinned conda archives → one tree, the same on any host.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use mlstore_store::relocate::{PLACEHOLDER, pad};
use mlstore_store::{Blob, Entry, PrefixName, RelPath, Staging, Tree};
use rattler_conda_types::package::{FileMode, HasPrefixEntry, IndexJson, PackageFile, PathsJson};
use rayon::prelude::*;

use super::{link_scripts, order};
use crate::archive::{self, Unpacker};
use crate::clashes::Clashes;
use crate::error::{Result, WithContext, bail};
use crate::model::{CondaPin, Recipe, python_series};
use crate::net::{CONNECTIONS, Downloader};
use crate::parallel;
use crate::python;
use crate::report::Task;

const METADATA: [&str; 4] =
    ["info/paths.json", "info/index.json", "info/link.json", "info/has_prefix"];

/// Unpacks the packages that `recipe` pins into one tree, with the paths that `keep` accepts.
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
    let mut order = Vec::new();
    if recipe.follows_dependency_order() {
        let needs = parts.iter().map(|(it, part)| Ok((it.0.to_string(), needs_of(part, staging)?)));
        order = order::dependencies_first(needs.collect::<Result<_>>()?);
        parts.sort_by_cached_key(|((name, _), _)| order.iter().position(|other| other == name));
    }
    let python = parts.iter().find(|((name, _), _)| *name == "python");
    let python =
        python.map(|((_, version), part)| SetPython::of(version, part, staging)).transpose()?;
    let installer = Installer { staging, prefix, python };
    let installed = parts.into_par_iter().map(|((name, _), part)| {
        let files = installer.place(part);
        let files = files.context(|| format!("cannot install the conda package `{name}`"))?;
        Ok(files.into_iter().map(move |(path, entry)| (name, path, entry)))
    });
    let mut tree = Tree::default();
    let mut owners = HashMap::new();
    let mut clashes = Clashes::default();
    for (name, path, entry) in installed.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        // As in conda, a package may put files under another's link to a folder.
        let path = match path.parent().and_then(|parent| tree.resolve(parent.as_str())) {
            Some((real_parent, _)) => real_parent.join(path.file_name())?,
            None => path,
        };
        let is_there = entry == Entry::Folder && tree.get(path.as_str()).is_some();
        if keep(path.as_str()) && !is_there {
            let earlier = tree.insert(path.clone(), entry.clone())?;
            if let Some(loser) = owners.insert(path.clone(), name)
                && earlier != Some(entry)
            {
                clashes.add(name, loser, path.as_str());
            }
        }
    }
    for warning in clashes.warnings() {
        let advice = match recipe.follows_dependency_order() {
            true => "",
            false => {
                "\nhint: the lock has them go by name; after `mlstore update` they go as in conda"
            }
        };
        downloader.reporter.warn(&format!("{}: {warning}{advice}", recipe.spec));
    }
    link_scripts::settle(&mut tree, &recipe.manifest.conda.skip_link_scripts, &order, staging)?;
    if let Some(python) = &installer.python {
        python::settle_bytecode(&mut tree, &python.site_packages, staging)?;
    }
    Ok(tree)
}

/// The names of the packages that the unpacked `package` needs.
fn needs_of(package: &Tree, staging: &Staging) -> Result<BTreeSet<String>> {
    let index = index_of(package, staging)?;
    let specs = index["depends"].as_array().into_iter().flatten().filter_map(|it| it.as_str());
    Ok(specs.map(|spec| CondaPin::name_in(spec).into()).collect())
}

fn index_of(package: &Tree, staging: &Staging) -> Result<serde_json::Value> {
    Ok(match package.get("info/index.json") {
        Some(Entry::File(blob)) => serde_json::from_slice(&staging.read(blob)?)?,
        _ => Default::default(),
    })
}

/// The set's own Python.
struct SetPython {
    /// As `3.9`.
    series: String,
    site_packages: String,
}

impl SetPython {
    fn of(version: &str, package: &Tree, staging: &Staging) -> Result<Self> {
        let series = python_series(version);
        let index = index_of(package, staging)?;
        let stated = index["python_site_packages_path"].as_str().map(String::from);
        let site_packages = stated.unwrap_or(format!("lib/python{series}/site-packages"));
        Ok(Self { series, site_packages })
    }
}

struct Installer<'a> {
    staging: &'a Staging<'a>,
    prefix: &'a PrefixName,
    python: Option<SetPython>,
}

impl Installer<'_> {
    fn read(&self, tree: &Tree, path: &str) -> Result<Option<Vec<u8>>> {
        match tree.get(path) {
            Some(Entry::File(blob)) => Ok(Some(self.staging.read(blob)?)),
            _ => Ok(None),
        }
    }

    fn metadata<T: PackageFile>(&self, tree: &Tree) -> Result<Option<T>> {
        let path = T::package_path().to_string_lossy();
        let parsed = self.read(tree, &path)?.map(|bytes| T::from_slice(&bytes));
        parsed.transpose().context(|| path)
    }

    /// The files of one unpacked package, under the paths that they have in the prefix.
    fn place(&self, mut part: Tree) -> Result<Vec<(RelPath, Entry)>> {
        self.relocate(&mut part)?;
        let index = self.metadata::<IndexJson>(&part)?;
        let is_python = index.is_some_and(|index| index.noarch.is_python());
        let entry_points = if is_python { self.entry_points(&part)? } else { Vec::new() };
        part.remove(&"info".parse()?);
        if !is_python {
            return Ok(part.into_iter().collect());
        }
        let SetPython { series, site_packages } =
            self.python.as_ref().context(|| "it is Python code, and the set has no Python")?;
        let mut entries = Vec::new();
        for (path, entry) in part {
            let path = match path.as_str().split('/').next() {
                Some("site-packages") => {
                    path.as_str().replacen("site-packages", site_packages, 1).parse()?
                }
                Some("python-scripts") => {
                    path.as_str().replacen("python-scripts", "bin", 1).parse()?
                }
                _ => path,
            };
            entries.push((path, entry));
        }
        let interpreter = format!("{PLACEHOLDER}/{}/bin/python{series}", self.prefix);
        for line in entry_points {
            let (name, script) = python::entry_point(&line, &interpreter)?;
            entries.push((name, Entry::File(self.staging.add_bytes(script.as_bytes(), true)?)));
        }
        Ok(entries)
    }

    /// Read as plain lines, because rattler's `LinkJson` refuses one that has `[extras]`.
    fn entry_points(&self, part: &Tree) -> Result<Vec<String>> {
        let Some(bytes) = self.read(part, "info/link.json")? else { return Ok(Vec::new()) };
        let link: serde_json::Value =
            serde_json::from_slice(&bytes).context(|| "info/link.json")?;
        let lines = link["noarch"]["entry_points"].as_array().into_iter().flatten();
        Ok(lines.filter_map(|line| line.as_str().map(String::from)).collect())
    }

    /// Puts our prefix in the files that name the one that the package was built in.
    fn relocate(&self, part: &mut Tree) -> Result<()> {
        let listed = self.files_with_prefix(part)?;
        let rewritten = listed.par_iter().filter_map(|file| {
            let path = file.relative_path.to_str()?;
            let Entry::File(blob) = part.get(path)? else { return None };
            Some(self.replace_prefix(file, blob).map(|blob| (path, blob)))
        });
        for (path, blob) in rewritten.collect::<Result<Vec<_>>>()? {
            part.insert(path.parse()?, Entry::File(blob))?;
        }
        Ok(())
    }

    /// `info/paths.json` lists them. Packages from before that file have `info/has_prefix`.
    fn files_with_prefix(&self, part: &Tree) -> Result<Vec<HasPrefixEntry>> {
        let listing = self.read(part, "info/paths.json")?.map(|bytes| parse_paths(&bytes));
        let listing = listing.transpose().context(|| "info/paths.json")?;
        let Some(listing) = listing.filter(|listing| !listing.paths.is_empty()) else {
            let text = String::from_utf8(self.read(part, "info/has_prefix")?.unwrap_or_default())?;
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            return lines.map(|line| line.parse().context(|| "info/has_prefix")).collect();
        };
        let files = listing.paths.into_iter().filter_map(|entry| {
            let found = entry.prefix_placeholder?;
            Some(HasPrefixEntry {
                prefix: found.placeholder.into(),
                file_mode: found.file_mode,
                relative_path: entry.relative_path,
            })
        });
        Ok(files.collect())
    }

    fn replace_prefix(&self, file: &HasPrefixEntry, blob: &Blob) -> Result<Blob> {
        let theirs: &str = &file.prefix;
        let mut ours = format!("{PLACEHOLDER}/{}", self.prefix);
        if file.file_mode == FileMode::Binary {
            if theirs.len() < ours.len() {
                let path = file.relative_path.display();
                bail!(
                    "`{path}` has room for a prefix of only {} bytes", theirs.len();
                    "use a newer build of it"
                );
            }
            // Nothing in a binary may move, so our prefix is padded to the same length.
            let store = pad(PLACEHOLDER, theirs.len() - self.prefix.as_str().len());
            ours = format!("{store}{}", self.prefix);
        }
        Ok(self.staging.add_replaced(blob, theirs, &ours)?)
    }
}

/// To conda, a file without a `file_mode` is text. rattler would drop its placeholder in silence.
fn parse_paths(bytes: &[u8]) -> serde_json::Result<PathsJson> {
    let mut json: serde_json::Value = serde_json::from_slice(bytes)?;
    let entries = json.get_mut("paths").and_then(|paths| paths.as_array_mut());
    for entry in entries.into_iter().flatten().filter_map(|entry| entry.as_object_mut()) {
        entry.entry("file_mode").or_insert("text".into());
    }
    serde_json::from_value(json)
}

#[test]
fn a_placeholder_without_a_mode_is_in_text() {
    let entry = r#"{ "_path": "a", "path_type": "hardlink", "prefix_placeholder": "/old" }"#;
    let json = format!(r#"{{ "paths_version": 1, "paths": [{entry}] }}"#);
    let found = parse_paths(json.as_bytes()).unwrap().paths.remove(0).prefix_placeholder.unwrap();
    assert_eq!((found.placeholder.as_str(), found.file_mode), ("/old", FileMode::Text));
}
