//! The audit, for files that are not in the store.

use std::path::{Path, PathBuf};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Record, Scratch, Tree, files};

use crate::audit::{self, Audit, Finding, Hosts, Search, Severity, Subject, System};
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::model::{Download, Id, Os, Platform};
use crate::python::WheelTag;
use crate::{archive, plan, settings};

pub struct Examination<'a> {
    pub context: &'a Context<'a>,
    /// By default, what the name of a wheel or a package says, else this machine.
    pub platform: Option<Platform>,
    /// By default, what the name of a wheel or the manifest of a package says.
    pub min_os: Option<String>,
}

impl Examination<'_> {
    /// `paths` are files, folders or archives. Also returns how many files were examined.
    pub fn run(&self, paths: &[PathBuf]) -> Result<(Vec<Finding>, usize)> {
        let mut subjects = Vec::new();
        let mut archives = Vec::new();
        for path in paths {
            let Some(found) = files::optional(fs_err::metadata(path))? else {
                bail!(
                    "there is no file or folder `{}`", path.display();
                    "`doctor` takes paths; for a package, run \
                     `mlstore doctor $(mlstore build SPEC)`"
                );
            };
            if found.is_file() && Download::names_archive(files::name(path)) {
                archives.push(path.as_path());
            } else {
                self.list(path, &mut subjects)?;
            }
        }
        let unpacked =
            (!archives.is_empty()).then(|| self.unpack(&archives, &mut subjects)).transpose()?;
        let audit =
            Audit { search: self.search(paths, &archives)?, neighbours: Vec::new(), store: None };
        let (mut findings, examined) = audit.examine(&subjects)?;
        if examined == 0 && archives.is_empty() && paths.iter().all(|path| path.is_file()) {
            bail!(
                "there is no ELF, Mach-O, static library or `.pc` file here";
                "for a script, name its interpreter or its folder"
            );
        } else if examined == 0 {
            self.context
                .reporter
                .warn("there is no binary or `.pc` file here, so nothing was examined");
        }
        let duplicates = audit::duplicates(subjects.into_iter().map(|subject| subject.path));
        findings.extend(duplicates.into_iter().map(|finding| finding.at_most(Severity::Warning)));

        // The user has never heard of the folder that the archives were unpacked in.
        if let Some(scratch) = unpacked {
            let folder = format!("{}/files/", scratch.path().display());
            for finding in &mut findings {
                for text in [&mut finding.file, &mut finding.problem, &mut finding.remedy] {
                    *text = text.replace(&folder, "");
                }
            }
        }
        Ok((findings, examined))
    }

    fn list(&self, path: &Path, subjects: &mut Vec<Subject>) -> Result<()> {
        let is_file = path.is_file();
        let of_package = self.package_at(path)?.and_then(|record| {
            plan::load_recipe(&self.context.store, &record.key)?.manifest.host.min_os
        });
        let target = self.min_os.clone().or(of_package);
        // What cannot be listed is not the loader's problem.
        let found = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten();
        for item in found.filter(|item| item.file_type().is_file() || is_file) {
            subjects.push(Subject {
                path: std::path::absolute(item.path())?,
                name: item.path().display().to_string(),
                hosts: Hosts::Any,
                target: target.clone(),
            });
        }
        Ok(())
    }

    fn wheel_tag(&self, archive: &Path) -> Option<WheelTag> {
        WheelTag::best_guess(files::name(archive), self.context.settings.machine)
    }

    /// The package of the store that `path` lies in.
    fn package_at(&self, path: &Path) -> Result<Option<Record>> {
        let store = &self.context.store;
        let path = fs_err::canonicalize(path)?;
        if !path.starts_with(store.path()) {
            return Ok(None);
        }
        let records = store.records()?;
        Ok(records.into_iter().find(|record| path.starts_with(store.prefix(&record.prefix))))
    }

    fn search(&self, paths: &[PathBuf], archives: &[&Path]) -> Result<Search> {
        let machine = self.context.settings.machine;
        let of_wheel = archives.iter().find_map(|path| self.wheel_tag(path)?.platform);
        let package = paths.first().map(|path| self.package_at(path)).transpose()?.flatten();
        let of_package = package.and_then(|record| Some(record.spec.parse::<Id>().ok()?.platform));
        let platform = self.platform.or(of_wheel).or(of_package).unwrap_or(machine);
        let folders = |name| {
            settings::path(name).map_or(Vec::new(), |list| std::env::split_paths(&list).collect())
        };
        let mut search = Search::new(platform, machine, System::All);
        search.library_path = folders(platform.os.loader_variable());
        if platform.os == Os::Darwin {
            search.fallback_path = folders("DYLD_FALLBACK_LIBRARY_PATH");
        }
        Ok(search)
    }

    /// All into one folder, as wheels are when installed.
    fn unpack(&self, archives: &[&Path], subjects: &mut Vec<Subject>) -> Result<Scratch> {
        let scratch = self.context.store.scratch()?;
        let staging = self.context.store.stage()?;
        let root = scratch.path().join("files");
        let mut joined = Tree::default();
        for file in archives {
            let tree = archive::unpack(file, &staging)?
                .context(|| format!("`{}` is not an archive", file.display()))?;
            let target = self.min_os.clone().or_else(|| self.wheel_tag(file)?.min_os);
            for (path, _) in tree.files() {
                subjects.push(Subject {
                    path: root.join(path),
                    name: format!("{}/{path}", files::name(file)),
                    hosts: Hosts::Any,
                    target: target.clone(),
                });
            }
            for (path, entry) in tree {
                joined.insert(path, entry)?;
            }
        }
        staging.check_out(&joined, &root, PLACEHOLDER)?;
        Ok(scratch)
    }
}
