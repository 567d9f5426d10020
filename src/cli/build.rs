use serde_json::json;

use super::app::{ForPlatform, Wanted};
use super::cache::push;
use super::{App, output};
use crate::build::{Action, Options, Step, Workshop};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::words;

/// Take each package from the store, else a cache, else build it; print its prefix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore build zstd@1.5.2 --dry-run")]
pub struct Build {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    platform: ForPlatform,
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
        let plan = app.plan_and_maybe_lock(
            &self.wanted.specs,
            self.platform.get(),
            self.wanted.locked,
            !self.dry_run,
        )?;
        for node in plan.roots.iter().map(|&root| &plan.nodes[root]) {
            let note = &node.recipe.manifest.note;
            if !note.is_empty() {
                app.reporter.note(&format!("{}: {note}", node.id()));
            }
        }
        let options = Options {
            keep_failed: self.keep_failed,
            resume: self.resume,
            ..self.wanted.options(app.settings)?
        };
        if options.builder.is_some() && (self.check || self.resume || self.keep_failed) {
            return Err(Error::new(
                "`--check`, `--resume` and `--keep-failed` work on this machine only",
            )
            .hint("run them on the builder")
            .usage());
        }
        // Before the build, so that a missing key does not show up hours late.
        let push = if self.dry_run { None } else { push::AfterBuild::prepare(app)? };
        let workshop = app.workshop(&plan, options);
        let _hold = (!self.dry_run).then(|| app.hold(&plan)).transpose()?;
        let steps = match self.dry_run {
            true => workshop.survey(&plan.roots).inspect(|steps| workshop.explain_misses(steps)),
            false => workshop.realise(&plan.roots),
        };
        let steps = steps.and_then(|steps| {
            let mut checked = plan.roots.iter().filter(|_| self.check);
            checked.try_for_each(|&root| workshop.compare_rebuild(root)).map(|()| steps)
        });
        // What was built before a failure is pushed too, but nothing that was to be checked first.
        let withheld = if self.check && steps.is_err() { &plan.roots[..] } else { &[] };
        let pushed = push.map(|push| push.run(app, &plan, withheld));
        let steps = steps?;
        pushed.transpose()?;
        let obstacle =
            |step: &Step| self.dry_run.then(|| workshop.check_step(step).err()).flatten();
        if self.json {
            let describe = |step: &Step| {
                let (node, tree) =
                    (&plan.nodes[step.node], step.record.as_ref().map(|record| record.tree));
                let path = app.store.prefix(&node.prefix);
                let obstacle = obstacle(step).map(|error| error.to_string());
                json!({ "spec": node.id(), "key": node.key, "path": path, "tree": tree, "action": step.action.name(), "obstacle": obstacle })
            };
            return output::json(
                &json!({ "packages": steps.iter().map(describe).collect::<Vec<_>>() }),
            );
        } else if self.dry_run {
            show(&plan, &workshop, &steps)?;
            for error in steps.iter().filter_map(obstacle) {
                output::line(format!("cannot be done on this machine: {error}"))?;
                error
                    .hints()
                    .iter()
                    .try_for_each(|hint| output::line(format!("  hint: {hint}")))?;
            }
            return Ok(());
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
        let sizes: Vec<_> = files.iter().map(|file| file.1).collect();
        all.extend(files);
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
