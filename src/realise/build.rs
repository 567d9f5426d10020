//! `mlstore build`: realise the roots, perhaps make them a second time, and push the results.

use super::bytecode_push::PlanPython;
use super::publish::AfterBuild;
use super::realiser::Realiser;
use super::rebuild::compare_rebuild;
use super::survey::{Options, Step};
use crate::context::Context;
use crate::error::Result;
use crate::plan::Plan;

/// With `twice`, it fails unless each root comes out the same again.
pub fn build(
    context: &Context,
    plan: &Plan,
    options: Options,
    twice: bool,
    plan_python: &PlanPython,
) -> Result<Vec<Step>> {
    // Before the build, so that a missing key does not show up hours late.
    let push = AfterBuild::prepare(context)?;
    let _hold = context.hold(plan)?;
    let realiser = Realiser::new(context, plan, options);
    let outcome = realiser.realise(&plan.roots).and_then(|mut steps| {
        if twice {
            plan.root_nodes().try_for_each(|node| compare_rebuild(&realiser, node))?;
        }
        for step in &mut steps {
            step.compiles = realiser.survey.runner.compiles(&plan[step.node]);
        }
        Ok(steps)
    });
    // What was built before a failure is pushed too, but nothing that was to be checked first.
    let withheld = if twice && outcome.is_err() { &plan.roots[..] } else { &[] };
    let pushed = push.map(|push| push.run(context, plan, withheld, plan_python));
    if let (Err(_), Some(Err(error))) = (&outcome, &pushed) {
        context.reporter.warn(&error.to_string());
    }
    let steps = outcome?;
    pushed.transpose()?;
    Ok(steps)
}
