//! Hashing the store again.

use crate::compare::WholeBlobs;
use crate::layout::Sharing;
use crate::{Digest, Error, Record, Result, Store};

/// One package that is not as its record says.
#[derive(Debug)]
pub struct Damage {
    pub key: Digest,
    /// `None` when the record itself is damaged.
    pub record: Option<Record>,
    pub problems: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Verified {
    pub packages: usize,
    pub files: usize,
    pub damage: Vec<Damage>,
}

impl Store {
    pub fn verify(&self) -> Result<Verified> {
        let mut report = Verified::default();
        let mut whole = WholeBlobs::new();
        for key in self.keys()? {
            // `gc` is paused for one package at a time, so that neither waits long for the other.
            let _no_gc = self.pause_gc().ok();
            let mut damage = Damage { key, record: None, problems: Vec::new() };
            match self.examine(&mut damage, &mut whole) {
                Ok(files) => report.files += files,
                Err(error @ Error::Damaged { .. }) => damage.problems.push(error.to_string()),
                Err(error) => return Err(error),
            }
            report.packages += 1;
            if !damage.problems.is_empty() {
                report.damage.push(damage);
            }
        }
        Ok(report)
    }

    /// `None` if the package is whole.
    pub fn verify_package(&self, key: &Digest) -> Result<Option<Damage>> {
        let mut damage = Damage { key: *key, record: None, problems: Vec::new() };
        self.examine(&mut damage, &mut WholeBlobs::new())?;
        Ok(Some(damage).filter(|damage| !damage.problems.is_empty()))
    }

    /// Returns the number of the package's files.
    fn examine(&self, damage: &mut Damage, whole: &mut WholeBlobs) -> Result<usize> {
        damage.record = self.record(&damage.key)?;
        let Some(record) = &damage.record else { return Ok(0) };
        let tree = self.tree(record.installed())?;
        let unlinked = self.unlinked_tree(record)?;
        let root = self.prefix(&record.prefix);
        if root.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let laid_out = self.laid_out(record, &tree);
            let differences = self.with_layout(self.path(), Sharing::Copied, |layout| {
                layout.differences(&laid_out, &root, whole)
            });
            self.hash_blobs(&tree, whole);
            let left_out = tree.files().filter(|(path, _)| laid_out.get(path.as_str()).is_none());
            self.hash_blobs(&unlinked, whole);
            let is_replaced = |path: &str| unlinked.get(path) != tree.get(path);
            let replaced = unlinked.files().filter(|(path, _)| is_replaced(path.as_str()));
            let lost = left_out.chain(replaced).filter(|(_, blob)| !whole.contains_key(blob));
            damage.problems.extend(lost.map(|(path, _)| format!("`{path}` has a damaged blob")));
            damage.problems.extend(differences.iter().map(ToString::to_string));
        } else {
            damage.problems.push("its prefix is missing".into());
        }
        match self.check_references(record) {
            Err(error @ (Error::StaleReference { .. } | Error::MissingReference { .. })) => {
                damage.problems.push(error.to_string());
            }
            // A damaged record is reported under its own key.
            Ok(()) | Err(Error::Damaged { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok(tree.files().count())
    }
}
