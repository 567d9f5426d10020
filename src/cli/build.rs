use std::collections::BTreeMap;

use serde_json::json;

use super::arguments::{ForPlatform, Wanted};
use super::output;
use crate::compile::build_script::WorkPolicy;
use crate::context::Context;
use crate::environment::{self, Environment};
use crate::error::{Error, Result};
use crate::lock::{self, Request};
use crate::plan::Plan;
use crate::realise::{self, Action, Options, Realiser, Step};
use crate::{executor, words};

/// Take each package from the store, else a cache, else build it; print its folder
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
    /// Go on from the kept work of a failed build; the result can be pushed only after --check
    #[arg(long)]
    resume: bool,
    /// Compile every file, and keep no objects; --check always does
    #[arg(long)]
    no_compile_cache: bool,
    /// Compile on these servers of the Remote Execution API, with commas between them
    #[arg(long, value_name = "URL")]
    pub executor: Option<String>,
    /// Print every package of the plan as JSON
    #[arg(long)]
    json: bool,
}

impl Build {
    pub fn run(&self, context: &Context) -> Result<()> {
        let request = Request { read_only: self.dry_run, ..self.wanted.request(self.platform) };
        // A machine with no GPU may still fill a cache.
        if let Err(error) = environment::check_machine(context, request) {
            context.reporter.warn(&error.to_string());
        }
        let plan = lock::plan(context, request)?;
        for node in plan.root_nodes() {
            let note = &node.recipe.manifest.note;
            if !note.is_empty() {
                context.reporter.note(&format!("{}: {note}", node.id()));
            }
        }
        let options = self.options(context)?;
        if self.dry_run {
            return self.show_survey(context, &plan, options);
        }
        let _hold = context.hold(&plan)?;
        let plan_python = |series: &str| lock::plan_python(context, series);
        let steps = realise::build(context, &plan, options, self.check, &plan_python)?;
        let machine = context.settings.machine;
        // For the project's stable place. Its packages are built all the same.
        if request.specs.is_empty()
            && request.platform.is_none_or(|platform| platform == machine)
            && let Err(error) = Environment::assemble(context, &plan, request)
        {
            context.reporter.warn(&format!("the environment cannot be entered: {error}"));
        }
        if self.json {
            return show_json(context, &plan, &steps, &|_| None);
        }
        let is_made_for_others = |step: &&Step| {
            let is_made = matches!(step.action, Action::Unpack | Action::Build);
            is_made && plan.roots.contains(&step.node) && plan[step.node].id().platform != machine
        };
        if let Some(step) = steps.iter().find(is_made_for_others) {
            let id = plan[step.node].id();
            let what = match request.specs {
                [] => format!("--platform {}", id.platform),
                _ => id.to_string(),
            };
            context.reporter.note(&format!(
                "this is for {}, and does not run here; `mlstore cache push {what} --to URL` or \
                 `mlstore export {what} --to FILE` takes it there",
                id.platform
            ));
        }
        for node in plan.root_nodes() {
            output::line(context.store.prefix(&node.prefix).display())?;
        }
        Ok(())
    }

    fn options(&self, context: &Context) -> Result<Options> {
        let afresh = self.check || context.settings.push_to.is_some();
        let work = WorkPolicy {
            keep_failed: self.keep_failed,
            resume: self.resume,
            afresh,
            no_compile_cache: self.no_compile_cache || self.check,
        };
        // Before anything is downloaded.
        executor::Address::list(context.settings).map_err(Error::usage)?;
        let options = Options { work, ..self.wanted.options(context.settings)? };
        if options.builder.is_some() && (self.check || self.resume || self.keep_failed) {
            let problem = "`--check`, `--resume` and `--keep-failed` work on this machine only";
            return Err(Error::new(problem).hint("run them on the builder").usage());
        }
        Ok(options)
    }

    fn show_survey(&self, context: &Context, plan: &Plan, options: Options) -> Result<()> {
        let realiser = Realiser::new(context, plan, options);
        let steps = realiser.survey.steps(&plan.roots)?;
        realiser.survey.explain_misses(&steps);
        let obstacle = |step: &Step| realiser.check_step(step).err();
        if self.json {
            return show_json(context, plan, &steps, &obstacle);
        }

        let mut rows = Vec::new();
        let mut all_files = BTreeMap::new();
        for step in &steps {
            let files = realiser.survey.downloads(step);
            let sizes: Vec<_> = files.iter().map(|(_, size)| *size).collect();
            all_files.extend(files);
            let download = if sizes.is_empty() { String::new() } else { amount(&sizes) };
            rows.push([step.action.name().into(), plan[step.node].id().to_string(), download]);
        }
        output::table(&rows)?;
        let download = amount(&Vec::from_iter(all_files.into_values()));
        let builds = steps.iter().filter(|step| step.action == Action::Build).count();
        output::line(format!(
            "to download: {download}; to compile: {}",
            words::count(builds, "package")
        ))?;
        for error in steps.iter().filter_map(obstacle) {
            output::line(format!("cannot be done on this machine: {error}"))?;
            for hint in error.hints() {
                output::line(format!("  hint: {hint}"))?;
            }
        }
        Ok(())
    }
}

fn show_json(
    context: &Context,
    plan: &Plan,
    steps: &[Step],
    obstacle: &dyn Fn(&Step) -> Option<Error>,
) -> Result<()> {
    let describe = |step: &Step| {
        let node = &plan[step.node];
        let mut package = json!({
            "spec": node.id(),
            "key": node.key,
            "path": context.store.prefix(&node.prefix),
            "tree": step.record.as_ref().map(|record| record.tree),
            "action": step.action.name(),
            "obstacle": obstacle(step).map(|error| error.to_string()),
        });
        if let Some(compiles) = step.compiles {
            package["compiles"] = json!(compiles);
        }
        package
    };
    output::json(&json!({ "packages": steps.iter().map(describe).collect::<Vec<_>>() }))
}

fn amount(sizes: &[Option<u64>]) -> String {
    let known = sizes.iter().flatten().sum();
    let unknown = sizes.iter().filter(|size| size.is_none()).count();
    match (known, unknown) {
        (_, 0) => words::size(known),
        (0, _) => format!("{} of unknown size", words::count(unknown, "file")),
        _ => {
            format!("{} and {} of unknown size", words::size(known), words::count(unknown, "file"))
        }
    }
}
