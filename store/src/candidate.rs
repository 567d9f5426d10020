//! The last steps of a package: laid out, then admitted.

use std::path::PathBuf;

use crate::layout::Sharing;
use crate::{Error, Record, Result, Staging, Tree, files};

/// A prefix that can be examined and run, but has no record yet. Dropping it deletes it.
pub struct Candidate<'a> {
    staging: Staging<'a>,
    tree: Tree,
    /// The record's own tree, if link scripts have made `tree` of it.
    unlinked: Option<Tree>,
    prefix: PathBuf,
    /// Whether the prefix was admitted, now or before, and so stays.
    admitted: bool,
}

impl<'a> Staging<'a> {
    /// Lays `tree` out at its final place, in place of whatever was there. The caller holds
    /// the key's lock.
    pub(crate) fn lay_out(self, tree: Tree, record: &Record) -> Result<Candidate<'a>> {
        let store = self.store();
        let prefix = store.prefix(&record.prefix);
        files::remove(&prefix)?;
        let candidate = Candidate { staging: self, tree, unlinked: None, prefix, admitted: false };
        let Candidate { staging, tree, prefix, .. } = &candidate;
        let tree = &store.laid_out(record, tree);
        staging.relocate_in_place(tree)?;
        staging
            .with_layout(store.path(), Sharing::Linked, |layout| layout.write_tree(tree, prefix))?;
        staging.shrink_retained(tree, prefix)?;
        staging.disk.start_flush();
        Ok(candidate)
    }

    /// Lays `tree` out for `record`, whose references must hold. The caller holds the key's lock.
    /// If the store has this very tree under the key, damaged or stale, it is mended where it lies.
    pub fn lay_out_as(self, tree: Tree, record: &Record) -> Result<Candidate<'a>> {
        let store = self.store();
        store.check_references(record)?;
        let old = match store.record(&record.key) {
            Err(Error::Damaged { .. }) => None,
            outcome => outcome?,
        };
        let prefix = store.prefix(&record.prefix);
        if old.is_some_and(|old| old.tree == record.tree) && prefix.exists() {
            self.relocate_in_place(&tree)?;
            self.disk.flush()?;
            self.move_blobs_in(&tree)?;
            store.mend_prefix(&store.laid_out(record, &tree), &prefix)?;
            return Ok(Candidate { staging: self, tree, unlinked: None, prefix, admitted: true });
        }
        store.remove_record(&record.key)?;
        self.lay_out(tree, record)
    }

    /// As `lay_out_as`, with the tree that link scripts have made of `unlinked`. Both are kept.
    pub fn lay_out_linked(
        self,
        unlinked: Tree,
        linked: Tree,
        record: &Record,
    ) -> Result<Candidate<'a>> {
        self.retain(&unlinked);
        let mut candidate = self.lay_out_as(linked, record)?;
        candidate.unlinked = Some(unlinked);
        Ok(candidate)
    }
}

impl Candidate<'_> {
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn admit(mut self, record: &Record) -> Result<()> {
        let store = self.staging.store();
        let draft = self.staging.scratch.path().join("draft");
        let move_draft = |place: PathBuf| {
            files::create_folder(&place.with_file_name(""))?;
            fs_err::rename(&draft, place)
        };
        // The contents are flushed first: a blob's name must never outlive a crash that its bytes
        // did not. Both flushes are shared with the packages that other threads are admitting.
        let unlinked = self.unlinked.iter().map(|tree| (tree, &record.tree));
        for (tree, digest) in [(&self.tree, record.installed())].into_iter().chain(unlinked) {
            files::write_unflushed(&draft, &tree.encode())?;
            self.staging.disk.flush()?;
            self.staging.move_blobs_in(tree)?;
            move_draft(store.tree_path(digest))?;
        }
        files::write_unflushed(&draft, &record.encode()?)?;
        self.staging.disk.flush()?;
        move_draft(store.record_path(&record.key))?;
        self.admitted = true;
        Ok(())
    }
}

impl Drop for Candidate<'_> {
    fn drop(&mut self) {
        if !self.admitted {
            // Without a record it is not valid, so `gc` finishes what this cannot.
            let _ = files::remove(&self.prefix);
        }
    }
}
