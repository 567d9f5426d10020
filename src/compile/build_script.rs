//! Running a `[build]` script, and taking in what it leaves in `$out`.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use mlstore_store::relocate::{PLACEHOLDER, Replace};
use mlstore_store::{Entry, Staging, Tree, View, files};

use super::compiles::Compiles;
use super::launcher::{self, Help, Launcher};
use super::runner::Runner;
use super::sources::{self, RawPackage};
use super::work::{Lineage, WORTH_KEEPING, Work};
use super::{editable, fetch_step, hints};
use crate::derived::Kind;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{Edge, Fetched, Script};
use crate::plan::Node;
use crate::sandbox::{Job, Mount};
use crate::{python, settings, stop};

/// What becomes of a failed build's work folder.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkPolicy {
    /// Keep it even if the build was short, in place of any that is kept already.
    pub keep_failed: bool,
    /// Go on from one that was kept.
    pub resume: bool,
    /// An editable package is built from nothing, so that it can be shared.
    pub afresh: bool,
    /// Every file is compiled, and no object is kept.
    pub no_compile_cache: bool,
}

impl WorkPolicy {
    /// Whether the node's work is kept, so that its next build compiles only what has changed.
    fn is_incremental(self, node: &Node) -> bool {
        node.recipe.is_editable() && node.recipe.pins.has_compiler && !self.afresh
    }
}

/// Builds the node, whose dependencies are in the store, and hands the result to `finish`. If
/// either fails, the work may be kept.
pub fn build<'a, T>(
    runner: &Runner<'a>,
    node: &Node,
    fetched: &[Fetched],
    policy: WorkPolicy,
    get_help: impl FnOnce() -> Result<Help>,
    finish: impl FnOnce(RawPackage<'a>) -> Result<T>,
) -> Result<T> {
    let (work, old_sources) = open_work(runner, node, policy)?;
    let resumed = old_sources.is_some();
    // After an edit the build tool knows best what to compile, and every moment counts.
    let is_edit = resumed && !policy.resume;
    let help = if is_edit { Help::default() } else { get_help()? };
    let started = Instant::now();
    let prepared = prepare(runner, node, &work, old_sources.as_ref(), fetched);
    let has_run = prepared.is_ok();
    let _deferral = help.uses_cache.then(stop::defer).transpose()?;
    let launcher = Launcher { runner, node, work: &work, help: &help };
    let outcome =
        prepared.and_then(|sources| run(&launcher, &sources, fetched, resumed)).and_then(finish);

    let id = node.id();
    if let Some(compiles) = runner.compiles(node).filter(|it| *it != Compiles::default()) {
        runner.context.reporter.note(&format!("{id}: {compiles}"));
    }
    let is_worth_keeping = policy.keep_failed || started.elapsed() > WORTH_KEEPING;
    match outcome {
        Ok(result) if policy.is_incremental(node) && !work.is_aside() => {
            editable::show_commands(runner, node, &work.top())?;
            files::remove(&work.out())?;
            Ok(result)
        }
        Err(error) if policy.is_incremental(node) && !work.is_aside() && !policy.keep_failed => {
            Err(error)
        }
        Err(error) if work.is_aside() => Err(error.hint(format!(
            "earlier work on it is still kept: `mlstore build {id} --resume` goes on from that, \
             and `--keep-failed` replaces it"
        ))),
        Err(error) if resumed || has_run && is_worth_keeping => {
            // On a full disk, the failure itself is what the user must hear of.
            let _ = work.mark_failed();
            let path = work.path.display();
            let kept = format!(
                "the work is kept in `{path}`; `mlstore debug {id}` opens a shell in its sandbox"
            );
            let next = format!("after a change, `mlstore build {id} --resume` goes on from there");
            Err(error.hint(kept).hint(next))
        }
        outcome => work.discard().and(outcome),
    }
}

/// Kept work comes with the sources that were put in it.
fn open_work(runner: &Runner, node: &Node, policy: WorkPolicy) -> Result<(Work, Option<Tree>)> {
    let store = &runner.context.store;
    let reporter = runner.context.reporter;
    let id = node.id();
    if policy.is_incremental(node) && !policy.resume {
        if let Some((work, sources)) = Work::kept(store, &lineage(runner, node)?)? {
            editable::clean(&work.top().join("source"), &sources)?;
            return Ok((work, Some(sources)));
        }
    } else if policy.resume {
        if let Some((work, sources)) = Work::kept(store, &lineage(runner, node)?)? {
            reporter.note(&format!("resuming {id}"));
            return Ok((work, Some(sources)));
        }
        reporter
            .note(&format!("no kept work has the same dependencies, so starting over with {id}"));
    }
    let work = Work::fresh(store, &node.key, &node.prefix, policy.keep_failed)?;
    runner.create_build_folder(node, &work.path)?;
    Ok((work, None))
}

fn lineage(runner: &Runner, node: &Node) -> Result<Lineage> {
    Ok(Lineage {
        spec: node.id().to_string(),
        dependencies: runner.plan.keys(&node.needs(&Edge::SEEN_BY_BUILDS)),
        sandbox: runner.backend()?.name().into(),
    })
}

/// Fills the work folder, and returns the sources.
fn prepare(
    runner: &Runner,
    node: &Node,
    work: &Work,
    old_sources: Option<&Tree>,
    fetched: &[Fetched],
) -> Result<Tree> {
    let (sources, _) = sources::check_out(runner, node, &work.top(), old_sources)?;
    work.save_state(lineage(runner, node)?, &sources)?;
    fetch_step::place(&runner.context.downloader, fetched, &work.top())?;
    files::remove(&work.out())?;
    Ok(sources)
}

fn run<'a>(
    launcher: &Launcher<'a, '_>,
    sources: &Tree,
    fetched: &[Fetched],
    resumed: bool,
) -> Result<RawPackage<'a>> {
    let Launcher { runner, node, work, .. } = *launcher;
    let script = node.recipe.manifest.build.as_ref().context(|| "it has no build script")?;
    let outcome =
        with_job(runner, node, work, script, resumed, |job| launcher.run(job, sources, fetched));
    let trusted = outcome.map_err(|error| {
        hints::for_failed_build(node, sources).into_iter().fold(error, Error::hint)
    })?;
    let staging = runner.context.store.stage()?;
    let mut tree = take_output(node, work, &runner.seen_store()?, &staging)?;
    let wheel = node.recipe.manifest.export.wheel.as_ref();
    if let Some(wheel) = wheel.filter(|_| node.recipe.is_editable()) {
        python::keep_only_built(&mut tree, wheel.as_str(), sources, &staging)?;
    }
    let dependencies = runner.dependencies.of(node, &Edge::SEEN_BY_BUILDS)?;
    let needed = node.needs(&Edge::SEEN_BY_BUILDS).into_iter().map(|id| &runner.plan[id]);
    let compilers = needed.filter(|other| other.recipe.manifest.export.env.contains_key("CC"));
    let tools = compilers.map(|other| other.id().name.clone()).chain([Kind::Python.name().into()]);
    Ok(RawPackage {
        tools: tools.collect(),
        tree,
        staging,
        trusted,
        build_folder: Some(runner.seen_work_folder(&work.top())?),
        resumed: resumed || dependencies.iter().any(|record| record.made.resumed),
    })
}

/// Whatever the back end, `$out` lies in the work folder before and after.
fn with_job<T>(
    runner: &Runner,
    node: &Node,
    work: &Work,
    script: &Script,
    resumed: bool,
    act: impl FnOnce(Job) -> Result<T>,
) -> Result<T> {
    let (mut job, views) =
        runner.build_job(node, script, &work.top(), work.prefix.as_str(), resumed)?;
    let target = Path::new(&runner.seen_store()?).join(&work.prefix);
    files::create_folder(&work.out())?;
    files::remove(&work.top().join(launcher::FILE))?;
    if job.backend.mounts() {
        job.mounts.push(Mount { source: work.out(), target, writable: true });
        let outcome = act(job)?;
        // These share their files with the store, which the user can reach.
        views.iter().filter(|_| !resumed).try_for_each(View::check_untouched)?;
        return Ok(outcome);
    }
    let padded = runner.context.store.padded_output(&work.prefix)?;
    fs_err::rename(work.out(), &padded.path)?;
    job.mounts.push(Mount { source: padded.path.clone(), target, writable: true });
    let outcome = act(job);
    files::make_accessible(&padded.path)?;
    fs_err::rename(&padded.path, work.out())?;
    outcome
}

/// Stages `$out`, with the placeholder for the store's path. After a resumed build, `$out` also has
/// the name of an earlier key, which is replaced too.
fn take_output(node: &Node, work: &Work, seen_store: &str, staging: &Staging) -> Result<Tree> {
    files::make_accessible(&work.out())?;
    if !fs_err::symlink_metadata(work.out())?.is_dir() {
        bail!("its script replaced `$out` with something that is no folder");
    }
    let old_name = work.prefix.as_str();
    let new_name = node.prefix.as_str();
    let listed = Tree::from_folder(&work.out(), |path, executable| {
        let content = Replace::new(fs_err::File::open(path)?, seen_store, PLACEHOLDER);
        staging.add(Replace::new(content, old_name, new_name), executable)
    })?;
    if listed.is_empty() {
        bail!("its script left `$out` empty"; "install the results there");
    }
    let mut tree = Tree::default();
    for (path, mut entry) in listed {
        if let Entry::Link(target) = &mut entry {
            *target = target.replace(seen_store, PLACEHOLDER).replace(old_name, new_name);
        }
        tree.insert(path, entry)?;
    }
    Ok(tree)
}

pub fn kept_work(runner: &Runner, node: &Node) -> Result<Work> {
    let Some((work, _)) = Work::kept(&runner.context.store, &lineage(runner, node)?)? else {
        bail!("no failed build of `{}` is kept", node.id(); "build it with `--keep-failed`");
    };
    Ok(work)
}

/// Runs `command`, or a shell if it is empty, in the sandbox of a failed build.
pub fn debug(runner: &Runner, node: &Node, work: &Work, command: &[String]) -> Result<ExitStatus> {
    let code = if command.is_empty() { r#"exec "$BASH" --norc -i"# } else { r#"exec "$@""# };
    let script =
        Script { script: code.into(), ..node.recipe.manifest.build.clone().unwrap_or_default() };
    with_job(runner, node, work, &script, true, |mut job| {
        job.command.extend_from_slice(command);
        job.env.extend(settings::variable("TERM").map(|value| ("TERM".into(), value)));
        job.run_on_terminal(runner.context.store.scratch()?.path())
    })
}
