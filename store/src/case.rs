//! Names that differ only in case, which a Mac's disk cannot hold side by side.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::{Record, RelPath, Store, Tree};

impl Tree {
    /// Each path that differs only in case from an earlier one, after that earlier one.
    pub fn case_twins(&self) -> impl Iterator<Item = (&RelPath, &RelPath)> {
        let mut seen = HashMap::new();
        self.iter().filter_map(move |(path, _)| {
            let first = *seen.entry(path.as_str().to_lowercase()).or_insert(path);
            (first != path).then_some((first, path))
        })
    }
}

impl Store {
    /// The packages that `is_foreign` picks never run here, and are shipped from their trees. So
    /// their prefixes have only the first of two such names.
    pub fn leaving_out_case_twins(mut self, is_foreign: fn(&Record) -> bool) -> Self {
        self.is_foreign = is_foreign;
        self
    }

    /// The part of the record's `tree` that its prefix has.
    pub(crate) fn laid_out<'t>(&self, record: &Record, tree: &'t Tree) -> Cow<'t, Tree> {
        let mut part = Cow::Borrowed(tree);
        if (self.is_foreign)(record) {
            tree.case_twins().for_each(|(_, later)| drop(part.to_mut().remove(later)));
        }
        part
    }
}
