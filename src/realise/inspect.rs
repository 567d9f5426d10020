//! The audit of a prefix that is about to be admitted: which files it examines, and what stops it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use mlstore_store::{Entry, Record, RelPath, Tree, files};
use rayon::prelude::*;

use crate::audit::{
    self, Audit, Finding, FindingKind, Hosts, Leftovers, Search, Severity, Subject, System,
};
use crate::compile::log;
use crate::compile::sources::RawPackage;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::{LINK_PATH, Manifest, PackageKind, system_version};
use crate::plan::Node;
use crate::python::WheelTag;
use crate::words;

/// How many errors a message lists. The log has all.
const SHOWN: usize = 8;
/// What `leftovers` finds.
const OF_BUILD: [FindingKind; 3] =
    [FindingKind::HostReference, FindingKind::UndeclaredReference, FindingKind::HiddenPrefix];
const BARE_COMPILER: &str =
    "Apple's linker notes where each object file lay; add `cc` to `deps.build`, which stops that";

/// What can be told from the blobs of a built package, before their placeholders are replaced.
pub(super) fn leftovers(
    node: &Node,
    raw: &RawPackage,
    dependencies: &[Arc<Record>],
) -> Result<Vec<Finding>> {
    let Some(build_folder) = &raw.build_folder else { return Ok(Vec::new()) };
    let allowed = dependencies.iter().map(|record| &record.prefix).chain([&node.prefix]);
    let leftovers = Leftovers::new(allowed.clone(), build_folder);
    let of_notes = Leftovers::new(allowed, build_folder).of_notes(&raw.tools);
    let check = |(path, entry): &(&RelPath, &Entry)| {
        Ok(match entry {
            Entry::File(blob) if node.recipe.manifest.export.may_note_build(path) => {
                of_notes.check(path.as_str(), raw.staging.open(blob)?)?
            }
            Entry::File(blob) => leftovers.check(path.as_str(), raw.staging.open(blob)?)?,
            Entry::Link(target)
                if target.starts_with("/usr/local/") || target.starts_with("/opt/") =>
            {
                let finding = Finding::error(
                    FindingKind::HostReference,
                    path,
                    format!("it links to `{target}`"),
                );
                vec![finding.remedy("link to a run dependency")]
            }
            Entry::Link(target) => leftovers.check(path.as_str(), target.as_bytes())?,
            Entry::Folder => Vec::new(),
        })
    };
    let entries: Vec<_> = raw.tree.iter().collect();
    Ok(entries.par_iter().map(check).collect::<Result<Vec<_>>>()?.concat())
}

fn excused_in(record: &Record) -> impl Iterator<Item = (FindingKind, &str)> {
    let kinds = record.made.excused.iter().filter_map(|(kind, files)| {
        Some((serde_json::from_value::<FindingKind>(kind.as_str().into()).ok()?, files))
    });
    kinds.flat_map(|(kind, files)| files.iter().map(move |file| (kind, file.as_str())))
}

fn is_excused(manifest: &Manifest, kind: FindingKind, file: &str) -> bool {
    match kind {
        FindingKind::HostSymbol => manifest.audit.is_plugin(file),
        _ => manifest.audit.excuses(kind, file),
    }
}

/// Whether the package was admitted with an excuse that the node's manifest does not make.
pub(super) fn lacks_an_excuse(node: &Node, record: &Record) -> bool {
    excused_in(record).any(|(kind, file)| !is_excused(&node.recipe.manifest, kind, file))
}

pub(super) struct Inspection<'a> {
    pub context: &'a Context<'a>,
    pub node: &'a Node,
    pub record: &'a Record,
    pub tree: &'a Tree,
    /// What it needs to run, as far as its files reach.
    pub dependencies: &'a [Arc<Record>],
}

impl Inspection<'_> {
    /// Fails on an error in a file that was built or is exported, unless the manifest excuses it.
    /// Gives the errors that were excused, for the record.
    pub fn run(&self, mut findings: Vec<Finding>) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let manifest = &self.node.recipe.manifest;
        let os = self.node.id().platform.os;
        let on_loader_path = self.on_loader_path();
        let exported = self.exported_files(&on_loader_path);
        // The manifest's author answers for these. The others are as their publisher made them.
        let is_ours = |path: &str| {
            manifest.build.is_some() || exported.contains(path) || self.tree.get(path).is_none()
        };

        findings.extend(self.audit()?.examine(&self.subjects(&is_ours))?.0);
        findings.extend(on_loader_path.iter().filter_map(|path| audit::shadows(os, path.as_str())));
        let environment =
            [self.record].into_iter().chain(self.dependencies.iter().map(Arc::as_ref));
        let libraries = environment.flat_map(|record| self.files_on(record, os.loader_variable()));
        findings.extend(audit::duplicates(libraries));

        // Only the machine that built it could see some of them.
        for (kind, file) in excused_in(self.record).filter(|(kind, _)| OF_BUILD.contains(kind)) {
            if !findings.iter().any(|found| (found.kind, &*found.file) == (kind, file)) {
                findings.push(Finding::error(kind, file, "it was excused where it was built"));
            }
        }

        let mut excused = BTreeMap::<_, BTreeSet<_>>::new();
        let mut counted = Vec::new();
        for mut finding in findings {
            if !is_ours(&finding.file) {
                finding = finding.at_most(Severity::Warning);
            }
            let Finding { kind, file, severity, .. } = &finding;
            let is_plugin = *kind == FindingKind::HostSymbol && *severity == Severity::Warning;
            let is_error = *severity == Severity::Error && self.counts(&finding);
            if (is_error || is_plugin && is_ours(file)) && is_excused(manifest, *kind, file) {
                let file = file.strip_prefix(self.context.store.path()).unwrap_or(file);
                excused.entry(kind.to_string()).or_default().insert(file.to_string());
            } else if self.counts(&finding) && !manifest.audit.excuses(*kind, file) {
                counted.push(finding);
            }
        }
        self.judge(&counted).map(|()| excused)
    }

    fn is_wheel(&self) -> bool {
        self.node.recipe.kind().is_wheel()
    }

    /// The entries of the folders in `export.library-path`.
    fn on_loader_path(&self) -> Vec<&RelPath> {
        let folders = &self.node.recipe.manifest.export.library_path;
        let paths = self.tree.iter().map(|(path, _)| path);
        paths.filter(|path| path.parent().is_some_and(|folder| folders.contains(&folder))).collect()
    }

    /// Those entries, what they link to, and the `.pc` files that the manifest asks for.
    fn exported_files(&self, on_loader_path: &[&RelPath]) -> HashSet<String> {
        let written = self.node.recipe.manifest.export.pkg_config.keys();
        let mut exported: HashSet<_> =
            written.map(|name| format!("lib/pkgconfig/{name}.pc")).collect();
        for path in on_loader_path {
            exported.insert(path.to_string());
            exported.extend(self.tree.resolve(path.as_str()).map(|(target, _)| target.to_string()));
        }
        exported
    }

    /// The files in the folders that a package puts on a search path.
    fn files_on(&self, record: &Record, variable: &str) -> Vec<PathBuf> {
        let prefix = self.context.store.prefix(&record.prefix);
        let folders = record.exports.search.get(variable).into_iter().flatten();
        folders.flat_map(|folder| files::list(&prefix.join(folder)).unwrap_or_default()).collect()
    }

    fn subjects(&self, is_ours: &dyn Fn(&str) -> bool) -> Vec<Subject> {
        let root = self.context.store.prefix(&self.node.prefix);
        let recipe = &self.node.recipe;
        // A prebuilt wheel was chosen for a system that is new enough for its name.
        let files = recipe.downloads().into_iter().filter(|_| recipe.kind() == PackageKind::Wheel);
        let named =
            files.filter_map(|file| WheelTag::best_guess(&file.name, recipe.spec.platform)?.min_os);
        let systems = named.chain([recipe.target().min_os]);
        let min_os = systems.max_by_key(|version| system_version(version)).unwrap_or_default();
        let subject = |path: &RelPath| {
            let is_plugin = self.node.recipe.manifest.audit.is_plugin(path.as_str());
            let hosts =
                if is_plugin || !is_ours(path.as_str()) { Hosts::Plugin } else { Hosts::Programs };
            Subject {
                path: root.join(path),
                name: path.to_string(),
                hosts,
                target: Some(min_os.clone()),
            }
        };
        let candidates = self
            .tree
            .files()
            .filter(|(path, blob)| blob.executable || may_be_binary(path.file_name()));
        candidates.map(|(path, _)| subject(path)).collect()
    }

    fn audit(&self) -> Result<Audit> {
        let Context { store, settings, .. } = self.context;
        let manifest = &self.node.recipe.manifest;
        let is_self_contained = self.node.recipe.kind() == PackageKind::Compiled
            || !manifest.export.library_path.is_empty();
        let system = if is_self_contained { System::Bare } else { System::Manylinux };
        let search = Search::new(self.node.id().platform, settings.machine, system);

        let mut neighbours = Vec::new();
        for other in self.dependencies {
            neighbours.extend(self.files_on(other, LINK_PATH));
        }
        // A Python module may count on the libraries of the modules that it imports first.
        let wheels = self.dependencies.iter().filter(|other| other.exports.python.wheel.is_some());
        for other in wheels.filter(|_| self.is_wheel()) {
            let root = store.prefix(&other.prefix);
            let tree = store.tree(&other.tree)?;
            let paths =
                tree.files().map(|(path, _)| path).filter(|path| may_be_binary(path.file_name()));
            neighbours.extend(paths.map(|path| root.join(path)));
        }
        Ok(Audit { search, neighbours, store: Some(store.path().into()) })
    }

    fn counts(&self, finding: &Finding) -> bool {
        // What a prebuilt wheel lacks may be in another, which only the environment joins it with.
        // Nearly every one also keeps a dead run path of its builder's.
        let is_prebuilt_wheel = self.node.recipe.kind() == PackageKind::Wheel;
        let may_be_elsewhere = matches!(
            finding.kind,
            FindingKind::MissingLibrary | FindingKind::UndefinedSymbol | FindingKind::HostReference
        );
        let is_ignored = finding.severity == Severity::Note
            || finding.kind == FindingKind::HostSymbol
            || is_prebuilt_wheel && may_be_elsewhere;
        !is_ignored
    }

    /// Logs the findings, and fails if there is an error among them.
    fn judge(&self, findings: &[Finding]) -> Result<()> {
        let node = self.node;
        let mut log = log::open(&self.context.store, node)?;
        if node.recipe.manifest.build.is_none() {
            log.set_len(0)?;
        }
        for finding in findings {
            writeln!(log, "{finding}")?;
        }
        let (errors, warnings): (Vec<_>, Vec<_>) =
            findings.iter().partition(|finding| finding.severity == Severity::Error);
        let in_log = format!("`mlstore log {}` has all of them", &node.key.short()[..12]);
        if let Some(first) = errors.first() {
            let count = words::count(errors.len(), "error");
            let listed: String =
                errors.iter().take(SHOWN).map(|finding| format!("\n{finding}")).collect();
            let error = Error::new(format!("the audit found {count}{listed}")).hint(format!(
                "if the first is harmless, set `audit.excuse = [{{ finding = \"{}\", file = {:?}, \
                 reason = \"WHY\" }}]`",
                first.kind,
                glob::Pattern::escape(&first.file)
            ));
            let Manifest { host, deps, .. } = &node.recipe.manifest;
            let is_bare =
                !host.tools.is_empty() && deps.build.specs.iter().all(|it| it.name != "cc");
            let error = match is_bare && first.kind == FindingKind::HostReference {
                true => error.hint(BARE_COMPILER),
                false => error,
            };
            let error = node.recipe.where_settings_go().into_iter().fold(error, Error::hint);
            return Err(if errors.len() > SHOWN { error.hint(in_log) } else { error });
        } else if let Some(Finding { kind, file, .. }) =
            warnings.iter().find(|finding| may_matter(finding))
        {
            self.context.reporter.warn(&format!(
                "{}: {} in prebuilt files, which matter only if you use those, \
                 such as {kind} in `{file}`; {in_log}",
                node.id(),
                words::count(warnings.len(), "finding"),
            ));
        }
        Ok(())
    }
}

/// A compiler's sysroot is linked against and never loaded, and a `.pc` file keeps nothing from
/// loading.
fn may_matter(finding: &Finding) -> bool {
    !finding.file.contains("/sysroot/") && finding.kind != FindingKind::BrokenPkgConfig
}

/// Spares opening thousands of headers and Python files.
fn may_be_binary(name: &str) -> bool {
    !name.contains('.')
        || name.contains(".so")
        || [".dylib", ".bundle", ".a", ".pc", ".node"].iter().any(|ending| name.ends_with(ending))
}
