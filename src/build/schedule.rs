//! Each package is realised once, after its dependencies and beside those that it does not need.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use mlstore_store::Record;

use super::{Action, Step, Workshop};
use crate::error::{Context, Result};
use crate::{parallel, plan};

const WIDTH: usize = 8;

struct Progress {
    surveyed: BTreeMap<usize, Step>,
    /// One for each node of the plan.
    finished: Vec<OnceLock<Result<Step>>>,
}

impl Workshop<'_> {
    /// Brings `wanted` into the store. The caller holds the plan's keys against `gc`.
    pub fn realise(&self, wanted: &[usize]) -> Result<Vec<Step>> {
        let steps = self.survey(wanted)?;
        steps.iter().try_for_each(|step| self.check_processor(&self.plan.nodes[step.node]))?;
        for step in steps.iter().filter(|step| step.action == Action::Present) {
            // A built package has had its warning.
            let mut record = step.record.iter().filter(|record| self.is_tree_binding(record));
            record.try_for_each(|record| {
                self.compare_with_lock(&self.plan.nodes[step.node], record)
            })?;
        }
        if steps.iter().all(|step| step.action == Action::Present) && fit_together(&steps) {
            return Ok(steps);
        }
        self.explain_misses(&steps);
        // From the top, so that the error names what was asked for.
        for step in steps.iter().rev().filter(|step| step.action == Action::Build) {
            self.check_buildable(&self.plan.nodes[step.node])?;
        }
        self.store.sweep_scratch()?;
        plan::remember(self.store, self.plan)?;
        let finished = self.plan.nodes.iter().map(|_| OnceLock::new()).collect();
        let progress = Progress {
            surveyed: steps.into_iter().map(|step| (step.node, step)).collect(),
            finished,
        };
        self.ensure(wanted, &progress)?;
        progress.finished.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn ensure(&self, nodes: &[usize], progress: &Progress) -> Result<()> {
        let is_done = |index: usize| matches!(progress.finished[index].get(), Some(Ok(_)));
        let pending: Vec<_> = nodes.iter().copied().filter(|index| !is_done(*index)).collect();
        let one = |&index: &usize| {
            let outcome = progress.finished[index].get_or_init(|| self.obtain(index, progress));
            outcome.as_ref().map(drop).map_err(Clone::clone)
        };
        parallel::map(&pending, WIDTH, one).map(drop)
    }

    fn obtain(&self, index: usize, progress: &Progress) -> Result<Step> {
        let node = &self.plan.nodes[index];
        let mut step = match progress.surveyed.get(&index) {
            Some(step) => step.clone(),
            None => self.decide(index, self.present(&node.key)?, None),
        };
        loop {
            if step.action == Action::Build {
                self.check_buildable(node)?;
            }
            self.ensure(&self.needs(&step), progress)?;
            let verb = step.action.name();
            if self.carry_out(&mut step).context(|| format!("cannot {verb} `{}`", node.id()))? {
                return Ok(step);
            }
            step = self.decide(index, None, step.offer.as_ref());
        }
    }

    /// Whether a package that is there was made with the very trees that its dependencies have now.
    fn is_current(&self, record: &Record) -> Result<bool> {
        match self.store.check_references(record) {
            Err(mlstore_store::Error::StaleReference { .. }) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// False if the step must be decided again: its cache let it down, or what is there is stale.
    #[inline(never)]
    fn carry_out(&self, step: &mut Step) -> Result<bool> {
        if let (Action::Present, Some(record)) = (step.action, &step.record) {
            return self.is_current(record);
        }
        let node = &self.plan.nodes[step.node];
        let waiting = || {
            self.reporter
                .note(&format!("waiting for another mlstore, which is making {}", node.id()))
        };
        let _lock = self.store.lock_key(&node.key, waiting)?;
        if let Some(record) = self.present(&node.key)?
            && self.is_current(&record)?
        {
            (step.action, step.record) = (Action::Present, Some(record));
            return Ok(true);
        }
        step.record = match (&step.offer, &self.options.builder) {
            (Some(offer), _) => {
                self.compare_with_lock(node, offer.record())?;
                let _slot = self.installs.take();
                self.caches.pull(offer, self.store, &|pulled| self.admit_pulled(node, pulled))?
            }
            (_, Some(builder)) if step.action == Action::Build => {
                Some(self.build_on(builder, step.node)?)
            }
            _ => Some(self.make(node, |made| self.admit_made(node, made))?),
        };
        Ok(step.record.is_some())
    }
}

/// Whether each record names the trees that the others have.
fn fit_together(steps: &[Step]) -> bool {
    let records = || steps.iter().filter_map(|step| step.record.as_ref());
    let trees: BTreeMap<_, _> = records().map(|record| (record.key, record.tree)).collect();
    let mut references = records().flat_map(|record| &record.references);
    references.all(|reference| trees.get(&reference.key) == Some(&reference.tree))
}
