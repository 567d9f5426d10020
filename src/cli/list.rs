use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::{App, output};
use crate::error::Result;
use crate::words;

/// List what is in the store, with each package's size and what deleting it would free
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore list --json")]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(&self, app: &App) -> Result<()> {
        let mut records = app.store.records()?;
        records.sort_by(|a, b| (&a.spec, a.made.time).cmp(&(&b.spec, b.made.time)));
        // Rewritten files belong to one prefix. A blob goes only with its last user.
        let (mut frees, mut sole_user) = (vec![0; records.len()], HashMap::new());
        for (index, record) in records.iter().enumerate() {
            let (tree, mut seen) = (app.store.tree(&record.tree)?, HashSet::new());
            for (_, blob) in tree.files() {
                frees[index] += if blob.mark == mlstore_store::Mark::Plain { 0 } else { blob.size };
                if seen.insert(*blob) {
                    sole_user.entry(*blob).and_modify(|user| *user = None).or_insert(Some(index));
                }
            }
        }
        sole_user
            .iter()
            .for_each(|(blob, user)| user.iter().for_each(|&index| frees[index] += blob.size));
        let packages = records.iter().zip(frees);
        if self.json {
            let packages = packages.map(|(record, frees)| {
                let path = app.store.prefix(&record.prefix);
                json!({ "spec": record.spec, "key": record.key, "path": path, "tree": record.tree, "size": record.size, "frees": frees })
            });
            return output::json(&json!({ "packages": packages.collect::<Vec<_>>() }));
        } else if records.is_empty() {
            app.reporter.note("the store is empty; `mlstore search` lists what can be installed");
            return Ok(());
        }
        let rows = packages.map(|(record, frees)| {
            [
                record.spec.clone(),
                record.key.short()[..12].into(),
                words::size(record.size),
                words::size(frees),
            ]
        });
        output::table(
            &[["PACKAGE", "KEY", "SIZE", "FREES"].map(String::from)]
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>(),
        )
    }
}
