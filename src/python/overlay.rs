//! Showing all of the interpreter's prefix in a joined one, so that code which looks under
//! `sys.prefix` finds what it would in a conda environment with the same wheels installed.

use std::collections::BTreeSet;

use mlstore_store::{Entry, Mark, RelPath, Staging, Tree};

use crate::error::Result;
use crate::model::Distribution;

/// Larger files that name the interpreter are no scripts or settings.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// The interpreter's package.
pub struct Base<'a> {
    pub tree: &'a Tree,
    /// Its prefix, with the placeholder.
    pub path: &'a str,
    pub site_packages: &'a str,
}

impl Base<'_> {
    /// Its distributions, each with its version and the name of its metadata.
    pub fn distributions(&self) -> impl Iterator<Item = (Distribution, &str, &RelPath)> {
        self.tree.under(self.site_packages).filter_map(|(path, _)| {
            let name = path.below(self.site_packages).filter(|name| !name.contains('/'))?;
            let stem = name.strip_suffix(".dist-info").or(name.strip_suffix(".egg-info"))?;
            let mut parts = stem.split('-');
            Some((parts.next()?.parse().ok()?, parts.next().unwrap_or_default(), path))
        })
    }

    /// Its scripts, and settings such as a Jupyter kernel's, would start Python without the wheels.
    /// So `tree` gets copies that start `python`.
    pub fn copy_scripts(&self, tree: &mut Tree, python: &str, staging: &Staging) -> Result<()> {
        let own = format!("{}/bin/python", self.path);
        for (path, _) in
            ["bin", "etc", "libexec", "share"].iter().flat_map(|top| self.tree.under(top))
        {
            if let Some((_, Entry::File(blob))) = self.tree.resolve(path.as_str())
                && blob.mark == Mark::Text
                && blob.size < MAX_SCRIPT_BYTES
                && tree.get(path.as_str()).is_none()
                && let Ok(text) = String::from_utf8(staging.read(blob)?)
                && text.contains(&own)
            {
                let copy =
                    staging.add_bytes(text.replace(&own, python).as_bytes(), blob.executable)?;
                tree.insert(path.clone(), Entry::File(copy))?;
            }
        }
        Ok(())
    }

    /// Gives `tree` a link to each file, or whole folder, that it lacks. Nothing is taken from
    /// `hidden` or below it.
    ///
    /// A library that is opened through a link still finds its neighbours, since the system follows
    /// the link before each `..` of a run path.
    pub fn link_into(&self, tree: &mut Tree, hidden: &BTreeSet<RelPath>) -> Result<()> {
        let mut merged = BTreeSet::new();
        for (path, entry) in self.tree.iter().filter(|(path, _)| !hidden.contains(*path)) {
            if path.as_str().rsplit_once('/').is_some_and(|(parent, _)| !merged.contains(parent)) {
                continue;
            }
            match (tree.get(path.as_str()), entry) {
                (Some(Entry::Folder), Entry::Folder) => drop(merged.insert(path.as_str())),
                (Some(_), _) => {}
                (None, _) => {
                    tree.insert(path.clone(), Entry::Link(format!("{}/{path}", self.path)))?;
                }
            }
        }
        Ok(())
    }
}
