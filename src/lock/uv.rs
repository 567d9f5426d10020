//! uv from the store, run in the sandbox with the network open.

use std::path::{Path, PathBuf};

use mlstore_store::{Hold, Record, Scratch, files};

use crate::compile::{JobInputs, Runner};
use crate::error::{Context, Result};
use crate::host;
use crate::model::{Edge, Os, Script};
use crate::plan::{NodeId, Plan};
use crate::python::{self, Uv, UvRun};
use crate::realise::{Options, Realiser};
use crate::sandbox::{self, Job, Mount};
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
    /// The plan's roots are uv, a Python, and any packages that sdists may need.
    pub fn install(workspace: &'a Workspace<'a>, plan: &'a Plan) -> Result<Self> {
        let _hold = workspace.hold(plan)?;
        let mut packages = plan.roots[..2].to_vec();
        packages.extend(plan[plan.roots[0]].needs(&[Edge::Base]));
        Realiser::new(workspace, plan, Options::default()).realise(&packages)?;
        let work_folder = workspace.store.scratch()?;
        Ok(Self { runner: Runner::new(workspace, plan), packages, work_folder, _hold })
    }

    /// Wheels count on the system for some libraries, and the sandbox has no system. So they get a
    /// folder with the packages' own.
    fn offer_system_libraries(&self, job: &mut Job, records: &[Record]) -> Result<Scratch> {
        let store = &self.runner.workspace.store;
        let folder = store.scratch()?;
        for name in python::SYSTEM_LIBRARIES {
            let mut places =
                records.iter().map(|it| store.prefix(&it.prefix).join("lib").join(name));
            if let Some(library) = places.find(|path| path.exists()) {
                fs_err::os::unix::fs::symlink(library, folder.path().join(name))?;
            }
        }
        show(job, folder.path());
        add_to_path(job, Os::Linux.loader_variable(), folder.path());
        Ok(folder)
    }
}

impl Uv for SandboxedUv<'_> {
    fn folder(&self) -> Result<(PathBuf, PathBuf)> {
        let real = self.work_folder.path();
        Ok((real.join("source"), Path::new(&self.runner.seen_work_folder(real)?).join("source")))
    }

    fn run(&self, run: UvRun) -> Result<Result<(), String>> {
        let Runner { workspace, plan, .. } = self.runner;
        let store = &workspace.store;
        let mut packages = self.packages.clone();
        if run.needs_build_deps {
            packages.splice(2..2, plan.roots[2..].iter().copied());
            Realiser::new(workspace, plan, Options::default()).realise(&packages)?;
        }
        let records = store.closure(&plan.keys(&packages))?.context(|| "uv has left the store")?;
        let script = Script { script: run.script.into(), ..Script::default() };
        let inputs = JobInputs::in_store(store, &script, records.clone(), self.work_folder.path());
        let mut job = self.runner.job(&plan[packages[0]], inputs)?;
        sandbox::open_network(&mut job);
        let _libraries = self.offer_system_libraries(&mut job, &records)?;
        run.readable.iter().for_each(|path| show(&mut job, path));
        if run.needs_git {
            offer_git(&mut job)?;
        }
        job.env.extend(run.env);
        job.command.extend(run.arguments);
        let mut output = Vec::new();
        let status = job.run(store.scratch()?.path(), &mut output, &|_| ())?;
        Ok(if status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output).into()) })
    }
}

fn show(job: &mut Job, path: &Path) {
    job.mounts.push(Mount { source: path.into(), target: path.into(), writable: false });
}

/// At its end.
fn add_to_path(job: &mut Job, variable: &str, folder: &Path) {
    let value = job.env.entry(variable.into()).or_default();
    *value = format!("{value}:{}", folder.display()).trim_start_matches(':').into();
}

/// The machine's own git, which only reads the clones that are in the sandbox.
fn offer_git(job: &mut Job) -> Result<()> {
    let helpers =
        PathBuf::from(host::ask("git", &["--exec-path"]).context(|| "git is not installed")?);
    let top = helpers.ancestors().nth(2).filter(|top| !files::name(top).is_empty());
    let top = top.context(|| format!("git's own files lie in `{}`", helpers.display()))?;
    sandbox::show_host_system(job);
    show(job, top);
    add_to_path(job, "PATH", &top.join("bin"));
    job.env.insert("GIT_CONFIG_NOSYSTEM".into(), "1".into());
    Ok(())
}
