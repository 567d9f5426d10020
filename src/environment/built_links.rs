//! Links in an editable package's folder to the files that its build has made. Code looks for those
//! beside `__file__`, where an installer that builds in place would have put them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Record, Store, files};

use crate::error::{Result, bail};
use crate::paths::{relative, without_dots};
use crate::project::{PLACES_FOLDER, Repository, is_link_to_build};
use crate::python::Editable;

/// It lists the links, from the project's folder.
const LIST: &str = "links.json";

/// `folders` has the sources of the editable packages among `records`.
pub fn update(
    project: &Path,
    records: &[Record],
    folders: &BTreeMap<Digest, PathBuf>,
    store: &Store,
) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for record in records {
        let Some(folder) = folders.get(&record.key) else { continue };
        wanted.extend(Editable::open(record, folder, store)?.links(store));
    }
    for (link, target) in wanted.iter().filter(|(link, _)| is_in_the_way(link)) {
        // Python is led past an old module, and its own code is meant to win. Nothing else can be.
        let name = files::name(link);
        let is_module = name.ends_with(".py") || name.ends_with(".so") && !name.starts_with("lib");
        if !is_module && std::fs::read(link).ok() != std::fs::read(link.with_file_name(target)).ok()
        {
            bail!(
                "`{}` would be used in place of the one that the build has made", link.display();
                "move it away, if it is left from another build"
            );
        }
    }
    // A project that cannot be written does without.
    write(project, &wanted).or_else(|error| if error.is_local() { Ok(()) } else { Err(error) })
}

fn is_in_the_way(path: &Path) -> bool {
    path.symlink_metadata().is_ok() && !is_link_to_build(path)
}

fn write(project: &Path, wanted: &BTreeMap<PathBuf, PathBuf>) -> Result<()> {
    let list = project.join(PLACES_FOLDER).join(LIST);
    let old: Vec<String> =
        serde_json::from_slice(&std::fs::read(&list).unwrap_or_default()).unwrap_or_default();
    let new = Vec::from_iter(wanted.keys().map(|link| relative(project, link)));
    for link in old.iter().filter(|it| !new.contains(it)).map(|it| without_dots(&project.join(it)))
    {
        if is_link_to_build(&link) {
            files::remove(&link)?;
        }
    }
    if old != new {
        files::write_unflushed(&list, &serde_json::to_vec(&new)?)?;
    }
    for (link, target) in wanted.iter().filter(|(link, _)| !is_in_the_way(link)) {
        let before = std::fs::read_link(link).ok();
        if before.as_ref().is_some_and(|it| it.as_os_str() == target.as_os_str()) {
            continue;
        }
        let repository = Repository::around(link).filter(|_| before.is_none());
        repository.map(|repository| repository.exclude(link)).transpose()?;
        files::create_folder(&link.with_file_name(""))?;
        files::remove(link)?;
        fs_err::os::unix::fs::symlink(target, link)?;
    }
    Ok(())
}

#[test]
fn links_follow_the_build_and_leave_the_users_files() {
    let project = tempfile::tempdir().unwrap();
    let path = |name: &str| project.path().join(name);
    let link = |names: &[&str], key: &str| {
        let pair =
            |name: &&str| (path(name), format!("/{key}{}{name}", crate::project::LINK_MARK).into());
        write(project.path(), &names.iter().map(pair).collect()).unwrap();
    };
    std::fs::write(path("own"), "").unwrap();
    link(&["a/kept", "a/gone", "own"], "1");
    link(&["a/kept"], "2");
    assert_eq!(std::fs::read_link(path("a/kept")).unwrap(), Path::new("/2/a/kept"));
    assert!(!path("a/gone").is_symlink() && path("own").is_file());
}
