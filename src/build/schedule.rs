//! Each package is realised once, after its dependencies and beside those that it does not need.

use std::sync::OnceLock;

use mlstore_store::Record;

use super::{Action, Workshop};
use crate::error::{Context, Result};
use crate::parallel;
use crate::plan::{self, Node};

const WIDTH: usize = 8;

#[derive(Clone)]
pub struct Step {
    /// Its place in the plan.
    pub node: usize,
    pub action: Action,
    /// `None` until it is in the store.
    pub record: Option<Record>,
}

type Finished = [OnceLock<Result<Step>>];

impl Workshop<'_> {
    /// Brings `wanted` into the store. The caller holds the plan's keys against `gc`.
    pub fn realise(&self, wanted: &[usize]) -> Result<Vec<Step>> {
        let steps = self.survey(wanted)?;
        if steps.iter().all(|step| step.action == Action::Present) {
            return Ok(steps);
        }
        // From the top, so that the error names what was asked for.
        for step in steps.iter().rev().filter(|step| step.action == Action::Build) {
            self.check_buildable(&self.plan.nodes[step.node])?;
        }
        self.store.sweep_scratch()?;
        plan::remember(self.store, self.plan)?;
        let finished: Vec<_> = self.plan.nodes.iter().map(|_| OnceLock::new()).collect();
        self.ensure(wanted, &finished)?;
        finished.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn ensure(&self, nodes: &[usize], finished: &Finished) -> Result<()> {
        let is_done = |index: usize| matches!(finished[index].get(), Some(Ok(_)));
        let pending: Vec<_> = nodes.iter().copied().filter(|index| !is_done(*index)).collect();
        let one = |&index: &usize| {
            let outcome = finished[index].get_or_init(|| self.obtain(index, finished));
            outcome.as_ref().map(drop).map_err(Clone::clone)
        };
        parallel::map(&pending, WIDTH, one).map(drop)
    }

    fn obtain(&self, index: usize, finished: &Finished) -> Result<Step> {
        let node = &self.plan.nodes[index];
        let action =
            if self.present(node)?.is_some() { Action::Present } else { Action::making(node) };
        self.ensure(&action.needs(node), finished)?;
        let (action, record) = self
            .under_lock(node, action)
            .context(|| format!("cannot {} `{}`", action.name(), node.id()))?;
        Ok(Step { node: index, action, record: Some(record) })
    }

    #[inline(never)]
    fn under_lock(&self, node: &Node, action: Action) -> Result<(Action, Record)> {
        if let Some(record) = self.present(node)? {
            return Ok((Action::Present, record));
        }
        let waiting = || {
            self.reporter
                .note(&format!("waiting for another mlstore, which is making {}", node.id()))
        };
        let _lock = self.store.lock_key(&node.key, waiting)?;
        match self.present(node)? {
            Some(record) => Ok((Action::Present, record)),
            None => {
                self.store.remove_record(&node.key)?;
                Ok((action, self.make(node, |made| self.admit(node, made))?))
            }
        }
    }
}
