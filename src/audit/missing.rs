//! A library that will not be found: where the loader looks, and what lies there in its place.

use mlstore_store::files;

use super::finding::{Finding, FindingKind};
use super::loader::{Loader, Missing, Scope};
use crate::binary::leaf;
use crate::model::Os;
use crate::words;

pub fn explain(loader: &Loader, file: &str, scope: &Scope, missing: &Missing) -> Finding {
    let name = &missing.name;
    let member = &scope.members[missing.wanted_by];
    let who = if missing.wanted_by == 0 {
        "it".into()
    } else {
        format!("its library `{}`", member.path.display())
    };
    let stem = leaf(name).split('.').next().unwrap_or_default();
    let mut folders: Vec<_> = missing.tried.iter().filter_map(|path| path.parent()).collect();
    folders.dedup();
    let looked = if folders.is_empty() {
        "it has no run path".into()
    } else {
        format!("looked in {}", words::quoted(folders.iter().take(6).map(|path| path.display())))
    };
    let unusable =
        missing.tried.iter().find(|path| path.is_file()).map(|path| match loader.open(path) {
            Ok(_) => format!(
                "`{}` is no library for {}: use one that is",
                path.display(),
                loader.search.platform
            ),
            Err(error) => format!(
                "`{}` cannot be loaded ({error}): download or build it again",
                path.display()
            ),
        });
    let beside = folders
        .iter()
        .copied()
        .chain(member.path.parent())
        .flat_map(|folder| files::list(folder).unwrap_or_default());
    let other = beside.filter(|path| {
        files::name(path).starts_with(&format!("{stem}."))
            && is_named_as_library(files::name(path))
            && *path != member.path
    });
    let other = other.min_by_key(|path| files::name(path) != leaf(name)).map(|path| {
        match files::name(&path) {
            found if found == leaf(name) => format!(
                "it is in `{}`: add the run path `{}`",
                path.with_file_name("").display(),
                member.file.image.origin()
            ),
            found if name.ends_with(".dylib") && found.contains(".so") => format!(
                "there is `{}`, a `.so` where a `.dylib` is wanted: link it under the wanted name",
                path.display()
            ),
            _ => format!(
                "there is `{}`, under another name: use the version that this was linked with",
                path.display()
            ),
        }
    });
    let symptom = match member.file.image.os {
        Os::Linux => {
            format!("{name}: cannot open shared object file: No such file or directory")
        }
        Os::Darwin => format!("Library not loaded: {name}"),
    };
    let general = format!(
        "put the package that has it in `deps.run` (`deps.build` is not enough), \
         or add its folder to a run path or `{}`",
        member.file.image.os.loader_variable()
    );
    let finding = Finding::error(
        FindingKind::MissingLibrary,
        file,
        format!("{who} needs `{name}`, which will not be found ({looked})"),
    );
    finding.seen_as(symptom).remedy(unusable.or(other).unwrap_or(general))
}

pub fn is_named_as_library(name: &str) -> bool {
    name.ends_with(".dylib")
        || name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()).ends_with(".so")
}
