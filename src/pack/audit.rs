//! Will the environment load where it is shipped to, with nothing of this machine?

use std::io::Read;
use std::path::{Path, PathBuf};

use mlstore_store::{Entry, Record, RelPath, Tree};

use super::system::System;
use crate::audit::{self, Audit, Finding, FindingKind, Hosts, Search, Severity, Subject};
use crate::context::Context;
use crate::environment::Environment;
use crate::error::{Error, Result, bail};
use crate::model::{Manifest, Platform, system_version};
use crate::plan::Plan;
use crate::{derived, python, words};

/// The findings that keep a file from loading.
const FATAL: [FindingKind; 7] = [
    FindingKind::MissingLibrary,
    FindingKind::MissingVersion,
    FindingKind::UndefinedSymbol,
    FindingKind::WrongPlatform,
    FindingKind::Malformed,
    FindingKind::BadSignature,
    FindingKind::TooNew,
];

pub struct Examination<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Plan,
    /// The project's files that are shipped as they are, and where they lie here.
    pub loose: Option<(&'a Tree, &'a Path)>,
    pub environment: &'a Environment,
    pub platform: Platform,
    /// That of an image. A tar goes to an ordinary system.
    pub system: Option<&'a System>,
}

/// One package's binaries, where they lie in the environment.
struct Package<'a> {
    record: &'a Record,
    manifest: Option<&'a Manifest>,
    files: Vec<(RelPath, PathBuf)>,
}

impl Examination<'_> {
    pub fn run(&self, command: &[String]) -> Result<()> {
        self.check_glibc()?;
        if let Some(program) = self.find_program(command)? {
            self.check_program(&program)?;
        }
        let mut packages = Vec::new();
        for record in self.environment.records.iter().filter(|it| !derived::is_derived(it)) {
            packages.push(self.package(record)?);
        }
        let findings = self.examine(&packages)?;
        for package in &packages {
            self.judge(package, &findings)?;
        }
        Ok(())
    }

    fn check_glibc(&self) -> Result<()> {
        let Some(System { name, glibc, .. }) = self.system else { return Ok(()) };
        let Some(glibc) = glibc else {
            bail!("{name} has no glibc"; "use one that has, such as Debian, or leave out `--base`");
        };
        let shipped = |key| self.environment.records.iter().any(|record| record.key == key);
        for node in self.plan.nodes().iter().filter(|node| shipped(node.key)) {
            let needed = node.recipe.target().min_os;
            if system_version(&needed) > system_version(glibc) {
                bail!(
                    "`{}` needs glibc {needed}, and {name} has {glibc}", node.id();
                    "give a newer `--base`, or lower `host.min-os`"
                );
            }
        }
        Ok(())
    }

    /// The file that the command starts, if that is one of the packages'.
    fn find_program(&self, command: &[String]) -> Result<Option<PathBuf>> {
        let (Some(name), Some(system)) = (command.first(), self.system) else { return Ok(None) };
        let in_packages = |name: &str| {
            let folders = self.environment.variables.folders("PATH").iter();
            let mut paths = folders.map(|folder| Path::new(folder).join(name));
            paths.find(|path| !name.contains('/') && path.is_file())
        };
        let in_project = || {
            let (tree, folder) = self.loose.filter(|_| name.contains('/'))?;
            let (path, entry) = tree.resolve(name.trim_start_matches("./"))?;
            matches!(entry, Entry::File(blob) if blob.executable).then(|| folder.join(path))
        };
        let Some(path) = in_packages(name).or_else(in_project) else {
            if system.has_program(name) {
                return Ok(None);
            }
            bail!(
                "the command `{name}` is in no package, and not in {}", system.name;
                "name a program of the packages without its folder, or give a `--base` that has it"
            );
        };
        let mut start = Vec::new();
        fs_err::File::open(&path)?.take(256).read_to_end(&mut start)?;
        let line = start.strip_prefix(b"#!").map(String::from_utf8_lossy).unwrap_or_default();
        if let Some(interpreter) = line.split_whitespace().next()
            && !interpreter.starts_with(self.context.store.path())
            && !system.has_program(interpreter)
        {
            bail!(
                "`{name}` is a script for `{interpreter}`, which is not in {}", system.name;
                "give a `--base` that has it"
            );
        }
        Ok(Some(fs_err::canonicalize(path)?))
    }

    fn package<'a>(&'a self, record: &'a Record) -> Result<Package<'a>> {
        let store = &self.context.store;
        let node = self.plan.nodes().iter().find(|node| node.key == record.key);
        let tree = store.tree(record.installed())?;
        let mut root = store.prefix(&record.prefix);
        let mut folder = None;
        // A wheel's libraries may lie in another wheel, so it is examined where they are joined.
        if let Some((site_packages, wheel)) =
            self.site_packages().zip(record.exports.python.wheel.as_ref())
        {
            (root, folder) = (site_packages, Some(wheel));
        }
        let placed = |path: &RelPath| {
            let inner = folder.map_or(Some(path.as_str()), |folder| path.below(folder))?;
            Some((inner.parse().ok()?, root.join(inner))).filter(|(_, place)| place.is_file())
        };
        let files = binaries(&tree).filter_map(placed).collect();
        Ok(Package { record, manifest: node.map(|node| &node.recipe.manifest), files })
    }

    fn interpreter(&self) -> Option<(&Record, &String)> {
        let mut records = self.environment.records.iter();
        records.find_map(|record| Some((record, record.exports.python.interpreter.as_ref()?)))
    }

    fn site_packages(&self) -> Option<PathBuf> {
        let mut records = self.environment.records.iter();
        let joined = records.find(|record| derived::Kind::Python.describes(record))?;
        let (_, version) = self.interpreter()?;
        let lib = self.context.store.prefix(&joined.prefix).join("lib");
        let series = [format!("python{version}t"), format!("python{version}")];
        series.iter().map(|name| lib.join(name).join("site-packages")).find(|path| path.is_dir())
    }

    fn search(&self) -> Search {
        let system = self.system.map_or(audit::System::Manylinux, |_| audit::System::Bare);
        let mut search = Search::new(self.platform, self.context.settings.machine, system);
        let on_loader_path = self.environment.variables.folders(self.platform.os.loader_variable());
        search.library_path = on_loader_path.iter().map(PathBuf::from).collect();
        let libraries = self.system.iter().flat_map(|system| system.libraries());
        search.also_present = libraries.map(String::from).collect();
        search
    }

    fn check_program(&self, path: &Path) -> Result<()> {
        let name = mlstore_store::files::name(path).to_string();
        let target = self.system.and_then(|system| system.glibc.clone());
        let subject = Subject { path: path.into(), name, hosts: Hosts::Programs, target };
        let audit = Audit { search: self.search(), neighbours: Vec::new(), store: None };
        match audit.examine(&[subject])?.0.iter().find(|finding| is_fatal(finding)) {
            Some(finding) => {
                let problem = format!("the command `{}` would not start there", finding.file);
                Err(self.refusal(finding).context(problem))
            }
            None => Ok(()),
        }
    }

    fn refusal(&self, finding: &Finding) -> Error {
        Error::new(&finding.problem).hint(match self.system {
            Some(_) => "add the package that has it, or give a `--base` that has it",
            None => "add the package that has it",
        })
    }

    /// Each finding names its file by the whole path.
    fn examine(&self, packages: &[Package]) -> Result<Vec<Finding>> {
        let store = &self.context.store;
        // The interpreter loads these as it starts.
        let lib = self.interpreter().map(|(record, _)| store.prefix(&record.prefix).join("lib"));
        let neighbours = lib.iter().flat_map(|lib| python::SYSTEM_LIBRARIES.map(|it| lib.join(it)));
        let audit = Audit { search: self.search(), neighbours: neighbours.collect(), store: None };
        let target = self.system.and_then(|system| system.glibc.clone());
        let mut subjects = Vec::new();
        for package in packages {
            let is_built = package.manifest.is_some_and(|manifest| manifest.build.is_some());
            for (path, place) in &package.files {
                let is_plugin =
                    package.manifest.is_some_and(|it| it.audit.is_plugin(path.as_str()));
                subjects.push(Subject {
                    path: place.clone(),
                    name: place.display().to_string(),
                    hosts: if is_built && !is_plugin { Hosts::Programs } else { Hosts::Plugin },
                    target: target.clone(),
                });
            }
        }
        let (mut findings, _) = audit.examine(&subjects)?;
        findings.retain(is_fatal);
        Ok(findings)
    }

    /// Prebuilt packages often have a few files that nobody loads, such as a plugin for a GPU. So
    /// a fault stops the packing only in a file that is surely used.
    fn judge(&self, package: &Package, findings: &[Finding]) -> Result<()> {
        let Package { record, manifest, files } = package;
        let mut faults = Vec::new();
        for (path, place) in files {
            let is_excused =
                |kind| manifest.is_some_and(|it| it.audit.excuses(kind, path.as_str()));
            let is_its = |it: &&Finding| Path::new(&it.file) == place && !is_excused(it.kind);
            faults.extend(findings.iter().find(is_its).map(|finding| (path, finding)));
        }
        let is_wheel = record.exports.python.wheel.is_some();
        let is_module =
            |path: &RelPath| path.as_str().ends_with(".so") && !path.file_name().starts_with("lib");
        let modules = files.iter().filter(|(path, _)| is_module(path)).count();
        let has_no_module_left =
            faults.iter().filter(|(path, _)| is_module(path)).count() == modules;
        let is_used = |path: &RelPath| {
            let is_exported = |manifest: &Manifest| {
                path.parent().is_some_and(|folder| manifest.export.library_path.contains(&folder))
            };
            manifest.is_some_and(|it| it.build.is_some() || is_exported(it))
                || is_wheel && is_module(path) && has_no_module_left
        };
        if let Some((path, finding)) = faults.iter().find(|(path, _)| is_used(path)) {
            let problem = format!("`{}` would not load there: `{path}`", record.spec);
            return Err(self.refusal(finding).context(problem));
        } else if let Some((path, finding)) = faults.first().filter(|_| is_wheel) {
            // The faults of other packages were told when they were admitted.
            self.context.reporter.warn(&format!(
                "{}: {} will not load there, which matters only if you use it, \
                 such as `{path}`: {}",
                record.spec,
                words::count(faults.len(), "file"),
                finding.problem.split(" (").next().unwrap_or_default()
            ));
        }
        Ok(())
    }
}

fn is_fatal(finding: &Finding) -> bool {
    finding.severity == Severity::Error && FATAL.contains(&finding.kind)
}

/// The files that may be programs or shared libraries.
fn binaries(tree: &Tree) -> impl Iterator<Item = &RelPath> {
    let may_load = |(path, entry): &(&RelPath, &Entry)| {
        let name = path.file_name();
        matches!(entry, Entry::File(blob) if blob.executable && !name.ends_with(".pc")
            || name.contains(".so") || name.ends_with(".dylib"))
    };
    tree.iter().filter(may_load).map(|(path, _)| path)
}
