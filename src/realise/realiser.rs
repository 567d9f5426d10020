//! Carrying out the steps that the survey has decided on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};

use mlstore_store::{Hold, Record};

use super::admit::{self, Admission, Arrival};
use super::make::{self, FixedPackage};
use super::schedule::{self, Attempt, Worker};
use super::survey::{Action, Options, Step, Survey};
use super::{bytecode, objects};
use crate::cache::Pulled;
use crate::compile::launcher::{self, Help};
use crate::compile::{self, Runner, build_script, fetch_step, sources};
use crate::context::Context;
use crate::error::{Result, WithContext};
use crate::executor::Executors;
use crate::model::{Edge, Fetched};
use crate::parallel::{self, Slots};
use crate::plan::{self, Node, NodeId, Plan};
use crate::report::Task;
use crate::{derived, words};

/// How many packages are pulled or unpacked at once.
const INSTALLS: usize = 6;
const FEW_WHEELS: usize = 5;
/// The package that keeps objects.
const COMPILE_CACHE: &str = "ccache";

/// Brings the plan's roots into the store. The hold keeps them from `gc`.
pub fn realise(context: &Context, plan: &Plan, options: Options) -> Result<(Hold, Vec<Step>)> {
    let hold = context.hold(plan)?;
    Ok((hold, Realiser::new(context, plan, options).realise(&plan.roots)?))
}

/// Brings in a built-in package that mlstore itself runs.
pub fn install_tool(context: &Context, name: &str) -> Result<(Record, Hold)> {
    let plan = (context.plan_tool)(context, name)?;
    let (hold, _) = realise(context, &plan, Options::default())?;
    let record = context.store.present(&plan[plan.roots[0]].key)?;
    Ok((record.context(|| format!("`{name}` has left the store"))?, hold))
}

/// Whoever uses it holds the plan's keys against `gc`.
pub struct Realiser<'a> {
    pub survey: Survey<'a>,
    installs: Slots,
    builds: Slots,
    executors: OnceLock<Result<Option<Arc<Executors>>>>,
}

impl<'a> Realiser<'a> {
    pub fn new(context: &'a Context<'a>, plan: &'a Plan, options: Options) -> Self {
        Self {
            survey: Survey::new(context, plan, options),
            installs: Slots::new(INSTALLS),
            // Each script is free to use every core, so few run at once.
            builds: Slots::new((parallel::cores() / 4).clamp(2, 4)),
            executors: OnceLock::new(),
        }
    }

    /// Brings `wanted` into the store, and says how each package came there.
    pub fn realise(&self, wanted: &[NodeId]) -> Result<Vec<Step>> {
        let Runner { context, plan, .. } = self.survey.runner;
        let locked = self.survey.options.locked;
        let steps = self.survey.steps(wanted)?;
        for step in &steps {
            self.survey.check_processor(&plan[step.node])?;
        }
        for step in steps.iter().filter(|step| step.action == Action::Present) {
            // A built package has had its warning.
            if let Some(record) =
                step.record.as_ref().filter(|record| admit::is_tree_binding(record, locked))
            {
                admit::compare_with_lock(&plan[step.node], record, locked, context.reporter)?;
            }
        }
        steps.iter().for_each(|step| self.get_tools_of_owed_check(step));
        if steps.iter().all(|step| self.is_done(step)) && fit_together(&steps) {
            return Ok(steps);
        }
        self.survey.explain_misses(&steps);
        // From the top, so that the error names what was asked for.
        for step in steps.iter().rev() {
            self.check_buildable(step)?;
        }
        context.store.sweep_scratch()?;
        plan::save(&context.store, plan)?;
        let _wheels = self.announce_wheels(&steps);
        let surveyed = steps.into_iter().map(|step| (step.node, step)).collect();
        let wheels = bytecode::wheels_by_python(plan, wanted);
        schedule::run(&Surveyed { realiser: self, surveyed, wheels }, plan, wanted)
    }

    fn is_done(&self, step: &Step) -> bool {
        let runner = &self.survey.runner;
        let present = step.record.as_ref().filter(|_| step.action == Action::Present);
        present.is_some_and(|record| !admit::is_owed(runner, &runner.plan[step.node], record))
    }

    /// A machine with no network may have imported the package, and must still be able to use it.
    fn get_tools_of_owed_check(&self, step: &Step) {
        let runner = &self.survey.runner;
        let node = &runner.plan[step.node];
        let present = step.record.as_ref().filter(|_| step.action == Action::Present);
        if present.is_some_and(|record| admit::owes_check(runner, node, record))
            && let Err(error) = self.realise(&node.needs(&node.edges_of_check()[1..]))
        {
            let id = node.id();
            runner.context.reporter.warn(&format!("the check of {id} is still owed: {error}"));
        }
    }

    /// Many wheels get one line, in place of two each.
    fn announce_wheels(&self, steps: &[Step]) -> Option<Box<dyn Task + '_>> {
        let is_wheel = |step: &&Step| {
            let is_taken = matches!(step.action, Action::Pull | Action::Unpack);
            is_taken && self.survey.runner.plan[step.node].recipe.kind().is_wheel()
        };
        let wheels: Vec<_> = steps.iter().filter(is_wheel).collect();
        let files = wheels.iter().flat_map(|step| self.survey.downloads(step));
        let bytes = words::size(files.filter_map(|(_, size)| size).sum());
        let label = format!("installing {} wheels ({bytes} to download)", wheels.len());
        let members = wheels.iter().map(|step| self.survey.runner.plan[step.node].id().to_string());
        let members = members.chain([derived::Kind::Bytecode.name().into()]);
        let reporter = self.survey.runner.context.reporter;
        (wheels.len() > FEW_WHEELS).then(|| reporter.start_group(&label, members.collect()))
    }

    /// Fails if this machine cannot take the step.
    pub fn check_step(&self, step: &Step) -> Result<()> {
        self.survey.check_processor(&self.survey.runner.plan[step.node])?;
        self.check_buildable(step)
    }

    fn check_buildable(&self, step: &Step) -> Result<()> {
        match step.action {
            Action::Build => self.survey.check_buildable(&self.survey.runner.plan[step.node]),
            _ => Ok(()),
        }
    }

    /// Brings the files of the node's fetch step, if it has one, among the downloads.
    pub fn fetch_step(&self, node: &Node) -> Result<Vec<Fetched>> {
        let Some(script) = &node.recipe.manifest.fetch else { return Ok(Vec::new()) };
        if let Some(list) = fetch_step::download_listed(self.survey.runner.context, node)? {
            return Ok(list);
        }
        self.survey.check_buildable(node)?;
        self.realise(&node.needs(&Edge::SEEN_BY_BUILDS))?;
        fetch_step::run(&self.survey.runner, node, script)
    }

    /// Runs `command`, or a shell if it is empty, in the sandbox of the node's failed build.
    pub fn debug(&self, node: &Node, command: &[String]) -> Result<ExitStatus> {
        let work = build_script::kept_work(&self.survey.runner, node)?;
        self.realise(&node.needs(&Edge::SEEN_BY_BUILDS))?;
        build_script::debug(&self.survey.runner, node, &work, command)
    }

    /// Unpacks or compiles the package, and hands it to `finish`. If that fails, a build can be
    /// resumed.
    pub(super) fn make<T>(
        &self,
        node: &Node,
        finish: impl FnOnce(FixedPackage<'a>) -> Result<T>,
    ) -> Result<T> {
        let runner = &self.survey.runner;
        let fix_up = |raw| finish(make::fix_up(runner, node, raw)?);
        if Action::making(node) == Action::Build {
            let fetched = self.fetch_step(node)?;
            let _slot = self.builds.take();
            let policy = self.survey.options.work;
            let outcome =
                build_script::build(runner, node, &fetched, policy, || self.help(node), fix_up);
            let Context { store, settings, reporter, .. } = runner.context;
            if let Err(error) = compile::objects::trim(store, settings.compile_cache_bytes) {
                reporter.warn(&format!("the compile cache cannot be trimmed: {error}"));
            }
            return outcome;
        }
        let _task = runner.context.reporter.start(&format!("unpacking {}", node.id()), None);
        fix_up(make::unpack(runner, node)?)
    }

    /// Gets what lets the node's build compile less.
    fn help(&self, node: &Node) -> Result<Help> {
        let runner = &self.survey.runner;
        let Context { settings, reporter, .. } = runner.context;
        if !launcher::has_compiler(runner, node) {
            return Ok(Help::default());
        }
        let connect = || Ok(Executors::named_in(settings)?.map(Arc::new));
        let mut executors = self.executors.get_or_init(connect).clone()?;
        if let Some(id) = runner.plan.ids().find(|&id| runner.plan[id].key == node.key)
            && executors.is_some()
            && let Err(error) = sources::refuse_untracked(runner.plan, &[id])
        {
            reporter.warn(&format!("{} gets no executor: {error}", node.id()));
            executors = None;
        }
        let uses_cache =
            !self.survey.options.work.no_compile_cache && settings.compile_cache_bytes > 0;
        if !uses_cache && executors.is_none() {
            return Ok(Help::default());
        }
        let (ccache, hold) = match install_tool(runner.context, COMPILE_CACHE) {
            Ok(installed) => installed,
            Err(error) => {
                let id = node.id();
                reporter.note(&format!(
                    "every file of {id} is compiled here, for lack of ccache: {error}"
                ));
                return Ok(Help::default());
            }
        };
        if uses_cache && !node.recipe.is_private() {
            objects::pull(runner.context, node)?;
        }
        Ok(Help { ccache: Some(ccache), uses_cache, executors, _hold: Some(hold) })
    }

    /// Whether a package that is there was made with the very trees that its dependencies have now.
    fn is_current(&self, record: &Record) -> Result<bool> {
        match self.survey.runner.context.store.check_references(record) {
            Err(mlstore_store::Error::StaleReference { .. }) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// `None` if another way must be tried: the cache let it down, or what is there is stale.
    fn carry_out(&self, mut step: Step) -> Result<Option<Step>> {
        if let (Action::Present, Some(record)) = (step.action, &step.record) {
            if !self.is_current(record)? {
                return Ok(None);
            } else if self.is_done(&step) {
                return Ok(Some(step));
            }
        }
        let Context { store, caches, reporter, .. } = self.survey.runner.context;
        let node = &self.survey.runner.plan[step.node];
        let waiting = || {
            reporter.note(&format!("waiting for another mlstore, which is making {}", node.id()))
        };
        let _lock = store.lock_key(&node.key, waiting)?;
        let locked = &self.survey.options.locked;
        let slot = (step.action != Action::Build).then(|| self.installs.take()).into();
        let admission = Admission { runner: &self.survey.runner, node, locked: *locked, slot };
        if let Some(mut record) = self.survey.present(step.node)?
            && self.is_current(&record)?
        {
            if admit::is_owed(&self.survey.runner, node, &record) {
                record = admission.admit(Arrival::from_store(record, store)?)?;
            }
            return Ok(Some(Step { action: Action::Present, record: Some(record), ..step }));
        } else if step.action == Action::Present {
            return Ok(None);
        }

        let admit_pulled = |pulled: Pulled| admission.admit(pulled.into());
        step.record = match (&step.offer, self.survey.builder_for(node)) {
            (Some(offer), _) => {
                admit::compare_with_lock(node, offer.record(), *locked, *reporter)?;
                caches.pull(offer, store, &admit_pulled)?
            }
            (_, Some(builder)) if step.action == Action::Build => Some(builder.build(
                self.survey.runner.context,
                self.survey.runner.plan,
                step.node,
                &admit_pulled,
            )?),
            _ => Some(self.make(node, |fixed| {
                admission.admit(fixed.into_arrival(&self.survey.runner, node)?)
            })?),
        };
        if step.record.is_none() {
            return Ok(None);
        }
        self.survey.note_admitted(&node.key);
        Ok(Some(step))
    }
}

/// A realiser, with the steps that it means to take.
struct Surveyed<'a, 'r> {
    realiser: &'r Realiser<'a>,
    surveyed: BTreeMap<NodeId, Step>,
    /// Each Python, with the wheels that run on it.
    wheels: BTreeMap<NodeId, BTreeSet<NodeId>>,
}

impl Surveyed<'_, '_> {
    fn pull_bytecode(&self, done: &Step) -> Result<()> {
        let Runner { context, plan, .. } = self.realiser.survey.runner;
        let (Action::Pull, Some(record)) = (done.action, &done.record) else { return Ok(()) };
        for (python, _) in self.wheels.iter().filter(|(_, wheels)| wheels.contains(&done.node)) {
            bytecode::pull(context, record, &bytecode::series_of(plan, *python))?;
        }
        Ok(())
    }
}

impl Worker for Surveyed<'_, '_> {
    type Step = Step;

    fn first_step(&self, node: NodeId) -> Result<Step> {
        let survey = &self.realiser.survey;
        match self.surveyed.get(&node) {
            Some(step) => Ok(step.clone()),
            // It is needed only because a pull has failed.
            None => Ok(survey.decide(node, survey.present(node)?, None)),
        }
    }

    fn prerequisites(&self, step: &Step) -> Result<Vec<NodeId>> {
        self.realiser.check_buildable(step)?;
        let mut needs = self.realiser.survey.needs(step);
        // The largest start first, or one of them would keep one core busy after all the others.
        needs.sort_by_cached_key(|&id| {
            let files = self.realiser.survey.runner.plan[id].recipe.downloads();
            Reverse(files.iter().filter_map(|file| file.size).sum::<u64>())
        });
        Ok(needs)
    }

    fn attempt(&self, step: Step) -> Result<Attempt<Step>> {
        let id = self.realiser.survey.runner.plan[step.node].id();
        let verb = if step.action == Action::Present { "use" } else { step.action.name() };
        let done =
            self.realiser.carry_out(step.clone()).context(|| format!("cannot {verb} `{id}`"))?;
        Ok(match done {
            Some(done) => {
                self.pull_bytecode(&done)
                    .context(|| format!("cannot pull the bytecode of `{id}`"))?;
                Attempt::Done(done)
            }
            None => {
                Attempt::Instead(self.realiser.survey.decide(step.node, None, step.offer.as_ref()))
            }
        })
    }
}

/// Whether each record names the trees that the others have.
fn fit_together(steps: &[Step]) -> bool {
    let records = || steps.iter().filter_map(|step| step.record.as_ref());
    let trees: BTreeMap<_, _> = records().map(|record| (record.key, record.tree)).collect();
    let mut references = records().flat_map(|record| &record.references);
    references.all(|reference| trees.get(&reference.key) == Some(&reference.tree))
}
