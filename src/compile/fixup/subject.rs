//! The package whose tree is being fixed up, and its dependencies.

use std::sync::OnceLock;

use mlstore_store::{Record, Store, Tree};

use crate::error::{Error, Result};
use crate::plan::Node;

pub struct Subject<'a> {
    pub node: &'a Node,
    /// The run dependencies and theirs, nearest first.
    pub dependencies: Vec<Dependency<'a>>,
    /// The folder where the build script ran, by the path that it saw.
    /// An unpacked package has none.
    pub build_folder: Option<&'a str>,
}

/// A run dependency. Its tree is read on first use, because most packages need few such trees.
pub struct Dependency<'a> {
    pub(super) record: &'a Record,
    store: &'a Store,
    tree: OnceLock<Result<Tree>>,
}

impl<'a> Dependency<'a> {
    pub fn new(record: &'a Record, store: &'a Store) -> Self {
        Self { record, store, tree: OnceLock::new() }
    }

    /// Gives `None` if the tree cannot be read, and `read_error` then says why.
    pub(super) fn tree(&self) -> Option<&Tree> {
        self.tree.get_or_init(|| Ok(self.store.tree(&self.record.tree)?)).as_ref().ok()
    }

    pub(super) fn read_error(&self) -> Option<&Error> {
        self.tree.get()?.as_ref().err()
    }
}
