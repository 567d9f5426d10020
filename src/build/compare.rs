//! A package's tree against the one in its lock, and against a second build.

use mlstore_store::{Origin, Record};

use super::{Action, Workshop};
use crate::error::{Context, Error, Result, bail};
use crate::manifest::Platform;
use crate::plan::{Edge, Node};
use crate::words;

impl Workshop<'_> {
    pub(super) fn is_tree_binding(&self, record: &Record) -> bool {
        record.made.origin == Origin::Unpack || self.options.locked
    }

    pub fn compare_with_lock(&self, node: &Node, record: &Record) -> Result<()> {
        let Some(recorded) =
            node.observed().and_then(|observed| observed.tree).filter(|tree| *tree != record.tree)
        else {
            return Ok(());
        };
        let message = format!(
            "`{}` has the tree {}, and its lock records {recorded}",
            record.spec, record.tree
        );
        if self.is_tree_binding(record) {
            return Err(Error::new(message).hint("if this one is right, delete that `tree` line from the lock and run `mlstore lock`"));
        }
        self.reporter.warn(&format!(
            "{message}; `mlstore build --check` shows whether it builds the same twice"
        ));
        Ok(())
    }

    /// Makes a package that is in the store again, and fails if any file differs.
    pub fn compare_rebuild(&self, index: usize) -> Result<()> {
        let node = &self.plan.nodes[index];
        if Action::making(node) == Action::Build {
            self.check_buildable(node)?;
        }
        self.realise(&node.needs(if node.id().platform == Platform::HOST {
            &Edge::ALL
        } else {
            &[Edge::Run]
        }))?;
        let _lock = self.store.lock_key(&node.key, || ())?;
        let record = self.store.present(&node.key)?.context(|| "it is not in the store")?;
        let old = self.store.tree(&record.tree)?;
        self.make(node, |made| {
            let new = &made.raw.tree;
            let describe = |path: &mlstore_store::RelPath| match (old.get(path.as_str()), new.get(path.as_str())) {
                (None, _) => format!("\n  {path} (only in the new one)"),
                (_, None) => format!("\n  {path} (only in the store)"),
                _ => format!("\n  {path}"),
            };
            let lines: Vec<_> = old.differences(new).into_iter().map(describe).collect();
            if lines.is_empty() {
node.runnable_check().into_iter().try_for_each(|check| self.check(node, &record, check))?;
                self.reporter.note(&format!("{} came out the same: {}", node.id(), record.tree));
                let mut confirmed = record.clone();
                confirmed.made.resumed &= made.raw.resumed;
                return Ok(self.store.write_record(&confirmed)?);
            }
            bail!(
                "`{}` came out differently, in {}:{}", node.id(), words::count(lines.len(), "file"), lines.concat();
                "with `--keep-failed` the new files stay for you to compare"
            )
        })
    }
}
