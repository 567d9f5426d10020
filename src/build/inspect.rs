//! The audit of a prefix that is about to be admitted.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use mlstore_store::{Entry, Record, RelPath, Tree, files};
use rayon::prelude::*;

use super::Workshop;
use crate::audit::{
    self, Audit, Finding, Hosts, Kind, Leftovers, Search, Severity, Subject, System,
};
use crate::error::{Error, Result};
use crate::plan::Node;
use crate::words;

const SHOWN: usize = 8;

impl Workshop<'_> {
    /// What can be told from the blobs of a built package, before their placeholders are replaced.
    pub(super) fn leftovers(
        &self,
        node: &Node,
        raw: &super::compile::Raw,
        dependencies: &[Arc<Record>],
    ) -> Result<Vec<Finding>> {
        let Some(build_folder) = &raw.build_folder else { return Ok(Vec::new()) };
        let leftovers = Leftovers::new(
            dependencies.iter().map(|record| &record.prefix).chain([&node.prefix]),
            build_folder,
        );
        let entries: Vec<_> = raw.tree.iter().collect();
        let findings = entries.par_iter().map(|(path, entry)| {
            Ok(match entry {
                Entry::File(blob) => leftovers.check(path.as_str(), raw.staging.open(blob)?)?,
                Entry::Link(target)
                    if ["/usr/local/", "/opt/"].iter().any(|start| target.starts_with(start)) =>
                {
                    vec![
                        Finding::error(
                            Kind::HostReference,
                            path,
                            format!("it links to `{target}`"),
                        )
                        .remedy("link to a run dependency"),
                    ]
                }
                Entry::Link(target) => leftovers.check(path.as_str(), target.as_bytes())?,
                Entry::Folder => Vec::new(),
            })
        });
        Ok(findings.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Fails on an error in a file that was built or is exported, unless the manifest excuses it.
    pub(super) fn inspect(
        &self,
        node: &Node,
        record: &Record,
        tree: &Tree,
        dependencies: &[Arc<Record>],
        mut findings: Vec<Finding>,
    ) -> Result<()> {
        let (manifest, platform, root) =
            (&node.recipe.manifest, node.id().platform, self.store.prefix(&node.prefix));
        let library_path = &manifest.export.library_path;
        let in_library_path =
            |path: &RelPath| path.parent().is_some_and(|folder| library_path.contains(&folder));
        let exported: Vec<_> =
            tree.iter().map(|(path, _)| path).filter(|path| in_library_path(path)).collect();
        let behind_links: Vec<_> = exported
            .iter()
            .filter_map(|path| Some(tree.resolve(path.as_str())?.0.as_str()))
            .collect();
        let is_ours = |path: &str| {
            let is_written = manifest
                .export
                .pkg_config
                .keys()
                .any(|name| path == format!("lib/pkgconfig/{name}.pc"));
            manifest.build.is_some()
                || is_written
                || behind_links.contains(&path)
                || tree.get(path).is_none()
                || exported.iter().any(|other| other.as_str() == path)
        };
        let libraries = |record: &Record, variable: &str| -> Vec<PathBuf> {
            let folders = record.exports.search.get(variable).into_iter().flatten();
            folders
                .flat_map(|folder| {
                    files::list(&self.store.prefix(&record.prefix).join(folder)).unwrap_or_default()
                })
                .collect()
        };

        let target = manifest.host.min_os.clone().unwrap_or(platform.os.baseline().into());
        let candidates =
            tree.files().filter(|(path, blob)| blob.executable || may_be_binary(path.file_name()));
        let subjects = candidates.map(|(path, _)| {
            let hosts = match manifest.audit.is_plugin(path.as_str()) || !is_ours(path.as_str()) {
                true => Hosts::Plugin,
                false => Hosts::Programs,
            };
            Subject {
                path: root.join(path),
                name: path.to_string(),
                hosts,
                target: Some(target.clone()),
            }
        });
        let is_wheel = manifest.export.wheel.is_some();
        let system = if manifest.build.is_some() && !is_wheel || !library_path.is_empty() {
            System::Bare
        } else {
            System::Manylinux
        };
        let search =
            Search { platform, system, library_path: Vec::new(), fallback_path: Vec::new() };
        let mut neighbours: Vec<_> = dependencies
            .iter()
            .flat_map(|other| libraries(other, super::fixup::LINK_PATH))
            .collect();
        // A Python module may count on the libraries of the modules that it imports first.
        for other in
            dependencies.iter().filter(|other| is_wheel && other.exports.python.wheel.is_some())
        {
            let (tree, root) = (self.store.tree(&other.tree)?, self.store.prefix(&other.prefix));
            neighbours.extend(
                tree.files()
                    .filter(|(path, _)| may_be_binary(path.file_name()))
                    .map(|(path, _)| root.join(path)),
            );
        }
        findings.extend(
            Audit { search, neighbours, store: Some(self.store.path().into()) }
                .examine(&subjects.collect::<Vec<_>>())
                .0,
        );
        findings
            .extend(exported.iter().filter_map(|path| audit::shadows(platform.os, path.as_str())));
        findings.extend(audit::duplicates(
            [record]
                .into_iter()
                .chain(dependencies.iter().map(Arc::as_ref))
                .flat_map(|record| libraries(record, platform.os.loader_variable())),
        ));

        findings.retain(|finding| {
            finding.severity < Severity::Note
                && !manifest.audit.excuses(finding.kind, &finding.file)
        });
        // What a prebuilt wheel lacks may be in another, which only the environment joins it with.
        // Nearly every one also keeps a dead run path of its builder's.
        let lacks = [Kind::MissingLibrary, Kind::UndefinedSymbol, Kind::HostReference];
        let is_alone = is_wheel && manifest.build.is_none();
        findings.retain(|finding| {
            finding.kind != Kind::HostSymbol && !(is_alone && lacks.contains(&finding.kind))
        });
        let graded = findings.into_iter().map(|finding| {
            if is_ours(&finding.file) { finding } else { finding.at_most(Severity::Warning) }
        });
        self.judge(node, graded.collect())
    }

    fn judge(&self, node: &Node, findings: Vec<Finding>) -> Result<()> {
        let mut log = self.open_log(node)?;
        if node.recipe.manifest.build.is_none() {
            log.set_len(0)?;
        }
        findings.iter().try_for_each(|finding| writeln!(log, "{finding}"))?;
        let (errors, warnings): (Vec<_>, Vec<_>) =
            findings.iter().partition(|finding| finding.severity == Severity::Error);
        let in_log = format!("`mlstore log {}` has all of them", &node.key.short()[..12]);
        if let Some(first) = errors.first() {
            let listed: String =
                errors.iter().take(SHOWN).map(|finding| format!("\n{finding}")).collect();
            let error = Error::new(format!(
                "the audit found {}{listed}",
                words::count(errors.len(), "error")
            ));
            let excuse = format!(
                "if one is harmless, add `[[audit.excuse]]` with `finding = \"{}\"`, `file` and `reason`",
                first.kind
            );
            return Err((errors.len() > SHOWN)
                .then_some(in_log)
                .into_iter()
                .fold(error.hint(excuse), Error::hint));
        } else if let Some(first) = warnings.iter().find(|finding| may_matter(finding)) {
            let count = words::count(warnings.len(), "finding");
            self.reporter.warn(&format!(
                "{}: {count} in prebuilt files, which matter only if you use those, such as {} in `{}`; {in_log}",
                node.id(),
                first.kind,
                first.file
            ));
        }
        Ok(())
    }
}

/// A compiler's sysroot is linked against and never loaded, and a `.pc` file cannot keep anything from loading.
fn may_matter(finding: &Finding) -> bool {
    !finding.file.contains("/sysroot/") && finding.kind != Kind::BrokenPkgConfig
}

/// Spares opening thousands of headers and Python files.
fn may_be_binary(name: &str) -> bool {
    !name.contains('.')
        || name.contains(".so")
        || [".dylib", ".bundle", ".a", ".pc", ".node"].iter().any(|ending| name.ends_with(ending))
}
