//! What stands between a build's compiler wrappers and the compilers: ccache, executors, and a
//! count of both. None of it changes a result, so none of it is in a key.
//!
//! Each wrapper reads the file `launcher` of the work folder, if that is there. The scripts beside
//! this file do the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mlstore_store::{Digest, Entry, Hold, Origin, Provenance, Record, Tree, View, files};

use super::compiles::{Compiles, Trusted};
use super::runner::Runner;
use super::work::Work;
use super::{log, objects};
use crate::context::Context;
use crate::error::Result;
use crate::executor::{Broker, Executors};
use crate::model::{Edge, Fetched};
use crate::plan::Node;
use crate::sandbox::{Job, Mount};
use crate::{parallel, settings};

pub const FILE: &str = "launcher";
/// Where its folders appear, under a back end that mounts.
const MOUNTED: &str = "/mlstore-launcher";
const SCRIPTS: [(&str, &str); 2] =
    [("compile", include_str!("compile")), ("preprocess", include_str!("preprocess"))];
const CODE_ENDINGS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "m", "mm", "h", "hh", "hpp", "hxx", "cuh", "inl", "tcc"];

/// What a build may use to compile less.
#[derive(Default)]
pub struct Help {
    /// The package of ccache. Executors need it too.
    pub ccache: Option<Record>,
    pub uses_cache: bool,
    pub executors: Option<Arc<Executors>>,
    pub _hold: Option<Hold>,
}

pub fn has_compiler(runner: &Runner, node: &Node) -> bool {
    let seen = runner.plan.closure(&node.needs(&Edge::SEEN_BY_BUILDS), &[Edge::Run]);
    seen.into_iter().any(|id| runner.plan[id].recipe.manifest.export.env.contains_key("CC"))
}

/// One run of a build script.
pub(super) struct Launcher<'a, 'r> {
    pub runner: &'r Runner<'a>,
    pub node: &'r Node,
    pub work: &'r Work,
    pub help: &'r Help,
}

impl Launcher<'_, '_> {
    /// Runs the job. Whatever comes of it, what it has compiled is kept.
    pub fn run(&self, mut job: Job, sources: &Tree, fetched: &[Fetched]) -> Result<Trusted> {
        let Self { runner, node, work, help } = *self;
        let Context { store, settings, reporter, .. } = runner.context;
        let own = self.own_folder();
        // ccache's folder stays, for a build that goes on after it was killed.
        for name in ["calls", "queue", "cached", "local", "remote"] {
            files::remove(&own.join(name))?;
        }
        files::create_folder(&own.join("calls"))?;
        let scratch = store.scratch()?;
        for (name, code) in SCRIPTS {
            fs_err::write(scratch.path().join(name), code)?;
            files::set_mode(&scratch.path().join(name), 0o755)?;
        }

        let offered = if help.uses_cache { objects::offered_to(store, node)? } else { Vec::new() };
        let hold = store.hold(&Vec::from_iter(offered.iter().map(|record| record.key)))?;
        let (offered, views): (Vec<_>, Vec<_>) =
            offered.into_iter().filter_map(|record| self.view_of_objects(record)).unzip();
        let kind = runner.view_kind()?;
        let tool = help.ccache.as_ref().map(|record| store.view(record, kind)).transpose()?;
        let executors = help.executors.as_deref().filter(|_| tool.is_some());

        let mut earlier = Vec::new();
        for (number, view) in views.iter().enumerate() {
            let folder = show(&mut job, &view.path, &format!("earlier-{number}"), false);
            earlier.push(format!("file:{folder}|read-only|layout=flat"));
        }
        let scripts = show(&mut job, scratch.path(), "scripts", false);
        let ccache = tool.as_ref().map(|view| show(&mut job, &view.path, "ccache", false));
        let system = job.system.as_ref().map(|base| format!("{}/bin", base.display()));
        let variables = [
            ("own", show(&mut job, &own, "own", true)),
            ("ccache", ccache.map(|prefix| prefix + "/bin/ccache").unwrap_or_default()),
            ("earlier", earlier.join(" ")),
            ("may_hit", help.uses_cache.to_string()),
            ("replies", executors.map(|_| scripts.clone()).unwrap_or_default()),
            ("scripts", scripts),
            ("system", system.unwrap_or("/usr/bin:/bin".into())),
            ("tools", runner.host_tools(node)?.into_iter().map(|it| it.1.version).collect()),
            ("circumstances", self.circumstances(sources, fetched)?.short()),
        ];
        let mut code = String::new();
        for (name, value) in variables {
            code += &format!("{name}={}\n", shlex::try_quote(&value)?);
        }
        fs_err::write(work.top().join(FILE), code + include_str!("launch.sh"))?;

        let local_jobs = settings.jobs.map_or(parallel::cores(), |jobs| jobs as usize);
        if let Some(executors) = executors {
            job.env.insert("jobs".into(), executors.jobs().max(local_jobs).to_string());
        }
        let status = || Some(self.compiles()).filter(|it| *it != Compiles::default());
        let script = || {
            log::run_with_status(runner.context, node, log::Stage::Build, &job, &|| {
                status().map(|compiles| compiles.to_string())
            })
        };
        let (outcome, executors) = match executors {
            Some(executors) => {
                let replies = scratch.path();
                Broker { executors, job: &job, own: &own, replies, local_jobs, reporter: *reporter }
                    .serve_during(script)?
            }
            None => (script(), BTreeSet::new()),
        };

        let mut trusted = Trusted { executors, signers: BTreeSet::new() };
        let carries = outcome.is_err();
        for Record { made, .. } in offered.iter().filter(|_| carries || self.compiles().cached > 0)
        {
            trusted.executors.extend(made.executors.clone());
            trusted.signers.extend(made.signers.iter().chain(&made.object_signers).cloned());
        }
        runner.note_compiles(node, self.compiles());
        if help.uses_cache
            && let Err(error) = self.keep(&offered, carries, &trusted)
        {
            reporter.warn(&format!("the objects of {} are not kept: {error}", node.id()));
        }
        drop((views, hold));
        outcome.map(|()| trusted)
    }

    /// The one folder that the launcher writes.
    fn own_folder(&self) -> PathBuf {
        self.work.path.join("objects")
    }

    fn compiles(&self) -> Compiles {
        let own = self.own_folder();
        let [cached, local, remote] = ["cached", "local", "remote"]
            .map(|name| own.join(name).symlink_metadata().map_or(0, |found| found.len()));
        Compiles { cached, local, remote }
    }

    /// Damaged objects only cost the time to compile them again.
    fn view_of_objects(&self, record: Record) -> Option<(Record, View)> {
        let Context { store, reporter, .. } = self.runner.context;
        match store.view(&record, self.runner.view_kind().ok()?) {
            Ok(view) => Some((record, view)),
            Err(error) => {
                let id = self.node.id();
                reporter.warn(&format!("earlier objects of {id} are dropped: {error}"));
                let _ = store.discard_damaged(&record);
                None
            }
        }
    }

    /// The hash of all that decides which headers exist. That is all but the text of the code.
    fn circumstances(&self, sources: &Tree, fetched: &[Fetched]) -> Result<Digest> {
        let Self { runner, node, .. } = *self;
        let dependencies = runner.plan.keys(&node.needs(&Edge::SEEN_BY_BUILDS));
        let mut text =
            serde_json::to_string(&(&node.recipe.manifest.build, dependencies, fetched))?;
        for (path, entry) in sources.iter() {
            let ending = path.as_str().rsplit('.').next().unwrap_or_default();
            text += &match entry {
                Entry::File(_) if CODE_ENDINGS.contains(&ending) => format!("{path}\0"),
                _ => format!("{path}\0{entry:?}\0"),
            };
        }
        Ok(Digest::of(text))
    }

    /// A build that has not ended has not used all that it would have, so it `carries` on what it
    /// was offered, as far as that may be shared with it.
    fn keep(&self, offered: &[Record], carries: bool, trusted: &Trusted) -> Result<()> {
        let Self { runner, node, .. } = *self;
        let may_share = |it: &&Record| it.made.pulled_from.is_some() || objects::are_of(it, node);
        let carried = Vec::from_iter(offered.iter().filter(|_| carries).filter(may_share));
        let made = Provenance {
            sandbox: Some(runner.backend()?.name().into()),
            executors: trusted.executors.clone(),
            object_signers: trusted.signers.clone(),
            ..Provenance::new(Origin::Build, settings::now())
        };
        let folder = self.own_folder().join("ccache");
        objects::keep(&runner.context.store, node, &folder, &carried, made)?;
        Ok(files::remove(&folder)?)
    }
}

/// Lets the job see a folder, and returns where.
fn show(job: &mut Job, source: &Path, name: &str, writable: bool) -> String {
    let target = if job.backend.mounts() { Path::new(MOUNTED).join(name) } else { source.into() };
    let seen = target.display().to_string();
    job.mounts.push(Mount { source: source.into(), target, writable });
    seen
}
