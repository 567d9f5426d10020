//! What the build of an editable package leaves for the next one, and for the user's editor.

use std::path::Path;

use mlstore_store::{Tree, files};

use super::runner::Runner;
use crate::error::Result;
use crate::model::python_package_name;
use crate::plan::Node;
use crate::project::PLACES_FOLDER;

const COMMANDS: &str = "compile_commands.json";

/// Deletes what the last build has left among the `sources` at `root`. A tool that keeps its work
/// there may not know what that depends on, and would use it again.
pub(super) fn clean(root: &Path, sources: &Tree) -> Result<()> {
    let mut items = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    while let Some(item) = items.next().transpose()? {
        let name = item.path().strip_prefix(root)?.to_string_lossy();
        let is_left = sources.get(&name).is_none();
        if item.file_type().is_dir() && (is_left || name == ".git") {
            items.skip_current_dir();
        }
        if is_left {
            files::remove(item.path())?;
        }
    }
    Ok(())
}

/// Copies the back end's list of compiler calls to the project, with the paths of this machine.
pub(super) fn show_commands(runner: &Runner, node: &Node, work_folder: &Path) -> Result<()> {
    let list = work_folder.join("home/build").join(COMMANDS);
    let places = node.recipe.own_folder().zip(node.recipe.project.as_ref());
    let is_plain = list.symlink_metadata().is_ok_and(|found| found.is_file());
    let Some((folder, project)) =
        places.filter(|_| is_plain && node.recipe.build_platform.is_none())
    else {
        return Ok(());
    };
    let seen = runner.seen_work_folder(work_folder)?;
    let mut text = fs_err::read_to_string(list)?;
    for (from, to) in [
        (format!("{seen}/source"), folder.as_path()),
        ("../../source".into(), &folder),
        (seen, work_folder),
        (runner.seen_store()?, runner.context.store.path().as_ref()),
    ] {
        let quoted = serde_json::to_string(&to.to_string_lossy())?;
        text = text.replace(&from, &quoted[1..quoted.len() - 1]);
    }
    let name = node.id().name.trim_start_matches(&python_package_name(""));
    let place = project.folder.join(PLACES_FOLDER).join(".build").join(name).join(COMMANDS);
    // A project may be read-only.
    let _ = files::write_unflushed(&place, text.as_bytes());
    Ok(())
}
