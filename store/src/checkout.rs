//! Working copies of a tree, for a build to change.

use std::path::Path;

use rayon::prelude::*;

use crate::layout::Sharing;
use crate::{Entry, Error, Result, Staging, Tree, files};

impl Staging<'_> {
    /// Writes a working copy of `tree` at `root`, for a store at `store_path`.
    pub fn check_out(&self, tree: &Tree, root: &Path, store_path: &str) -> Result<()> {
        let blobs: Vec<_> = tree.files().collect();
        blobs.par_iter().try_for_each(|(_, blob)| self.check_stored(blob))?;
        self.with_layout(store_path, Sharing::Writable, |layout| layout.write_tree(tree, root))
    }

    /// Turns a working copy of `old` into one of `new`. Only what changed gets a new time.
    pub fn update_checkout(
        &self,
        old: &Tree,
        new: &Tree,
        root: &Path,
        store_path: &str,
    ) -> Result<()> {
        // A build has run here, and may have left a link, or nothing, in place of the folder.
        if !root.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            files::remove(root)?;
            return self.check_out(new, root, store_path);
        }
        let real_root = fs_err::canonicalize(root)?;
        for path in old.differences(new) {
            let place = real_root.join(path);
            // The same goes for each folder in it.
            let parent = place.parent().unwrap_or(&real_root);
            if files::optional(fs_err::canonicalize(parent))?.is_some_and(|real| real != parent) {
                return Err(Error::NotUnderFolder {
                    path: path.to_string(),
                    parent: parent.display().to_string(),
                });
            }
            files::remove(&place)?;
            if let Some(entry) = new.get(path.as_str()) {
                if let Entry::File(blob) = entry {
                    self.check_stored(blob)?;
                }
                self.with_layout(store_path, Sharing::Writable, |layout| {
                    layout.write_entry(root, path, entry)
                })?;
                if matches!(entry, Entry::File(_)) {
                    fs_err::File::open(place)?.file().set_modified(std::time::SystemTime::now())?;
                }
            }
        }
        Ok(())
    }
}
