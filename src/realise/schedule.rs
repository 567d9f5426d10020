//! The scheduler. Each node is done once, after what it needs and beside what it does not.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::error::Result;
use crate::parallel;
use crate::plan::{NodeId, Plan};

/// How many dependencies of one node are worked on at once. Most of them only wait for the disk.
const WIDTH: usize = 48;

/// What the scheduler drives. It is called from many threads.
pub trait Worker: Sync {
    /// One way to get a node.
    type Step: Send + Sync;

    fn first_step(&self, node: NodeId) -> Result<Self::Step>;

    /// The nodes that must be done before the step. An error stops it before any of them starts.
    fn prerequisites(&self, step: &Self::Step) -> Result<Vec<NodeId>>;

    fn attempt(&self, step: Self::Step) -> Result<Attempt<Self::Step>>;
}

pub enum Attempt<Step> {
    Done(Step),
    /// That way has failed, and this is the next. It may have other prerequisites.
    Instead(Step),
}

/// Does `wanted` and all their prerequisites, and returns the steps that did them, dependencies
/// first.
pub fn run<W: Worker>(worker: &W, plan: &Plan, wanted: &[NodeId]) -> Result<Vec<W::Step>> {
    let outcomes = plan.ids().map(|id| (id, OnceLock::new())).collect();
    let scheduler = Scheduler { worker, outcomes };
    scheduler.ensure(wanted)?;
    let outcomes = scheduler.outcomes.into_values().filter_map(OnceLock::into_inner);
    outcomes.map(|outcome| outcome.map(|step| *step)).collect()
}

struct Scheduler<'a, W: Worker> {
    worker: &'a W,
    /// The first thread to ask for a node does it, and the others wait for its outcome.
    outcomes: BTreeMap<NodeId, OnceLock<Result<Box<W::Step>>>>,
}

impl<W: Worker> Scheduler<'_, W> {
    fn ensure(&self, nodes: &[NodeId]) -> Result<()> {
        let is_done = |id: &NodeId| matches!(self.outcomes[id].get(), Some(Ok(_)));
        let pending: Vec<_> = nodes.iter().filter(|id| !is_done(id)).collect();
        parallel::map(&pending, WIDTH, |&id| {
            match self.outcomes[id].get_or_init(|| self.obtain(*id)) {
                Ok(_) => Ok(()),
                Err(error) => Err(error.clone()),
            }
        })?;
        Ok(())
    }

    /// This recurses as deep as the plan is, so the steps lie on the heap.
    fn obtain(&self, id: NodeId) -> Result<Box<W::Step>> {
        let mut step = self.first_step(id)?;
        loop {
            self.ensure(&self.worker.prerequisites(&step)?)?;
            match self.attempt(step)? {
                Attempt::Done(done) => return Ok(done),
                Attempt::Instead(next) => step = next,
            }
        }
    }

    #[inline(never)]
    fn first_step(&self, id: NodeId) -> Result<Box<W::Step>> {
        self.worker.first_step(id).map(Box::new)
    }

    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the step is unboxed outside the recursion")]
    fn attempt(&self, step: Box<W::Step>) -> Result<Attempt<Box<W::Step>>> {
        Ok(match self.worker.attempt(*step)? {
            Attempt::Done(done) => Attempt::Done(done.into()),
            Attempt::Instead(next) => Attempt::Instead(next.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::error::bail;
    use crate::model::Edge;
    use crate::parallel::locked;
    use crate::testing::lock_of;

    /// It first tries to pull each package, which needs only its run dependencies.
    struct Recorder<'a> {
        plan: &'a Plan,
        not_in_cache: &'a [&'a str],
        broken: &'a str,
        done: Mutex<Vec<String>>,
    }

    impl Worker for Recorder<'_> {
        type Step = (NodeId, &'static str);

        fn first_step(&self, node: NodeId) -> Result<Self::Step> {
            Ok((node, "pull"))
        }

        fn prerequisites(&self, &(node, action): &Self::Step) -> Result<Vec<NodeId>> {
            Ok(self.plan[node].needs(if action == "pull" { &[Edge::Run] } else { &Edge::ALL }))
        }

        fn attempt(&self, (node, action): Self::Step) -> Result<Attempt<Self::Step>> {
            let name = self.plan[node].id().name.as_str();
            if name == self.broken {
                bail!("{name} is broken");
            } else if action == "pull" && self.not_in_cache.contains(&name) {
                return Ok(Attempt::Instead((node, "build")));
            }
            locked(&self.done).push(format!("{action} {name}"));
            Ok(Attempt::Done((node, action)))
        }
    }

    fn schedule(not_in_cache: &[&str], broken: &str) -> (Result<usize>, Vec<String>) {
        let (lock, ids) = lock_of(&[
            ("top", "deps = { run = ['left', 'right'], build = ['base'] }\nbuild.script = 'make'"),
            ("left", "deps.run = ['low']"),
            ("right", "deps.run = ['low']"),
            ("low", ""),
            ("base", ""),
        ]);
        let plan = crate::plan::of_lock(&lock, &ids[..1]).unwrap();
        let worker = Recorder { plan: &plan, not_in_cache, broken, done: Mutex::default() };
        let outcome = run(&worker, &plan, &plan.roots).map(|steps| steps.len());
        (outcome, worker.done.into_inner().unwrap())
    }

    #[test]
    fn a_shared_dependency_is_done_once_and_first() {
        let (outcome, mut done) = schedule(&[], "");
        assert_eq!(outcome.unwrap(), 4);
        done[1..3].sort();
        assert_eq!(done, ["pull low", "pull left", "pull right", "pull top"]);
    }

    #[test]
    fn build_dependencies_come_only_after_a_pull_has_failed() {
        let (_, done) = schedule(&["top"], "");
        assert_eq!(done[3..], ["pull base", "build top"]);
    }

    #[test]
    fn nothing_starts_above_a_failure() {
        let (outcome, done) = schedule(&[], "low");
        assert_eq!(outcome.unwrap_err().to_string(), "low is broken");
        assert_eq!(done, [""; 0]);
    }
}
