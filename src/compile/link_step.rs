//! Running a conda set's link scripts on a copy of its files, in the sandbox.
//!
//! What they make may depend on the machine, so it is never shared. Each machine runs them itself.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mlstore_store::relocate::{PLACEHOLDER, Replace};
use mlstore_store::{Entry, Staging, Tree, files};

use super::log;
use super::runner::Runner;
use crate::conda::LinkScript;
use crate::error::{Result, WithContext};
use crate::model::PackageKind;
use crate::plan::Node;
use crate::sandbox::{self, Job, Mount};
use crate::words;

/// As under conda, a script runs with its set activated.
const START: &str = r#"for file in "$PREFIX"/etc/conda/activate.d/*.sh; do
  if [ -f "$file" ]; then source "$file"; fi
done
exec /bin/bash "$PREFIX/$0""#;
/// Where a script leaves words for the user.
const MESSAGES: &str = ".messages.txt";

/// Whether this machine would run the node's link scripts, if it has any.
pub fn applies(runner: &Runner, node: &Node) -> bool {
    node.recipe.kind() == PackageKind::CondaSet
        && node.id().platform == runner.context.settings.machine
}

/// What the scripts make of `tree`. `None` if there are none to run here.
pub fn run(runner: &Runner, node: &Node, tree: &Tree, staging: &Staging) -> Result<Option<Tree>> {
    let scripts = applies(runner, node).then(|| LinkScript::all(tree, staging)).transpose()?;
    let scripts = scripts.unwrap_or_default();
    let Some(first) = scripts.first() else { return Ok(None) };
    let backend = runner.backend().map_err(|error| {
        let error = error.context(format!("`{}` has a link script", first.package));
        error.hint(LinkScript::how_to_skip(&first.package))
    })?;
    let store = &runner.context.store;
    let scratch = store.scratch()?;
    let seen_store = runner.seen_store()?;
    let padded = (!backend.mounts()).then(|| store.padded_output(&node.prefix)).transpose()?;
    let copy = padded.as_ref().map_or(scratch.path().join("prefix"), |view| view.path.clone());
    let work = scratch.path().join("work");
    files::create_folder(&work)?;
    files::remove(&copy)?;
    staging.check_out(tree, &copy, &seen_store)?;
    let unchanged = tree.files().map(|(path, blob)| Ok((state_of(&copy.join(path))?, *blob)));
    let unchanged: HashMap<_, _> = unchanged.collect::<std::io::Result<_>>()?;

    let prefix = format!("{seen_store}/{}", node.prefix);
    let run_all = || {
        for script in &scripts {
            let mut job = Job {
                mounts: vec![
                    Mount { source: copy.clone(), target: prefix.clone().into(), writable: true },
                    Mount { source: work.clone(), target: work.clone(), writable: true },
                ],
                command: ["/bin/bash", "-c", START, &script.path].map(String::from).into(),
                env: variables(node, script, &prefix, &work),
                folder: work.clone(),
                ..Job::empty(backend)
            };
            sandbox::show_host_system(&mut job);
            log::run(runner.context, node, log::Stage::Link, &job)
                .context(|| format!("the conda package `{}`", script.package))
                .map_err(|error| error.hint(LinkScript::how_to_skip(&script.package)))?;
        }
        files::make_accessible(&copy)?;
        Ok(Tree::from_folder(&copy, |path, executable| match unchanged.get(&state_of(path)?) {
            Some(blob) => Ok(*blob),
            None => {
                let content = fs_err::File::open(path)?;
                staging.add(Replace::new(content, &seen_store, PLACEHOLDER), executable)
            }
        })?)
    };
    let listed: Result<Tree> = run_all();
    files::remove(&copy)?;

    let mut linked = Tree::default();
    for (path, entry) in listed? {
        match entry {
            Entry::File(blob) if path.as_str() == MESSAGES => {
                let text = words::printable(String::from_utf8_lossy(&staging.read(&blob)?).trim());
                if !text.is_empty() {
                    runner.context.reporter.note(&format!("{}: {text}", node.id()));
                }
            }
            Entry::Link(target) => {
                linked.insert(path, Entry::Link(target.replace(&seen_store, PLACEHOLDER)))?;
            }
            entry => drop(linked.insert(path, entry)?),
        }
    }
    Ok(Some(linked))
}

/// It changes with anything that is done to the file.
fn state_of(path: &Path) -> std::io::Result<(u64, i64, i64, i64)> {
    let found = fs_err::symlink_metadata(path)?;
    Ok((found.ino(), found.mtime(), found.ctime(), found.ctime_nsec()))
}

fn variables(
    node: &Node,
    script: &LinkScript,
    prefix: &str,
    work: &Path,
) -> BTreeMap<String, String> {
    let pin = node.recipe.conda_pins().iter().find(|pin| pin.package().0 == script.package);
    let work = work.display().to_string();
    let variables = [
        ("PREFIX", prefix),
        ("CONDA_PREFIX", prefix),
        ("ROOT_PREFIX", prefix),
        ("PKG_NAME", &script.package),
        ("PKG_VERSION", pin.map_or("", |pin| pin.package().1)),
        ("PKG_BUILDNUM", pin.and_then(|pin| pin.build().rsplit('_').next()).unwrap_or("0")),
        ("PATH", &format!("{prefix}/bin:/usr/bin:/bin:/usr/sbin:/sbin")),
        ("HOME", &work),
        ("TMPDIR", &work),
        ("PYTHONDONTWRITEBYTECODE", "1"),
    ];
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}
