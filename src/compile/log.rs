//! A package's log, and running a script into it.

use std::io::{Read, Seek, SeekFrom, Write};

use mlstore_store::{Folder, Store, files};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::plan::Node;
use crate::sandbox::Job;
use crate::{audit, words};

/// A line of a script that starts so is for the user, not only for the log.
const NOTE: &str = "mlstore-note: ";
/// How much of a failed script's output is searched for causes, and how much is shown.
const SEARCHED_BYTES: u64 = 1 << 18;
const SHOWN_LINES: usize = 25;
const SHOWN_COLUMNS: usize = 400;

/// Which of a manifest's scripts runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Fetch,
    Build,
    Link,
    Check,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Build => "build",
            Self::Link => "link",
            Self::Check => "check",
        }
    }
}

/// For appending.
pub fn open(store: &Store, node: &Node) -> Result<fs_err::File> {
    files::create_folder(&store.folder(Folder::Logs))?;
    Ok(files::writable().append(true).open(store.log_path(&node.key))?)
}

/// Adds the job's output to the node's log, which a build starts anew.
pub(super) fn run(context: &Context, node: &Node, stage: Stage, job: &Job) -> Result<()> {
    run_with_status(context, node, stage, job, &|| None)
}

/// As `run`. What `status` gives is shown beside each line.
pub(super) fn run_with_status(
    context: &Context,
    node: &Node,
    stage: Stage,
    job: &Job,
    status: &dyn Fn() -> Option<String>,
) -> Result<()> {
    let Context { store, reporter, .. } = context;
    let id = node.id();
    let name = stage.name();
    let mut log = open(store, node)?;
    if stage == Stage::Build {
        log.set_len(0)?;
    }
    writeln!(log, "--- {name} of {id} ({})", job.backend.name())?;
    let start = log.metadata()?.len();
    tracing::debug!("the {name} script of {id} runs under {}", job.backend.name());
    let task = reporter.start(&format!("running the {name} script of {id}"), None);
    let show = |line: &str| match line.strip_prefix(NOTE) {
        Some(note) => reporter.note(&format!("{id}: {note}")),
        None => {
            status().into_iter().for_each(|status| task.set_status(status));
            task.output(line);
        }
    };
    let status = job.run(store.scratch()?.path(), &mut log, &show)?;
    if status.success() {
        return Ok(());
    }

    let mut tail = read_tail(&mut log, start)?;
    if let Some(folder) = node.recipe.own_folder().filter(|_| node.recipe.kind().is_wheel()) {
        // Meson names them from its own folder.
        for copy in [format!("{}/", job.folder.display()), "../../source/".into()] {
            tail = tail.replace(&copy, &format!("{}/", folder.display()));
        }
    }
    let mut error = Error::new(format!("its {name} script failed ({status}){}", last_lines(&tail)));
    let providers = |name: &str| context.catalogue.providers(name, context.settings.machine);
    let list = if stage == Stage::Check { "check" } else { "build" };
    let place = node.recipe.where_settings_go();
    let mut hints = audit::advise(&tail, &providers, list, place.is_none());
    // A link script has no list of dependencies to add to.
    hints.retain(|_| stage != Stage::Link);
    let place = place.filter(|_| !hints.is_empty());
    error = hints.into_iter().chain(place).fold(error, Error::hint);
    let path = log.path().display();
    Err(error.hint(format!("the whole log is `{path}`; `mlstore log {id}` prints it")))
}

/// The end of what was written since `start`.
fn read_tail(log: &mut fs_err::File, start: u64) -> Result<String> {
    let length = log.metadata()?.len();
    log.seek(SeekFrom::Start(start.max(length.saturating_sub(SEARCHED_BYTES))))?;
    let mut tail = Vec::new();
    log.read_to_end(&mut tail)?;
    Ok(words::printable(&String::from_utf8_lossy(&tail)))
}

fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let quote =
        |line: &&str| format!("\n  | {}", line.chars().take(SHOWN_COLUMNS).collect::<String>());
    lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().map(quote).collect()
}
