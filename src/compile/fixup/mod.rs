//! The changes to a package's tree between making it and laying it out in the store.
//!
//! They give the same result on any host.

mod build_notes;
mod exports;
mod layout;
mod pkg_config;
mod run_paths;
mod static_libraries;
mod subject;

use mlstore_store::{Exports, Staging, Tree};

use crate::error::Result;
use crate::model::Os;

pub use subject::{Dependency, Subject};

pub fn fix_up(subject: &Subject, tree: Tree, staging: &Staging) -> Result<(Tree, Exports)> {
    let mut tree = layout::apply(&subject.node.recipe.manifest.layout, tree)?;
    if subject.node.id().platform.os == Os::Darwin {
        layout::check_case(&tree)?;
    }
    if let Some(folder) = subject.build_folder {
        static_libraries::drop_times_and_owners(&mut tree, staging)?;
        build_notes::settle_build_folder(subject.node, folder, &mut tree, staging)?;
    }
    run_paths::set(subject, &mut tree, staging)?;
    if let Some(error) = subject.dependencies.iter().find_map(Dependency::read_error) {
        return Err(error.clone());
    }
    if subject.node.has_toolchain {
        pkg_config::add_run_paths(subject.node, &mut tree, staging)?;
    }
    let exports = exports::make(subject.node, &mut tree, staging)?;
    Ok((tree, exports))
}
