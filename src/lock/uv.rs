//! uv from the store, run in the sandbox with the network open.

use std::path::{Path, PathBuf};

use mlstore_store::{Hold, Scratch, files};

use super::uv_cache::UvCache;
use crate::compile::{JobInputs, Runner};
use crate::context::Context;
use crate::error::{Result, WithContext};
use crate::host;
use crate::model::{Edge, HostTool, Os, Script};
use crate::net::{Access, Outlet};
use crate::plan::{NodeId, Plan};
use crate::python::{Builds, Uv, UvRun};
use crate::realise::{Options, Realiser};
use crate::sandbox::{self, Job};

const BUSY: [&str; 2] = ["429 Too Many Requests", "503 Service Unavailable"];

/// What solving Python runs. Most tables need only uv and a Python.
pub(super) struct Tools {
    /// Its roots are uv, a Python, what has Cargo, and what `[python.sdist.NAME]` tables name.
    pub plan: Plan,
    /// How many of them are for Cargo.
    pub rust: usize,
}

pub(super) struct SandboxedUv<'a> {
    tools: &'a Tools,
    runner: Runner<'a>,
    /// uv first.
    packages: Vec<NodeId>,
    /// An sdist can write there, so it lasts for one table only.
    work_folder: PathBuf,
    /// It lies in the scratch folder, and so must be dropped first.
    cache: UvCache,
    _scratch: Scratch,
    _hold: Hold,
}

impl<'a> SandboxedUv<'a> {
    pub fn install(context: &'a Context<'a>, tools: &'a Tools, project: &Path) -> Result<Self> {
        let plan = &tools.plan;
        let _hold = context.hold(plan)?;
        let mut packages = plan.roots[..2].to_vec();
        packages.extend(plan[plan.roots[0]].needs(&[Edge::Base]));
        Realiser::new(context, plan, Options::default()).realise(&packages)?;
        let runner = Runner::new(context, plan);
        let _scratch = context.store.scratch()?;
        let work_folder = runner.create_work_folder(&plan[packages[0]], _scratch.path())?;
        let cache =
            UvCache::take(&context.store, project, &plan.keys(&plan.roots), _scratch.path());
        Ok(Self { tools, runner, packages, work_folder, cache, _scratch, _hold })
    }
}

impl Uv for SandboxedUv<'_> {
    fn folder(&self) -> Result<(PathBuf, PathBuf)> {
        let real = &self.work_folder;
        Ok((real.join("source"), Path::new(&self.runner.seen_work_folder(real)?).join("source")))
    }

    fn forget(&self) -> Result<bool> {
        self.cache.forget()
    }

    fn run(&self, run: UvRun) -> Result<Result<String, String>> {
        let Runner { context, plan, .. } = self.runner;
        let store = &context.store;
        let mut packages = self.packages.clone();
        let (rust, build_deps) = plan.roots[2..].split_at(self.tools.rust);
        let has_tools = run.builds == Builds::WithTools;
        for (further, is_needed) in [(rust, run.needs_rust), (build_deps, has_tools)] {
            if !is_needed {
                continue;
            }
            packages.splice(2..2, further.iter().copied());
            Realiser::new(context, plan, Options::default()).realise(&packages)?;
        }
        let records = store.closure(&plan.keys(&packages))?.context(|| "uv has left the store")?;
        let script = Script { script: run.script.into(), ..Script::default() };
        let inputs = JobInputs::in_store(store, &script, records, &self.work_folder);
        let mut job = self.runner.job(&plan[packages[0]], inputs)?;
        run.readable.iter().for_each(|path| job.show(path));
        if run.needs_git {
            offer_git(&mut job, context.settings.machine.os)?;
        }
        if run.builds == Builds::Refused {
            self.cache.lend(&mut job)?;
        }
        job.env.extend(run.env);
        job.command.extend(run.arguments);
        let attempt = |takes_all| {
            let (mut job, own) = (job.clone(), store.scratch()?);
            let access = Access { indexes: run.indexes.clone(), uses_netrc: true, takes_all };
            let outlet = Outlet::open(&mut job, access, context.settings.timeout, own.path())?;
            let mut output = Vec::new();
            let status = job.run(store.scratch()?.path(), &mut output, &|_| ())?;
            let output = String::from_utf8_lossy(&output).into_owned();
            let failure = outlet.failure().unwrap_or_default();
            Ok(if status.success() { Ok(output) } else { Err(output + &failure) })
        };
        match attempt(false) {
            // uv does not wait as long as a server asks.
            Ok(Err(output)) if BUSY.iter().any(|words| output.contains(words)) => attempt(true),
            outcome => outcome,
        }
    }
}

/// The machine's own git, which only reads the clones that are in the sandbox.
fn offer_git(job: &mut Job, os: Os) -> Result<()> {
    job.env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
    if os == Os::Darwin {
        // Homebrew's git loads libraries from all over its folder, and every Mac that has
        // Homebrew has Apple's git too.
        job.offer_tool(host::find_tool(HostTool::AppleClang, "*")?);
        return Ok(());
    }
    let helpers =
        PathBuf::from(host::ask("git", &["--exec-path"]).context(|| "git is not installed")?);
    let top = helpers.ancestors().nth(2).filter(|top| !files::name(top).is_empty());
    let top = top.context(|| format!("git's own files lie in `{}`", helpers.display()))?;
    sandbox::show_host_system(job);
    job.show(top);
    *job.env.entry("PATH".into()).or_default() += &format!(":{}/bin", top.display());
    Ok(())
}
