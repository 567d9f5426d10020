//! `build --check`: making a package a second time, to see whether it comes out the same.

use mlstore_store::{RelPath, Tree};

use super::realiser::Realiser;
use super::survey::Action;
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::plan::Node;
use crate::words;

/// The package must be in the store. Fails if any file differs.
pub fn compare_rebuild(realiser: &Realiser, node: &Node) -> Result<()> {
    let runner = &realiser.survey.runner;
    let Context { settings, store, reporter, .. } = runner.context;
    let id = node.id();
    if Action::making(node) == Action::Build {
        realiser.survey.check_buildable(node)?;
    }
    realiser.realise(&node.needs_to_make(settings.machine))?;

    let _lock = store.lock_key(&node.key, || ())?;
    let mut record = store.present(&node.key)?.context(|| "it is not in the store")?;
    let old = store.tree(&record.tree)?;
    realiser.make(node, |fixed| {
        let lines = differences(&old, &fixed.files.tree);
        if !lines.is_empty() {
            bail!(
                "`{id}` came out differently, in {}:{}",
                words::count(lines.len(), "file"), lines.concat();
                "with `--keep-failed` the new files stay for you to compare"
            );
        }
        if let Some(check) = node.check_on(settings.machine) {
            runner.check(node, &record, check)?;
            record.made.checked = true;
        }
        reporter.note(&format!("{id} came out the same: {}", record.tree));
        record.made.resumed &= fixed.files.resumed;
        Ok(store.write_record(&record)?)
    })
}

fn differences(old: &Tree, new: &Tree) -> Vec<String> {
    let describe = |path: &RelPath| match (old.get(path.as_str()), new.get(path.as_str())) {
        (None, _) => format!("\n  {path} (only in the new one)"),
        (_, None) => format!("\n  {path} (only in the store)"),
        _ => format!("\n  {path}"),
    };
    old.differences(new).into_iter().map(describe).collect()
}
