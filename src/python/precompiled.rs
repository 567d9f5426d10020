//! A wheel's modules as one file of bytecode. A cache carries it beside the wheel, so that a
//! teammate's first import compiles nothing. `mlstore_start.py` reads it.

use mlstore_store::{Blob, Digest, Entry, Hold, Mark, Record, Store, Tree};

use super::compile::Compiler;
use crate::derived::{Derived, Kind};
use crate::error::{Result, WithContext};

const SCRIPT: &str = include_str!("mlstore_precompile.py");
const FILE: &str = "modules";
/// Less source than this is compiled in the time that asking a cache would take.
const MIN_BYTES: u64 = 100_000;

/// The package that holds the bytecode of one wheel, for one series of Python.
pub struct Precompiled<'a> {
    pub package: Derived<'a>,
    wheel: &'a Record,
}

impl<'a> Precompiled<'a> {
    /// `None` if `wheel` is no wheel, or a small one.
    pub fn of(wheel: &'a Record, series: &'a str) -> Option<Self> {
        wheel.exports.python.wheel.as_ref().filter(|_| wheel.size >= MIN_BYTES)?;
        let kind = Kind::Bytecode;
        // The number is raised whenever the file's format changes.
        let key = Digest::of(format!("{} 1 {series} {} {}", kind.name(), wheel.key, wheel.tree));
        Some(Self {
            package: Derived { kind, version: series, key, members: vec![wheel], search: None },
            wheel,
        })
    }

    /// The end of the file's path, after the key that starts its prefix's name.
    pub(super) fn path_after_key(series: &str) -> String {
        format!("{}-{series}/{FILE}", Kind::Bytecode.name())
    }

    /// The size of the sources, if that makes it worth compiling them.
    pub fn source_bytes(&self, store: &Store) -> Result<Option<u64>> {
        let tree = store.tree(&self.wheel.tree)?;
        let bytes = self.sources(&tree).iter().map(|(_, blob)| blob.size).sum();
        Ok((bytes >= MIN_BYTES).then_some(bytes))
    }

    /// A package's own tests are often most of its source, and are hardly ever imported.
    fn sources<'t>(&self, tree: &'t Tree) -> Vec<(&'t str, &'t Blob)> {
        let folder = self.wheel.exports.python.wheel.as_deref().unwrap_or_default();
        let files = tree.files().filter_map(|(path, blob)| Some((path.below(folder)?, blob)));
        // The store's path cannot be replaced in bytecode.
        let is_wanted = |(path, blob): &(&str, &Blob)| {
            path.ends_with(".py") && !path.contains("/tests/") && blob.mark == Mark::Plain
        };
        files.filter(is_wanted).collect()
    }

    /// Compiles it, unless the store has it.
    pub fn realise(&self, compiler: &Compiler, store: &Store) -> Result<(Record, Hold)> {
        self.package.realise(store, |_, staging| {
            let wheel = store.tree(&self.wheel.tree)?;
            let modules = compiler.run(SCRIPT, &self.sources(&wheel), staging)?.read(FILE)?;
            let blob =
                staging.add_bytes(&modules.context(|| "Python wrote no bytecode")?, false)?;
            let mut tree = Tree::default();
            // Bytecode that spells out the placeholder would be changed when it is laid out.
            if blob.mark == Mark::Plain {
                tree.insert(FILE.parse()?, Entry::File(blob))?;
            }
            Ok(tree)
        })
    }
}
