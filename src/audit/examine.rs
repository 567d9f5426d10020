//! Examining a set of files, each as if it were run or loaded.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mlstore_store::files;
use rayon::prelude::*;

use super::finding::{Finding, FindingKind, Severity};
use super::loader::{Loaded, Loader};
use super::missing::{explain, is_named_as_library};
use super::subject::{Audit, Hosts, Subject};
use super::{pkg_config, symbols, system};
use crate::binary::{self, Image, Import, dyld, leaf, signature};
use crate::error::{Error, Result};
use crate::model::{Arch, Os, Platform, system_version};

struct Examiner<'a> {
    audit: &'a Audit,
    loader: Loader,
    /// The programs and libraries among the subjects and neighbours.
    images: Vec<(&'a Path, Arc<Loaded>)>,
    by_name: HashMap<String, &'a Path>,
}

impl Audit {
    /// Returns the findings, and how many of the subjects were of a kind that it examines.
    pub fn examine(&self, subjects: &[Subject]) -> Result<(Vec<Finding>, usize)> {
        let loader = Loader::new(self.search.clone());
        let paths: Vec<_> =
            subjects.iter().map(|subject| &subject.path).chain(&self.neighbours).collect();
        let starts: Vec<_> = paths.par_iter().map(|path| binary::magic(path)).collect();
        let open_image = |path: &Path, start: &std::io::Result<Vec<u8>>| {
            start.as_ref().ok().filter(|start| binary::is_image(start))?;
            let file = loader.open(path).ok()?;
            (loader.fits(&file.image) && file.image.kind != binary::Kind::Other).then_some(file)
        };
        let images: Vec<_> = (paths.par_iter().zip(&starts))
            .filter_map(|(path, start)| Some((path.as_path(), open_image(path, start)?)))
            .collect();
        let mut by_name = HashMap::new();
        for (path, file) in &images {
            by_name.insert(files::name(path).to_string(), *path);
            by_name.extend(file.image.name.as_deref().map(|name| (leaf(name).to_string(), *path)));
        }
        let examiner = Examiner { audit: self, loader, images, by_name };
        let results = subjects.par_iter().zip(&starts).filter_map(|(subject, start)| {
            let outcome = match start {
                Ok(start) => examiner.file(subject, start)?,
                Err(error) => Err(Error::new(error)),
            };
            Some(match outcome {
                Err(error) if !error.is_out_of_memory() => Ok(vec![malformed(subject, &error)]),
                outcome => outcome,
            })
        });
        let results: Vec<_> = results.collect::<Result<_>>()?;
        examiner.loader.check_memory()?;
        Ok((results.concat(), results.len()))
    }

    fn script(&self, subject: &Subject) -> Result<Vec<Finding>> {
        // A module is imported, whatever its first line says.
        if subject.name.starts_with("lib/python") && subject.name.ends_with(".py") {
            return Ok(Vec::new());
        }
        let data = binary::map(&subject.path)?;
        let line = String::from_utf8_lossy(&data[2..data.len().min(256)]);
        let Some(program) = line.split_whitespace().next() else { return Ok(Vec::new()) };
        Ok(Vec::from_iter(self.host_reference(subject, "interpreter", program)))
    }
}

impl Examiner<'_> {
    /// Examines a file by what its first bytes and its name say it is. Gives `None` for a kind of
    /// file that the audit does not examine.
    fn file(&self, subject: &Subject, start: &[u8]) -> Option<Result<Vec<Finding>>> {
        let name = &subject.name;
        let is_image = binary::is_image(start);
        let is_text = start.len() >= 4 && !start.contains(&0);
        if start.starts_with(binary::archive::MAGIC) || is_image && name.ends_with(".a") {
            Some(self.archive(subject))
        } else if is_image {
            Some(self.image(subject))
        } else if name.ends_with(".pc") {
            Some(pkg_config::check(self.audit, subject))
        } else if start.starts_with(b"#!") && self.audit.store.is_some() {
            Some(self.audit.script(subject))
        } else if is_named_as_library(name) && !is_text {
            Some(Err(Error::new("it is neither ELF nor Mach-O")))
        } else {
            None
        }
    }

    fn image(&self, subject: &Subject) -> Result<Vec<Finding>> {
        let file = self.loader.open(&subject.path)?;
        let image = &file.image;
        let name = &subject.name;
        if !self.loader.fits(image) {
            return Ok(vec![self.wrong_platform(name, image)]);
        }
        let symbols = file.symbols()?;
        let glibc = symbols
            .needed_versions()
            .into_iter()
            .filter_map(|(_, version)| version.strip_prefix("GLIBC_"));
        let minimum =
            glibc.max_by_key(|version| system_version(version)).or(image.min_macos.as_deref());
        let mut findings =
            Vec::from_iter(minimum.and_then(|minimum| self.too_new(subject, minimum, "it")));
        if image.kind == binary::Kind::Other {
            return Ok(findings);
        }
        findings.extend(self.host_references(subject, image));
        if image.os == Os::Darwin {
            findings.extend(self.signature(subject, &file));
            findings.extend(image.refused_run_path().map(|path| repeated_run_path(name, path)));
            findings.extend(dyld::refusal(file.data())?.map(|words| refused_by_dyld(name, &words)));
        } else {
            findings.extend(self.missing_loader(name, image));
        }
        findings.extend(self.load(subject, &file)?);
        Ok(findings)
    }

    fn host_references(&self, subject: &Subject, image: &Image) -> Vec<Finding> {
        let run_paths = image.run_paths.iter().map(|path| ("run path", path));
        let needed = image.needed.iter().map(|needed| ("needed library", &needed.name));
        let loader = image.interpreter.iter().map(|path| ("loader", path));
        let paths = run_paths.chain(needed).chain(loader);
        paths.filter_map(|(role, path)| self.audit.host_reference(subject, role, path)).collect()
    }

    fn missing_loader(&self, name: &str, image: &Image) -> Option<Finding> {
        let loader = image.interpreter.as_ref()?;
        (self.is_this_machine() && !Path::new(loader).exists()).then(|| {
            let problem = format!("its loader `{loader}` is not there");
            Finding::error(FindingKind::MissingLibrary, name, problem)
                .seen_as("No such file or directory, though the program is there")
                .remedy("use a build for this system's C library")
        })
    }

    /// Finds the file's libraries as its loader would, and if all are there, checks its symbols.
    fn load(&self, subject: &Subject, file: &Arc<Loaded>) -> Result<Vec<Finding>> {
        let image = &file.image;
        let name = &subject.name;
        let is_python = name.contains("site-packages/")
            || name.contains(".whl/")
            || name.starts_with("wheel/")
            || is_python_module(file, &subject.path);
        let is_plugin = is_python || subject.hosts == Hosts::Plugin;
        let preloaded = |name: &str| {
            self.by_name
                .get(name)
                .filter(|_| is_plugin && image.kind == binary::Kind::Library)
                .map(PathBuf::from)
        };
        let scope = self.loader.load(&subject.path, file.clone(), &preloaded);
        if !scope.missing.is_empty() {
            let mut seen = HashSet::new();
            let missing = scope.missing.iter().filter(|missing| seen.insert(&missing.name));
            return Ok(missing
                .map(|missing| explain(&self.loader, name, &scope, missing))
                .collect());
        }
        let hosts = |imports: &mut Vec<Import>| {
            let may_host = |(_, host): &&(_, Arc<Loaded>)| {
                is_plugin || subject.hosts == Hosts::Any || host.image.kind == binary::Kind::Program
            };
            let mut supplier = None;
            for (path, host) in self.images.iter().filter(may_host) {
                let Ok(table) = host.symbols() else { continue };
                let before = imports.len();
                imports.retain(|import| import.library.is_some() || !table.defines(import));
                if supplier.is_none() && imports.len() < before {
                    supplier = Some(format!("`{}`", files::name(path)));
                }
            }
            // Every interpreter has the maths library loaded.
            let maths = system::host_candidates("libm.so.6")
                .into_iter()
                .filter(|_| is_plugin && image.os == Os::Linux);
            if let Some(library) = maths.into_iter().find_map(|path| self.loader.open(&path).ok())
                && let Ok(table) = library.symbols()
            {
                imports.retain(|import| !table.defines(import));
            }
            supplier
        };
        symbols::check(&self.loader, &scope, name, is_python, &hosts)
    }

    fn is_this_machine(&self) -> bool {
        self.audit.search.is_for_this_machine()
    }

    fn archive(&self, subject: &Subject) -> Result<Vec<Finding>> {
        let data = binary::map(&subject.path)?;
        let mut images = Vec::new();
        let mut symbols = Vec::new();
        for (_, slice) in binary::slices(&data)? {
            let members = if slice.starts_with(binary::archive::MAGIC) {
                binary::archive::members(slice)?
            } else {
                vec![slice]
            };
            for member in members.into_iter().filter(|member| binary::is_image(member)) {
                images.push(Image::parse(member)?);
                if self.audit.search.platform.os == Os::Linux && subject.target.is_some() {
                    let all = binary::object_symbols(member).unwrap_or_default().into_iter();
                    symbols.extend(all.filter(|(name, _)| {
                        system::NEWER_GLIBC.iter().any(|(newer, _)| newer == name)
                    }));
                }
            }
        }
        if let Some(first) =
            images.first().filter(|_| !images.iter().any(|image| self.loader.fits(image)))
        {
            return Ok(vec![self.wrong_platform(&subject.name, first)]);
        }
        let macos = images
            .iter()
            .filter(|image| self.loader.fits(image))
            .filter_map(|image| image.min_macos.as_deref());
        let glibc = system::NEWER_GLIBC.into_iter().filter(|(name, _)| {
            symbols.contains(&(name, false)) && !symbols.contains(&(name, true))
        });
        let minimum = macos
            .chain(glibc.map(|(_, version)| version))
            .max_by_key(|version| system_version(version));
        Ok(minimum
            .and_then(|minimum| self.too_new(subject, minimum, "an object in it"))
            .into_iter()
            .collect())
    }

    fn wrong_platform(&self, name: &str, image: &Image) -> Finding {
        let wanted = self.audit.search.platform;
        let found = image
            .arch
            .map_or("another processor".into(), |arch| Platform { os: image.os, arch }.to_string());
        let symptom = match (wanted.os, image.os, image.arch) {
            (Os::Darwin, Os::Darwin, Some(Arch::X86_64)) => {
                "`incompatible architecture`, or under Rosetta `illegal hardware instruction`"
            }
            (Os::Darwin, ..) => "`not a mach-o file`, or `bad CPU type in executable`",
            (Os::Linux, ..) => {
                "`Exec format error`, `invalid ELF header`, or `cannot open shared object file`"
            }
        };
        let finding = Finding::error(
            FindingKind::WrongPlatform,
            name,
            format!("it is for {found}, not {wanted}"),
        )
        .seen_as(symptom);
        finding.remedy(format!(
            "use a build for {wanted}; `doctor --platform` examines it for another"
        ))
    }

    fn too_new(&self, subject: &Subject, minimum: &str, who: &str) -> Option<Finding> {
        let os = self.audit.search.platform.os;
        // This machine's own glibc is checked by its symbol versions.
        let target = subject
            .target
            .as_deref()
            .or((os == Os::Darwin || !self.is_this_machine()).then(|| os.baseline()))?;
        let system = os.system_name();
        let symptom = match os {
            Os::Darwin => format!(
                "`built for newer macOS version ({minimum}) than being linked`, \
                 or a missing symbol on an older Mac"
            ),
            Os::Linux => format!("version `GLIBC_{minimum}' not found, on an older system"),
        };
        let finding = Finding::error(
            FindingKind::TooNew,
            &subject.name,
            format!("{who} needs {system} {minimum}, and is meant for {target}"),
        )
        .seen_as(symptom);
        let finding = finding.remedy(format!(
            "build it for {target}, or use it from {system} {minimum} on; \
             a manifest says so with `host.min-os`"
        ));
        let severity = if subject.target.is_some() { Severity::Error } else { Severity::Warning };
        (system_version(minimum) > system_version(target)).then(|| finding.at_most(severity))
    }

    fn signature(&self, subject: &Subject, file: &Loaded) -> Option<Finding> {
        let problem = match signature::verify(&subject.path, file.slice.start as u64, file.data()) {
            Ok(false) if file.image.arch == Some(Arch::Arm64) => "it has no code signature".into(),
            Ok(_) => return None,
            Err(error) => format!("its code signature is broken: {error}"),
        };
        let finding = Finding::error(FindingKind::BadSignature, &subject.name, problem)
            .seen_as("`Killed: 9`, or `code signature invalid`");
        Some(finding.remedy("sign a copy with `codesign -f -s -`, and move it into place"))
    }
}

fn malformed(subject: &Subject, error: &Error) -> Finding {
    let problem = format!("it cannot be read, or is cut short or garbled: {error}");
    Finding::error(FindingKind::Malformed, &subject.name, problem)
        .seen_as("`file too short`, `invalid ELF header`, `not a mach-o file`, or a bus error")
        .remedy("download or build it again")
}

fn repeated_run_path(name: &str, path: &str) -> Finding {
    Finding::error(
        FindingKind::RepeatedRunPath,
        name,
        format!("it has the run path `{path}` twice"),
    )
    .seen_as(format!("duplicate LC_RPATH '{path}', from macOS 15.4"))
    .remedy(
        "drop one with `install_name_tool -delete_rpath`; \
             for conda packages that an earlier mlstore locked, run `mlstore update`",
    )
}

fn refused_by_dyld(name: &str, words: &str) -> Finding {
    Finding::error(FindingKind::RefusedByDyld, name, format!("macOS would not load it: {words}"))
        .seen_as(words)
        .remedy("link it again with a current linker and its usual options, and do not strip it")
}

fn is_python_module(file: &Loaded, path: &Path) -> bool {
    let module = files::name(path).split('.').next().unwrap_or_default();
    let entry = Import { name: format!("PyInit_{module}"), version: None, library: None };
    file.symbols().is_ok_and(|symbols| symbols.defines(&entry))
}
