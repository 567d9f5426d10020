//! uv from the store, run in the sandbox with the network open.

use std::path::PathBuf;

use mlstore_store::{Hold, Scratch};

use crate::compile::{JobInputs, Runner};
use crate::error::{Context, Result};
use crate::model::{Edge, Script};
use crate::plan::{NodeId, Plan};
use crate::python::{Uv, UvRun};
use crate::realise::{Options, Realiser};
use crate::sandbox::{self, Mount};
use crate::workspace::Workspace;

pub(super) struct SandboxedUv<'a> {
    runner: Runner<'a>,
    /// uv first.
    packages: Vec<NodeId>,
    /// It holds uv's cache, which an sdist could write, so it lasts for one table only.
    work_folder: Scratch,
    _hold: Hold,
}

impl<'a> SandboxedUv<'a> {
    /// The plan's roots are uv and a Python.
    pub fn install(workspace: &'a Workspace<'a>, plan: &'a Plan) -> Result<Self> {
        let _hold = workspace.hold(plan)?;
        let mut packages = plan.roots.clone();
        packages.extend(plan[plan.roots[0]].needs(&[Edge::Base]));
        Realiser::new(workspace, plan, Options::default()).realise(&packages)?;
        let work_folder = workspace.store.scratch()?;
        Ok(Self { runner: Runner::new(workspace, plan), packages, work_folder, _hold })
    }
}

impl Uv for SandboxedUv<'_> {
    fn folder(&self) -> PathBuf {
        self.work_folder.path().join("source")
    }

    fn run(&self, run: UvRun) -> Result<Result<(), String>> {
        let store = &self.runner.workspace.store;
        let plan = self.runner.plan;
        let records =
            store.closure(&plan.keys(&self.packages))?.context(|| "uv has left the store")?;
        let script = Script { script: run.script.into(), ..Script::default() };
        let inputs = JobInputs::in_store(store, &script, records, self.work_folder.path());
        let mut job = self.runner.job(&plan[self.packages[0]], inputs)?;
        sandbox::open_network(&mut job);
        for path in run.local_indexes {
            job.mounts.push(Mount { source: path.clone(), target: path, writable: false });
        }
        job.env.extend(run.env);
        job.command.extend(run.arguments);

        let mut output = Vec::new();
        let status = job.run(store.scratch()?.path(), &mut output, &|_| ())?;
        Ok(if status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output).into()) })
    }
}
