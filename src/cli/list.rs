use std::collections::{HashMap, HashSet};

use mlstore_store::{Mark, Record};
use serde_json::json;

use super::{App, output};
use crate::build::{KnownProject, needed_keys};
use crate::error::Result;
use crate::words;

/// List what is in the store: each package's size, what deleting it would free, and its projects
///
/// FREES can be more than SIZE: a file that names the store's path is kept twice.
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
                frees[index] += if blob.mark == Mark::Plain { 0 } else { blob.size };
                if seen.insert(*blob) {
                    sole_user.entry(*blob).and_modify(|user| *user = None).or_insert(Some(index));
                }
            }
        }
        sole_user
            .iter()
            .for_each(|(blob, user)| user.iter().for_each(|&index| frees[index] += blob.size));
        let mut projects = HashMap::<_, Vec<_>>::new();
        for project in KnownProject::all(&app.store)? {
            let plan =
                project.plan(&app.store).inspect_err(|error| app.reporter.warn(&error.to_string()));
            let folder = project.lock.parent().unwrap_or(&project.lock).display().to_string();
            for key in plan.iter().flatten().flat_map(|plan| needed_keys(plan, &records)) {
                projects.entry(key).or_default().push(folder.clone());
            }
        }
        projects.values_mut().for_each(|folders| folders.sort());
        let projects_of = |record: &Record| projects.get(&record.key).cloned().unwrap_or_default();
        let packages = records.iter().zip(frees);
        if self.json {
            let packages = packages.map(|(record, frees)| {
                let path = app.store.prefix(&record.prefix);
                json!({ "spec": record.spec, "key": record.key, "path": path, "tree": record.tree, "size": record.size, "frees": frees, "projects": projects_of(record) })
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
                projects_of(record).join(", "),
            ]
        });
        output::table(
            &[["PACKAGE", "KEY", "SIZE", "FREES", "PROJECTS"].map(String::from)]
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>(),
        )
    }
}
