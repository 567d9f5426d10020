//! A manifest's scripts as sandbox jobs: what they see, and where their output goes.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use mlstore_store::{FIXED_TIME, PrefixName, Record, files};

use super::Workshop;
use super::fixup::{INCLUDE_PATH, LINK_PATH};
use crate::error::{Error, Result};
use crate::manifest::{Os, Platform, Script};
use crate::plan::{Edge, Node};
use crate::sandbox::{Job, Mount};
use crate::shell::{Dialect, Environment};
use crate::{audit, parallel, words};

/// Where the work folder appears, under a back end that mounts.
const MOUNTED_TOP: &str = "/mlstore-build";
/// A line of a script that starts so is for the user, not only for the log.
const NOTE: &str = "mlstore-note: ";
const TAIL_LINES: usize = 25;

/// What one script is given.
pub(super) struct Setting<'a> {
    pub script: &'a Script,
    /// The packages in its environment, each with the folder that holds its files.
    pub packages: Vec<(Record, PathBuf)>,
    /// The store, as the script sees it.
    pub store: &'a str,
    /// The writable folder that holds `source`, `home` and `tmp`.
    pub top: &'a Path,
    pub out: String,
}

/// The variable that keeps the build folder, and the packages that users will lack, out of
/// `__FILE__`. Apple's compiler has no wrapper of ours, but every Clang reads this.
fn hide_passing_folders<'a>(
    top: &str,
    store: &str,
    tools: impl Iterator<Item = &'a PrefixName>,
) -> (&'static str, String) {
    // `#` keeps Clang quiet about it, and `^` puts an argument first.
    let mut edits = format!("# ^-ffile-prefix-map={top}=/build");
    edits.extend(tools.map(|name| format!(" ^-ffile-prefix-map={store}/{name}=/store/{name}")));
    ("CCC_OVERRIDE_OPTIONS", edits)
}

impl Workshop<'_> {
    pub(super) fn seen_top(&self, top: &Path) -> Result<String> {
        Ok(if self.backend()?.mounts() { MOUNTED_TOP.into() } else { top.display().to_string() })
    }

    pub(super) fn job(&self, node: &Node, setting: Setting) -> Result<Job> {
        let Setting { script, packages, store, top, out } = setting;
        let seen = self.seen_top(top)?;
        ["source", "home", "tmp"]
            .into_iter()
            .try_for_each(|name| files::create_folder(&top.join(name)))?;
        let mut mounts =
            vec![Mount { source: top.into(), target: seen.clone().into(), writable: true }];
        let (records, folders): (Vec<_>, Vec<_>) = packages.into_iter().unzip();
        for (record, source) in records.iter().zip(folders) {
            mounts.push(Mount {
                source,
                target: Path::new(store).join(&record.prefix),
                writable: false,
            });
        }
        let base = node
            .needs(&[Edge::Base])
            .first()
            .map_or(&node.prefix, |index| &self.plan.nodes[*index].prefix);
        let system = (Platform::HOST.os == Os::Linux).then(|| Path::new(store).join(base));

        let own = script
            .env
            .iter()
            .map(|(name, value)| (name.to_string(), value.replace("{out}", &out)))
            .collect();
        let mut environment = Environment::new(&records, store, own)?;
        if system.is_none() {
            environment
                .search
                .entry("PATH".into())
                .or_default()
                .extend(["/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(String::from));
            // Apple's compiler has no wrapper of ours to tell it of the dependencies.
            for (ours, theirs) in [(INCLUDE_PATH, "CPATH"), (LINK_PATH, "LIBRARY_PATH")] {
                let folders = environment.folders(ours).to_vec();
                environment.search.extend((!folders.is_empty()).then(|| (theirs.into(), folders)));
            }
        }
        let mut env = self.fixed_variables(node, &seen, store, out);
        if system.is_none() {
            let kept = self.plan.closure(&node.needs(&[Edge::Run]), &[Edge::Run]);
            let kept = self.plan.keys(&kept);
            let tools = records.iter().filter(|record| !kept.contains(&record.key));
            let prefixes = tools.map(|record| &record.prefix).filter(|name| **name != node.prefix);
            let (name, value) = hide_passing_folders(&seen, store, prefixes);
            env.insert(name.into(), value);
        }
        for (_, tool) in self.host_tools(node)? {
            mounts.push(Mount {
                source: tool.folder.clone(),
                target: tool.folder,
                writable: false,
            });
            env.extend(tool.env);
        }
        env.extend(
            environment
                .over(|_| None)
                .into_iter()
                .map(|(name, value)| (name, value.to_string_lossy().into())),
        );
        // macOS takes this variable away from its own shell, so the script sets it again.
        let loader = Os::Darwin.loader_variable();
        let restore = env.get(loader).map(|value| {
            format!("export {loader}={}; ", String::from_utf8_lossy(&Dialect::Bash.quote(value)))
        });
        let bash =
            system.clone().unwrap_or_else(|| "/".into()).join("bin/bash").display().to_string();
        let code = restore.unwrap_or_default() + &script.script;
        let command =
            [&bash, "-e", "-o", "pipefail", "-c", &code, "script"].map(String::from).into();
        let folder = format!("{seen}/source").into();
        Ok(Job {
            backend: self.backend()?,
            mounts,
            command,
            env,
            folder,
            system,
            network: false,
            interactive: false,
        })
    }

    /// Changing these changes what builds give, so it takes a new epoch.
    fn fixed_variables(
        &self,
        node: &Node,
        top: &str,
        store: &str,
        out: String,
    ) -> BTreeMap<String, String> {
        let jobs = self.fetcher.settings.jobs.unwrap_or(parallel::cores() as u64);
        let mut variables = vec![
            ("out", out),
            ("jobs", jobs.to_string()),
            ("HOME", format!("{top}/home")),
            ("TMPDIR", format!("{top}/tmp")),
            ("USER", "builder".into()),
            ("HOSTNAME", "localhost".into()),
            ("LC_ALL", "C".into()),
            ("TZ", "UTC".into()),
            ("SOURCE_DATE_EPOCH", FIXED_TIME.to_string()),
            ("PYTHONHASHSEED", "0".into()),
            ("MLSTORE_BUILD_TOP", top.into()),
            ("MLSTORE_BUILD_STORE", store.into()),
        ];
        variables.extend(match Platform::HOST.os {
            Os::Linux => [
                ("TAR_OPTIONS", "--sort=name --numeric-owner --owner=0 --group=0".into()),
                ("SHELL", "/bin/bash".into()),
            ],
            Os::Darwin => [
                ("ZERO_AR_DATE", "1".into()),
                (
                    "MACOSX_DEPLOYMENT_TARGET",
                    node.recipe
                        .manifest
                        .host
                        .min_os
                        .clone()
                        .unwrap_or(Os::Darwin.baseline().into()),
                ),
            ],
        });
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub(super) fn open_log(&self, node: &Node) -> Result<fs_err::File> {
        let path = self.store.log_path(&node.key);
        files::create_folder(path.parent().unwrap_or(&path))?;
        Ok(files::writable().append(true).open(&path)?)
    }

    /// Adds the job's output to the node's log. `step` is `fetch`, `build` or `check`.
    pub(super) fn run(&self, node: &Node, step: &str, job: &Job) -> Result<()> {
        let mut log = self.open_log(node)?;
        if step == "build" {
            log.set_len(0)?;
        }
        writeln!(log, "--- {step} of {} ({})", node.id(), job.backend.name())?;
        let start = log.metadata()?.len();
        let task =
            self.reporter.start(&format!("running the {step} script of {}", node.id()), None);
        let status = job.run(self.store.scratch()?.path(), &mut log, &|line| {
            line.strip_prefix(NOTE).map_or_else(
                || task.output(line),
                |note| self.reporter.note(&format!("{}: {note}", node.id())),
            )
        })?;
        if status.success() {
            return Ok(());
        }
        let mut tail = Vec::new();
        log.seek(SeekFrom::Start(start.max(log.metadata()?.len().saturating_sub(1 << 18))))?;
        log.read_to_end(&mut tail)?;
        let tail = words::printable(&String::from_utf8_lossy(&tail));
        let lines: Vec<_> = tail.lines().collect();
        let shown = lines[lines.len().saturating_sub(TAIL_LINES)..].iter();
        let shown: String = shown
            .map(|line| format!("\n  | {}", line.chars().take(400).collect::<String>()))
            .collect();
        let advice =
            audit::advise(&tail, self.catalogue, if step == "check" { step } else { "build" });
        let error = advice
            .into_iter()
            .fold(Error::new(format!("its {step} script failed ({status}){shown}")), Error::hint);
        Err(error.hint(format!(
            "the whole log is `{}`; `mlstore log {}` prints it",
            log.path().display(),
            node.id()
        )))
    }

    pub(super) fn where_they_lie(&self, records: Vec<Record>) -> Vec<(Record, PathBuf)> {
        records
            .into_iter()
            .map(|record| (record.clone(), self.store.prefix(&record.prefix)))
            .collect()
    }

    /// Runs `script` on the prefix where it really lies, before it has its record.
    pub(super) fn check(&self, node: &Node, record: &Record, script: &Script) -> Result<()> {
        let records = [record.clone().into()]
            .into_iter()
            .chain(self.dependencies(node, &[Edge::Run, Edge::Check, Edge::Base])?);
        let packages = self.where_they_lie(self.with_python(records.collect())?);
        let (top, out) =
            (self.store.scratch()?, self.store.prefix(&node.prefix).display().to_string());
        self.run(
            node,
            "check",
            &self.job(
                node,
                Setting { script, packages, store: self.store.path(), top: top.path(), out },
            )?,
        )
    }
}
