use serde_json::json;

use super::output;
use crate::compile::objects;
use crate::context::Context;
use crate::error::Result;
use crate::gc::{self, Usage};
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
    pub fn run(&self, context: &Context) -> Result<()> {
        let mut packages = gc::usage(&context.store, context.reporter)?;
        packages.retain(|usage| !objects::is_objects(&usage.record));
        let (size, limit) =
            (objects::total_bytes(&context.store)?, context.settings.compile_cache_bytes);
        if self.json {
            let describe = |Usage { record, frees, projects }: &Usage| {
                json!({
                    "spec": record.spec,
                    "key": record.key,
                    "path": context.store.prefix(&record.prefix),
                    "tree": record.tree,
                    "size": record.size,
                    "frees": frees,
                    "projects": projects,
                })
            };
            let packages: Vec<_> = packages.iter().map(describe).collect();
            let compile_cache = json!({ "size": size, "limit": limit });
            return output::json(&json!({ "packages": packages, "compile-cache": compile_cache }));
        } else if packages.is_empty() && size == 0 {
            context
                .reporter
                .note("the store is empty; `mlstore search` lists what can be installed");
            return Ok(());
        }
        let mut rows = vec![["PACKAGE", "KEY", "SIZE", "FREES", "PROJECTS"].map(String::from)];
        for Usage { record, frees, projects } in packages {
            let key = record.key.short()[..12].into();
            rows.push([
                record.spec,
                key,
                words::size(record.size),
                words::size(frees),
                projects.join(", "),
            ]);
        }
        output::table(&rows)?;
        if size > 0 {
            let (size, limit) = (words::size(size), words::size(limit));
            output::line(format!("compile cache: {size} of at most {limit}"))?;
        }
        Ok(())
    }
}
