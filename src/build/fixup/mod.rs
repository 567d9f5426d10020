//! What is done to a package's tree between making it and laying it out. Any host gives the same.

mod exports;
mod layout;
mod run_paths;
mod static_libraries;

use mlstore_store::{Exports, Record, Staging, Tree};

use crate::error::Result;
use crate::manifest::Os;
use crate::plan::Node;

pub use exports::{INCLUDE_PATH, LINK_PATH};

pub struct Subject<'a> {
    pub node: &'a Node,
    /// The run dependencies and theirs, nearest first.
    pub dependencies: Vec<(&'a Record, Tree)>,
    /// Where the script ran, as it saw it.
    pub build_folder: Option<&'a str>,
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
    let exports = exports::make(subject.node, &mut tree, staging)?;
    Ok((tree, exports))
}
