//! Libraries that would be taken for others of the same name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};

use super::finding::{Finding, FindingKind};
use super::system;
use crate::model::Os;

/// `name` is that of a file in a folder that goes on the loader's path.
pub fn shadows(os: Os, name: &str) -> Option<Finding> {
    let problem = format!(
        "it is on `{}`, where it takes the place of the system's library",
        os.loader_variable()
    );
    let finding = Finding::error(FindingKind::ShadowsSystem, name, problem)
        .seen_as("the system's git, ssh or curl fails with a missing symbol");
    let finding =
        finding.remedy("keep it out of `library-path`: files that need it find it by run path");
    system::has_library_named(os, crate::binary::leaf(name)).then_some(finding)
}

/// Among `paths`, the libraries that have an earlier one's name and other content.
pub fn duplicates(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Finding> {
    let content = |path: &Path| Digest::of_file(path).ok();
    let mut first = BTreeMap::<String, PathBuf>::new();
    let mut findings = Vec::new();
    for path in paths {
        let name = files::name(&path);
        let is_library =
            name.starts_with("lib") && (name.contains(".so") || name.ends_with(".dylib"));
        // These are builds of one library for several processors, and the loader takes one.
        let is_variant = path.iter().any(|part| part == "glibc-hwcaps");
        if is_library && !is_variant {
            let earlier = first.entry(name.into()).or_insert(path.clone());
            if *earlier != path && content(earlier) != content(&path) {
                let finding = Finding::error(
                    FindingKind::DuplicateLibrary,
                    path.display(),
                    format!("another library of this name is `{}`", earlier.display()),
                );
                let finding = finding.seen_as(
                    "whichever loads first serves both, \
                     and the other's users miss symbols or crash",
                );
                findings.push(finding.remedy("keep one of the two out of the environment"));
            }
        }
    }
    findings
}
