//! What is done to a package's tree between making it and laying it out. Any host gives the same.

mod exports;
mod layout;
mod run_paths;
mod static_libraries;

use std::sync::OnceLock;

use mlstore_store::{Exports, Record, Staging, Store, Tree};

use crate::error::Result;
use crate::model::Os;
use crate::plan::Node;

pub use exports::{INCLUDE_PATH, LINK_PATH};

pub struct Subject<'a> {
    pub node: &'a Node,
    /// The run dependencies and theirs, nearest first.
    pub dependencies: Vec<Dependency<'a>>,
    /// Where the script ran, as it saw it.
    pub build_folder: Option<&'a str>,
}

/// Its tree is read when a binary first asks for it: most packages need few of them.
pub struct Dependency<'a> {
    record: &'a Record,
    store: &'a Store,
    tree: OnceLock<Result<Tree>>,
}

impl<'a> Dependency<'a> {
    pub fn new(record: &'a Record, store: &'a Store) -> Self {
        Self { record, store, tree: OnceLock::new() }
    }

    /// `fix_up` reports the error of one that cannot be read.
    fn tree(&self) -> Option<&Tree> {
        self.tree.get_or_init(|| Ok(self.store.tree(&self.record.tree)?)).as_ref().ok()
    }
}

pub fn fix_up(subject: &Subject, tree: Tree, staging: &Staging) -> Result<(Tree, Exports)> {
    let mut tree = layout::apply(&subject.node.recipe.manifest.layout, tree)?;
    if subject.node.id().platform.os == Os::Darwin {
        layout::check_case(&tree)?;
    }
    if subject.build_folder.is_some() {
        static_libraries::drop_times_and_owners(&mut tree, staging)?;
    }
    run_paths::set(subject, &mut tree, staging)?;
    if let Some(error) =
        subject.dependencies.iter().find_map(|other| other.tree.get()?.as_ref().err())
    {
        return Err(error.clone());
    }
    let exports = exports::make(subject.node, &mut tree, staging)?;
    Ok((tree, exports))
}
