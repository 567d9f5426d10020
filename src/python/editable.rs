//! Installing a wheel so that its code is read from the folder that it was built from.
//!
//! The wheel is an ordinary one, so this works with any build back end, and the build writes
//! nothing into the project. What the folder lacks, such as compiled modules, stays in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Entry, PrefixName, Staging};

use super::wheel::Files;
use crate::error::Result;
use crate::model::Distribution;
use crate::project::sources as project_sources;

const FINDER: &str = include_str!("mlstore_editable.py");

pub struct Editable<'a> {
    pub name: &'a Distribution,
    pub folder: &'a Path,
    pub site_packages: &'a str,
    /// The prefix that it is installed in.
    pub prefix: &'a PrefixName,
}

impl Editable<'_> {
    /// Takes out of `files` what the folder has, and points Python there. Returns the packages that
    /// were not found in the folder.
    pub fn redirect(&self, files: &mut Files, staging: &Staging) -> Result<BTreeSet<String>> {
        let site_packages = self.site_packages;
        let sources: BTreeSet<_> = project_sources::walk(self.folder)?.into_iter().collect();
        let mut by_top = BTreeMap::<_, Vec<_>>::new();
        for inner in files.keys().filter_map(|path| path.below(site_packages)) {
            let top = inner.split('/').next().unwrap_or(inner);
            if !top.ends_with(".dist-info") && !top.ends_with(".pth") {
                by_top.entry(top.to_string()).or_default().push(inner.to_string());
            }
        }
        let stem = format!("{site_packages}/__editable__.{}", self.name);
        let mut roots = BTreeSet::new();
        let mut lost = BTreeSet::new();
        for (top, paths) in by_top {
            let Some(root) = root_of(&top, &paths, &sources) else {
                lost.extend(paths.iter().any(|path| path.ends_with(".py")).then_some(top));
                continue;
            };
            for inner in paths {
                let entry = files.remove(format!("{site_packages}/{inner}").as_str());
                if let Some(entry) = entry.filter(|_| !sources.contains(&root.join(&inner))) {
                    files.insert(format!("{stem}/{inner}").parse()?, entry);
                }
            }
            roots.insert(root);
        }
        let mut lines: String = roots.iter().map(|root| format!("{}\n", root.display())).collect();
        if files.keys().any(|path| path.below(&stem).is_some()) {
            let code = FINDER.replace("@BUILT@", &format!("{PLACEHOLDER}/{}/{stem}", self.prefix));
            lines += &format!("import sys; exec({}, {{}})\n", serde_json::to_string(&code)?);
        }
        let blob = staging.add_bytes(lines.as_bytes(), false)?;
        files.insert(format!("{stem}.pth").parse()?, Entry::File(blob));
        Ok(lost)
    }
}

/// The folder that has most of `paths`, which all start with `top`. Of two, the higher one.
fn root_of(top: &str, paths: &[String], sources: &BTreeSet<PathBuf>) -> Option<PathBuf> {
    let roots =
        sources.iter().skip(1).filter(|path| path.ends_with(top)).filter_map(|path| path.parent());
    let count =
        |root: &Path| paths.iter().filter(|path| sources.contains(&root.join(path))).count();
    let score = |root: &&Path| (count(root), std::cmp::Reverse(root.components().count()));
    roots.filter(|root| count(root) > 0).max_by_key(score).map(PathBuf::from)
}

#[test]
fn the_root_is_the_folder_that_has_the_wheels_files() {
    let sources =
        ["/a", "/a/docs/a", "/a/src/a", "/a/src/a/b.py", "/a/tests/old/a", "/a/tests/old/a/b.py"];
    let sources = sources.map(PathBuf::from).into();
    assert_eq!(root_of("a", &["a/b.py".into(), "a/c.so".into()], &sources), Some("/a/src".into()));
    assert_eq!(root_of("a", &["a/other.py".into()], &sources), None);
}
