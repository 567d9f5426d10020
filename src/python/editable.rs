//! Installing a wheel so that its code is read from the folder that it was built from.
//!
//! The wheel is an ordinary one, so this works with any build back end. Its package keeps only what
//! the build has made, and a note of where the rest lies.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, Record, RelPath, Staging, Store, Tree};

use super::wheel::Files;
use crate::error::Result;
use crate::model::Distribution;
use crate::paths::{relative, without_dots};
use crate::project::LINK_MARK;

const FINDER: &str = include_str!("mlstore_editable.py");
/// It lies beside the wheel's folder, and holds `Origins`.
const ORIGINS: &str = "mlstore-editable.json";

/// A path in the wheel → the folder or file of the sources that it comes from. Most are at the
/// wheel's top. One below another is for what a build has copied in from elsewhere.
type Origins = BTreeMap<String, String>;

/// Takes out of the built `tree` what its `sources` have. The wheel lies in the folder `wheel`.
pub fn keep_only_built(
    tree: &mut Tree,
    wheel: &str,
    sources: &Tree,
    staging: &Staging,
) -> Result<()> {
    let origins = origins(tree, wheel, sources);
    let is_copy = |(path, inner): &(&RelPath, &str)| {
        // By this copy, Python tells whether a module that is compiled from Python is current.
        let is_compiled = path.as_str().strip_suffix("py").is_some_and(|stem| {
            let siblings = tree.under(path.as_str().rsplit_once('/').map_or("", |it| it.0));
            siblings.map(|it| it.0.as_str()).any(|it| it.starts_with(stem) && it.ends_with(".so"))
        });
        !is_compiled && place_of(inner, &origins).is_some_and(|it| sources.resolve(&it).is_some())
    };
    for path in Vec::from_iter(installed(tree, wheel).filter(is_copy).map(|it| it.0.clone())) {
        tree.remove(&path);
    }
    // An empty folder would be taken for a namespace package.
    let is_empty = |path: &&RelPath| tree.under(path.as_str()).all(|(_, it)| *it == Entry::Folder);
    let folders = tree.iter().filter(|(_, entry)| **entry == Entry::Folder).map(|(path, _)| path);
    for folder in Vec::from_iter(folders.filter(is_empty).cloned()) {
        tree.remove(&folder);
    }
    // It lists the modules too, which are no part of the key.
    let is_record = |path: &&RelPath| path.as_str().ends_with(".dist-info/RECORD");
    let record = tree.files().map(|(path, _)| path).find(is_record).cloned();
    if let Some(record) = record {
        tree.insert(record, Entry::File(staging.add_bytes(b"", false)?))?;
    }
    let note = staging.add_bytes(&serde_json::to_vec(&origins)?, false)?;
    Ok(tree.insert(ORIGINS.parse()?, Entry::File(note)).map(drop)?)
}

/// The wheel's files that go to `site-packages`, each also with its path there.
fn installed<'a>(tree: &'a Tree, wheel: &'a str) -> impl Iterator<Item = (&'a RelPath, &'a str)> {
    let is_code = |inner: &&str| !inner.contains(".dist-info/") && !inner.contains(".data/");
    tree.files().filter_map(move |(path, _)| Some((path, path.below(wheel).filter(is_code)?)))
}

/// `a`, `a/b` and `a/b/c`, for `a/b/c`.
fn starts(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at]).chain([path])
}

/// Where a path of the wheel belongs among the sources.
fn place_of(inner: &str, origins: &Origins) -> Option<String> {
    starts(inner).rev().find_map(|start| Some(origins.get(start)?.clone() + &inner[start.len()..]))
}

fn origins(tree: &Tree, wheel: &str, sources: &Tree) -> Origins {
    let modules = installed(tree, wheel).filter(|(_, inner)| inner.ends_with(".py"));
    let tops = modules.filter_map(|(path, inner)| Some((path, inner, starts(inner).next()?)));
    let mut origins = vote(tops, tree, sources);
    let lacks =
        |start: &&str| place_of(start, &origins).is_some_and(|it| sources.resolve(&it).is_none());
    let others = installed(tree, wheel)
        .filter_map(|(path, inner)| Some((path, inner, starts(inner).find(lacks)?)));
    origins.append(&mut vote(others, tree, sources));
    origins
}

/// For the start of each file's path, the place that has most of its files, byte for byte.
fn vote<'a>(
    files: impl Iterator<Item = (&'a RelPath, &'a str, &'a str)>,
    tree: &Tree,
    sources: &Tree,
) -> Origins {
    let mut by_content = BTreeMap::<_, Vec<_>>::new();
    sources.files().for_each(|(path, blob)| by_content.entry(blob.digest).or_default().push(path));
    let is_namesake =
        |place: &str, start| Path::new(place).file_name() == Path::new(start).file_name();
    let mut votes = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for (path, inner, start) in files {
        let Some(Entry::File(blob)) = tree.get(path.as_str()) else { continue };
        let rest = &inner[start.len()..];
        for source in by_content.get(&blob.digest).into_iter().flatten() {
            let is_at_top = rest.strip_prefix('/') == Some(source.as_str());
            let place = if is_at_top { Some(".") } else { source.as_str().strip_suffix(rest) };
            // An empty file tells nothing of a folder with another name.
            if let Some(place) = place.filter(|it| blob.size > 0 || is_namesake(it, start)) {
                *votes.entry(start).or_default().entry(place).or_default() += 1;
            }
        }
    }
    let best = |(start, places): (&'a str, BTreeMap<&str, usize>)| {
        let rank = |(place, count): &(&str, usize)| {
            let is_aside = ["test", "doc", "example"].iter().any(|it| place.starts_with(it));
            let height = std::cmp::Reverse(place.matches('/').count());
            (*count, is_namesake(place, start), !is_aside, height, place.starts_with("src/"))
        };
        Some((start.into(), places.into_iter().max_by_key(rank)?.0.into()))
    };
    votes.into_iter().filter_map(best).collect()
}

/// An editable package in the store.
pub struct Editable<'a> {
    record: &'a Record,
    tree: Tree,
    wheel: &'a str,
    folder: &'a Path,
    origins: Origins,
}

impl<'a> Editable<'a> {
    /// `folder` has its sources.
    pub fn open(record: &'a Record, folder: &'a Path, store: &Store) -> Result<Self> {
        let note = fs_err::read(store.prefix(&record.prefix).join(ORIGINS))?;
        let wheel = record.exports.python.wheel.as_deref().unwrap_or_default();
        let (tree, origins) = (store.tree(&record.tree)?, serde_json::from_slice(&note)?);
        Ok(Self { record, tree, wheel, folder, origins })
    }

    fn whole(&self, place: &str) -> PathBuf {
        without_dots(&self.folder.join(place))
    }

    /// Takes out of `files` the packages that the folder has, and points Python there.
    pub(super) fn redirect(
        &self,
        name: &Distribution,
        files: &mut Files,
        site_packages: &str,
        staging: &Staging,
    ) -> Result<()> {
        let top_of =
            |path: &'_ RelPath| Some(path.below(site_packages)?.split('/').next()?.to_string());
        files.retain(|path, _| top_of(path).is_none_or(|top| !self.origins.contains_key(&top)));
        let mut lines = BTreeSet::new();
        for (top, place) in self.origins.iter().filter(|(start, _)| !start.contains('/')) {
            let place = self.whole(place);
            match place.parent().filter(|_| place.ends_with(top)) {
                Some(root) => drop(lines.insert(path_line(root))),
                None => {
                    let link = Entry::Link(place.display().to_string());
                    files.insert(format!("{site_packages}/{top}").parse()?, link);
                }
            }
        }
        let mut text = String::from_iter(lines);
        if installed(&self.tree, self.wheel).next().is_some() {
            let built = format!("{PLACEHOLDER}/{}/{}", self.record.prefix, self.wheel);
            let code = serde_json::to_string(&FINDER.replace("@BUILT@", &built))?;
            text += &format!("import sys; exec({code}, {{}})\n");
        }
        let path = format!("{site_packages}/__editable__.{name}.pth").parse()?;
        files.insert(path, Entry::File(staging.add_bytes(text.as_bytes(), false)?));
        Ok(())
    }

    /// The links that show in the folder all that the wheel has: each one's place and its target.
    pub fn links(&self, store: &Store) -> Vec<(PathBuf, PathBuf)> {
        let prefix = store.prefix(&self.record.prefix).display().to_string();
        let built = installed(&self.tree, self.wheel).filter_map(|(path, inner)| {
            Some((
                self.whole(&place_of(inner, &self.origins)?),
                format!("{prefix}{LINK_MARK}{path}"),
            ))
        });
        let copied = self.origins.iter().filter_map(|(start, place)| {
            let (above, name) = start.rsplit_once('/')?;
            let folder = self.whole(&place_of(above, &self.origins)?);
            Some((
                folder.join(name),
                format!(".{LINK_MARK}{}", relative(&folder, &self.whole(place))),
            ))
        });
        built.chain(copied).map(|(link, target)| (link, target.into())).collect()
    }
}

/// The line of a `.pth` file that adds `folder` to Python's path. Editors read only plain ones.
fn path_line(folder: &Path) -> String {
    match folder.to_str().filter(|text| text.bytes().all(|it| it.is_ascii_graphic())) {
        Some(plain) => format!("{plain}\n"),
        None => {
            let bytes = hex::encode(folder.as_os_str().as_bytes());
            format!("import os, sys; sys.path.append(os.fsdecode(bytes.fromhex('{bytes}')))\n")
        }
    }
}

#[test]
fn a_package_is_found_by_its_content_under_any_name() {
    let tree = |files: &[(&str, &str)]| {
        let mut tree = Tree::default();
        for (path, text) in files {
            let mut content = mlstore_store::relocate::Inspector::default();
            content.update(text.as_bytes());
            tree.insert(path.parse().unwrap(), Entry::File(content.finish(false))).unwrap();
        }
        tree
    };
    let built =
        [("w/a/__init__.py", ""), ("w/a/x/y", "y"), ("w/b/c.py", "c"), ("w/z/__init__.py", "")];
    let sources =
        [("tests/a/__init__.py", ""), ("src/a/__init__.py", ""), ("lib/c.py", "c"), ("d/y", "y")];
    let found = origins(&tree(&built), "w", &tree(&sources));
    assert_eq!(format!("{found:?}"), r#"{"a": "src/a", "a/x": "d", "b": "lib"}"#);
}
