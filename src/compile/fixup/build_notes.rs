//! The build folder in a wheel's metadata and modules, where some builds note how they went.

use mlstore_store::{Entry, Staging, Tree};

use crate::compile::runner::MOUNTED_WORK_FOLDER;
use crate::error::Result;
use crate::plan::Node;

/// Names it as a sandbox that mounts would, so that the tree does not depend on where it lay.
pub fn settle_build_folder(
    node: &Node,
    real: &str,
    tree: &mut Tree,
    staging: &Staging,
) -> Result<()> {
    let usual = MOUNTED_WORK_FOLDER;
    let export = &node.recipe.manifest.export;
    let metadata = tree.files().filter(|(path, _)| export.may_note_build(path) && real != usual);
    for (path, blob) in Vec::from_iter(metadata.map(|(path, blob)| (path.clone(), *blob))) {
        tree.insert(path, Entry::File(staging.add_replaced(&blob, real, usual)?))?;
    }
    Ok(())
}
