use serde_json::json;

use super::app::Wanted;
use super::{App, output};
use crate::build::{Action, Options, Step, Workshop};
use crate::error::Result;
use crate::plan::Plan;
use crate::words;

/// Take each package from the store, else a cache, else build it; print its prefix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore build zstd@1.5.2 --dry-run")]
pub struct Build {
    #[command(flatten)]
    wanted: Wanted,
    /// Only say what would be done
    #[arg(long, conflicts_with = "check")]
    dry_run: bool,
    /// Make the packages again, and name each file that differs
    #[arg(long, conflicts_with = "resume")]
    check: bool,
    /// Keep the work folder of a build that fails
    #[arg(long)]
    keep_failed: bool,
    /// Go on from the kept work of a failed build; the result is never pushed
    #[arg(long)]
    resume: bool,
    /// Print every package of the plan as JSON
    #[arg(long)]
    json: bool,
}

impl Build {
    pub fn run(&self, app: &App) -> Result<()> {
        let plan = app.plan(&self.wanted.specs, self.wanted.locked)?;
        let options =
            Options { keep_failed: self.keep_failed, resume: self.resume, ..self.wanted.options() };
        let workshop = app.workshop(&plan, options);
        let _hold = (!self.dry_run).then(|| app.hold(&plan)).transpose()?;
        let steps = if self.dry_run {
            workshop.survey(&plan.roots)?
        } else {
            workshop.realise(&plan.roots)?
        };
        if self.check {
            plan.roots.iter().try_for_each(|&root| workshop.compare_rebuild(root))?;
        }
        if self.json {
            let describe = |step: &Step| {
                let (node, tree) =
                    (&plan.nodes[step.node], step.record.as_ref().map(|record| record.tree));
                let path = app.store.prefix(&node.prefix);
                json!({ "spec": node.id(), "key": node.key, "path": path, "tree": tree, "action": step.action.name() })
            };
            return output::json(
                &json!({ "packages": steps.iter().map(describe).collect::<Vec<_>>() }),
            );
        } else if self.dry_run {
            return show(&plan, &workshop, &steps);
        }
        plan.roots.iter().try_for_each(|&root| {
            output::line(app.store.prefix(&plan.nodes[root].prefix).display())
        })
    }
}

fn show(plan: &Plan, workshop: &Workshop, steps: &[Step]) -> Result<()> {
    let amount = |sizes: &[Option<u64>]| {
        let (known, unknown) =
            (sizes.iter().flatten().sum(), sizes.iter().filter(|size| size.is_none()).count());
        match (known, unknown) {
            (_, 0) => words::size(known),
            (0, _) => format!("{} of unknown size", words::count(unknown, "file")),
            _ => format!(
                "{} and {} of unknown size",
                words::size(known),
                words::count(unknown, "file")
            ),
        }
    };
    let (mut rows, mut all) = (Vec::new(), std::collections::BTreeMap::new());
    for step in steps {
        let files = workshop.downloads(step);
        let sizes: Vec<_> = files.iter().map(|file| file.size).collect();
        all.extend(files.iter().map(|file| (file.sha256, file.size)));
        let download = if sizes.is_empty() { String::new() } else { amount(&sizes) };
        rows.push([step.action.name().into(), plan.nodes[step.node].id().to_string(), download]);
    }
    output::table(&rows)?;
    let compiled =
        words::count(steps.iter().filter(|step| step.action == Action::Build).count(), "package");
    output::line(format!(
        "to download: {}; to compile: {compiled}",
        amount(&all.into_values().collect::<Vec<_>>())
    ))
}
