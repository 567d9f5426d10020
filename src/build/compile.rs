//! Running a `[build]` script, and taking in what it leaves in `$out`.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use mlstore_store::relocate::{PLACEHOLDER, Replace};
use mlstore_store::{Entry, Staging, Tree, View, ViewKind, files};

use super::confine::Setting;
use super::work::{Lineage, WORTH_KEEPING, Work};
use super::{Workshop, slips};
use crate::error::{Context, Error, Result, bail};
use crate::manifest::Script;
use crate::plan::{Edge, Node};
use crate::sandbox::{Job, Mount};

const SEEN_BY_SCRIPTS: [Edge; 3] = [Edge::Build, Edge::Run, Edge::Base];

/// A package's files as they came out of its sources or its script.
pub(super) struct Raw<'a> {
    pub tree: Tree,
    pub staging: Staging<'a>,
    /// Where the script ran, as it saw it.
    pub build_folder: Option<String>,
    pub resumed: bool,
}

impl<'a> Workshop<'a> {
    pub(super) fn compile<T>(
        &self,
        node: &Node,
        finish: impl FnOnce(Raw<'a>) -> Result<T>,
    ) -> Result<T> {
        let script = node.recipe.manifest.build.as_ref().context(|| "it has no build script")?;
        let fetched = self.gather(node)?;
        let _slot = self.scripts.take();
        let kept =
            if self.options.resume { Work::kept(self.store, &self.lineage(node)?)? } else { None };
        let (work, old_sources) = match kept {
            Some((work, sources)) => (work, Some(sources)),
            None => {
                (Work::fresh(self.store, &node.key, &node.prefix, self.options.keep_failed)?, None)
            }
        };
        let resumed = old_sources.is_some();
        if self.options.resume {
            let how = if resumed {
                "resuming"
            } else {
                "no kept work has the same dependencies, so starting over with"
            };
            self.reporter.note(&format!("{how} {}", node.id()));
        }
        let (started, mut has_run) = (Instant::now(), false);
        let outcome = self.check_out(node, &work, old_sources.as_ref()).and_then(|sources| {
            self.place_fetched(&fetched, &work.top())?;
            files::remove(&work.out())?;
            has_run = true;
            self.with_job(node, &work, script, |job| self.run(node, "build", &job)).map_err(
                |error| slips::in_failed_build(node, &sources).into_iter().fold(error, Error::hint),
            )?;
            let staging = self.store.stage()?;
            let tree = self.take_output(node, &work, &staging)?;
            let resumed = resumed
                || self
                    .dependencies(node, &SEEN_BY_SCRIPTS)?
                    .iter()
                    .any(|record| record.made.resumed);
            finish(Raw { tree, staging, build_folder: Some(self.seen_top(&work.top())?), resumed })
        });
        match outcome {
            Err(error) if work.is_aside() => Err(error.hint(format!(
                "earlier work on it is still kept: `mlstore build {} --resume` goes on from that, \
                 and `--keep-failed` replaces it",
                node.id()
            ))),
            Err(error)
                if resumed
                    || has_run
                        && (self.options.keep_failed || started.elapsed() > WORTH_KEEPING) =>
            {
                // On a full disk, the failure itself is what the user must hear of.
                let _ = work.mark_failed();
                let (path, id) = (work.path.display(), node.id());
                Err(error
                    .hint(format!("the work is kept in `{path}`; `mlstore debug {id}` opens a shell in its sandbox"))
                    .hint(format!("after a change, `mlstore build {id} --resume` goes on from there")))
            }
            outcome => work.discard().and(outcome),
        }
    }

    fn lineage(&self, node: &Node) -> Result<Lineage> {
        let dependencies = self.plan.keys(&node.needs(&SEEN_BY_SCRIPTS));
        Ok(Lineage {
            spec: node.id().to_string(),
            dependencies,
            sandbox: self.backend()?.name().into(),
        })
    }

    fn view_kind(&self) -> Result<ViewKind> {
        Ok(if self.backend()?.mounts() { ViewKind::Mounted } else { ViewKind::Padded })
    }

    /// The store, as a build sees it.
    fn seen_store(&self) -> Result<String> {
        Ok(match self.view_kind()? {
            ViewKind::Mounted => PLACEHOLDER.into(),
            kind => self.store.view_root(kind)?.display().to_string(),
        })
    }

    /// Puts the sources in the work folder, and returns them with the staging that holds them.
    pub(super) fn write_sources(
        &self,
        node: &Node,
        top: &Path,
        old: Option<&Tree>,
    ) -> Result<(Tree, Staging<'a>)> {
        let _task = self.reporter.start(&format!("unpacking the sources of {}", node.id()), None);
        let staging = self.store.stage()?;
        let sources = self.sources(node, &staging)?;
        match old {
            Some(old) => {
                staging.update_checkout(old, &sources, &top.join("source"), &self.seen_store()?)?
            }
            None => staging.check_out(&sources, &top.join("source"), &self.seen_store()?)?,
        }
        Ok((sources, staging))
    }

    fn check_out(&self, node: &Node, work: &Work, old: Option<&Tree>) -> Result<Tree> {
        let (sources, _) = self.write_sources(node, &work.top(), old)?;
        work.note(self.lineage(node)?, &sources).map(|()| sources)
    }

    /// A job that sees the node's dependencies. They stay in place while the views live.
    pub(super) fn job_with_views(
        &self,
        node: &Node,
        script: &Script,
        top: &Path,
        out: &str,
    ) -> Result<(Job, Vec<View>)> {
        let (records, kind, store) = (
            self.with_python(self.dependencies(node, &SEEN_BY_SCRIPTS)?)?,
            self.view_kind()?,
            self.seen_store()?,
        );
        let views = records
            .iter()
            .map(|record| self.store.view(record, kind))
            .collect::<Result<Vec<_>, _>>()?;
        let packages =
            records.into_iter().zip(views.iter().map(|view| view.path.clone())).collect();
        let mut job = self.job(
            node,
            Setting { script, packages, store: &store, top, out: format!("{store}/{out}") },
        )?;
        if node.recipe.manifest.fetch.is_some() {
            job.env.insert("fetched".into(), format!("{}/fetched", self.seen_top(top)?));
        }
        Ok((job, views))
    }

    /// Whatever the back end, `$out` lies in the work folder before and after.
    fn with_job<T>(
        &self,
        node: &Node,
        work: &Work,
        script: &Script,
        act: impl FnOnce(Job) -> Result<T>,
    ) -> Result<T> {
        let (mut job, views) =
            self.job_with_views(node, script, &work.top(), work.prefix.as_str())?;
        let target = Path::new(&self.seen_store()?).join(&work.prefix);
        files::create_folder(&work.out())?;
        if job.backend.mounts() {
            job.mounts.push(Mount { source: work.out(), target, writable: true });
            let outcome = act(job)?;
            // These share their files with the store, which the user can reach.
            views.iter().try_for_each(View::check_untouched)?;
            return Ok(outcome);
        }
        let padded = self.store.padded_output(&work.prefix)?;
        fs_err::rename(work.out(), &padded.path)?;
        job.mounts.push(Mount { source: padded.path.clone(), target, writable: true });
        let outcome = act(job);
        files::make_accessible(&padded.path)?;
        fs_err::rename(&padded.path, work.out())?;
        outcome
    }

    fn take_output(&self, node: &Node, work: &Work, staging: &Staging) -> Result<Tree> {
        files::make_accessible(&work.out())?;
        if !fs_err::symlink_metadata(work.out())?.is_dir() {
            bail!("its script replaced `$out` with something that is no folder");
        }
        let store = self.seen_store()?;
        let (old, new) = (work.prefix.as_str(), node.prefix.as_str());
        let listed = Tree::from_folder(&work.out(), |path, executable| {
            staging.add(
                Replace::new(
                    Replace::new(fs_err::File::open(path)?, &store, PLACEHOLDER),
                    old,
                    new,
                ),
                executable,
            )
        })?;
        if listed.is_empty() {
            bail!("its script left `$out` empty"; "install the results there");
        }
        let mut tree = Tree::default();
        for (path, mut entry) in listed {
            if let Entry::Link(target) = &mut entry {
                *target = target.replace(&store, PLACEHOLDER).replace(old, new);
            }
            tree.insert(path, entry)?;
        }
        Ok(tree)
    }

    /// Runs `command`, or a shell, in the sandbox of a failed build.
    pub fn debug(&self, index: usize, command: &[String]) -> Result<ExitStatus> {
        let node = &self.plan.nodes[index];
        let (work, _) = Work::kept(self.store, &self.lineage(node)?)?.ok_or_else(|| {
            Error::new(format!("no failed build of `{}` is kept", node.id()))
                .hint("build it with `--keep-failed`")
        })?;
        self.realise(&node.needs(&SEEN_BY_SCRIPTS))?;
        let mut script = node.recipe.manifest.build.clone().unwrap_or_default();
        script.script =
            if command.is_empty() { r#"exec "$BASH" --norc -i"# } else { r#"exec "$@""# }.into();
        self.with_job(node, &work, &script, |mut job| {
            job.command.extend_from_slice(command);
            job.env.extend(crate::settings::variable("TERM").map(|value| ("TERM".into(), value)));
            job.run_on_terminal(self.store.scratch()?.path())
        })
    }
}
