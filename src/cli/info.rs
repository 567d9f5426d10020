use mlstore_store::{Origin, Record};
use serde_json::json;

use super::output;
use crate::context::Context;
use crate::error::Result;
use crate::lock::{self, Request};
use crate::model::Spec;
use crate::plan::{Node, Plan};
use crate::words;

/// Show what a package is made from and, if it is installed, how it was made
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore info zstd@1.5.2")]
pub struct Info {
    /// Packages; by default, the project's
    #[arg(value_name = "SPEC")]
    specs: Vec<Spec>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(&self, context: &Context) -> Result<()> {
        let plan = lock::plan(context, Request::read_only(&self.specs))?;
        let mut packages = Vec::new();
        for node in plan.root_nodes() {
            let record = context.store.record(&node.key)?;
            if self.json {
                let path = context.store.prefix(&node.prefix);
                packages.push(json!({
                    "spec": node.id(),
                    "key": node.key,
                    "path": path,
                    "recipe": node.recipe,
                    "record": record,
                }));
                continue;
            }
            let mut rows = of_recipe(&plan, node);
            rows.extend(record.map_or_else(
                || vec![("store", "not in the store".into())],
                |record| of_record(context, node, &record),
            ));
            output::line(node.id())?;
            let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
            output::table(
                &rows.map(|(name, value)| [format!("  {name}"), value]).collect::<Vec<_>>(),
            )?;
        }
        if self.json { output::json(&json!({ "packages": packages })) } else { Ok(()) }
    }
}

fn of_recipe(plan: &Plan, node: &Node) -> Vec<(&'static str, String)> {
    let manifest = &node.recipe.manifest;
    let requirements: Vec<_> =
        manifest.python.requirements.iter().map(ToString::to_string).collect();
    let mut rows = vec![
        ("description", manifest.description.clone()),
        ("note", manifest.note.clone()),
        ("licence", manifest.license.clone()),
        ("status", manifest.status.map(|status| status.words().into()).unwrap_or_default()),
        ("built on", node.recipe.build_platform.map(|it| it.to_string()).unwrap_or_default()),
        ("key", node.key.to_string()),
        ("from conda-forge", manifest.conda.packages.join(", ")),
        ("from PyPI", requirements.join(", ")),
        ("pinned", words::count(node.pinned_files().len(), "file")),
    ];
    rows.extend(
        node.edges
            .iter()
            .map(|&(edge, other)| ("needs", format!("{} ({})", plan[other].id(), edge.name()))),
    );
    rows
}

fn of_record(context: &Context, node: &Node, record: &Record) -> Vec<(&'static str, String)> {
    let made = &record.made;
    let how = match (made.origin, &made.sandbox) {
        (Origin::Build, Some(sandbox)) => format!("built under {sandbox}"),
        _ => "unpacked".into(),
    };
    let check = match (made.checked, &node.recipe.manifest.check) {
        (true, _) => "passed".into(),
        (false, Some(_)) => format!("not run; owed by a {} machine", node.id().platform),
        (false, None) => "not run".into(),
    };
    let resumed = if made.resumed { ", resumed" } else { "" };
    let mut rows = vec![
        ("path", context.store.prefix(&record.prefix).display().to_string()),
        ("tree", record.tree.to_string()),
        ("size", words::size(record.size)),
        ("made", format!("{how}{resumed}, {} UTC", words::date(made.time))),
        ("check", check),
        ("pulled from", made.pulled_from.clone().unwrap_or_default()),
    ];
    rows.extend(made.signers.iter().map(|key| ("signed by", key.clone())));
    rows.extend(made.executors.iter().map(|address| ("executor", address.clone())));
    rows.extend(made.object_signers.iter().map(|key| ("objects signed by", key.clone())));
    rows.extend(
        made.host_tools.iter().map(|(tool, version)| ("host tool", format!("{tool} {version}"))),
    );
    let names: Vec<_> =
        record.exports.search.keys().chain(record.exports.env.keys()).cloned().collect();
    rows.push(("exports", names.join(" ")));
    rows
}
