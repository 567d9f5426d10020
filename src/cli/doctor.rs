use std::path::{Path, PathBuf};

use mlstore_store::{Scratch, Tree, files};
use serde_json::json;

use super::{App, output};
use crate::audit::{self, Audit, Finding, Hosts, Kind, Search, Severity, Subject, System};
use crate::error::{Context, Result, bail};
use crate::manifest::{Download, Os, Platform, WheelTag};
use crate::{fetch, settings, words};

/// Say whether binaries will load, and if not, why; with no PATH, check this machine
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mlstore doctor .venv\n  mlstore doctor /opt/homebrew/lib/libzstd.dylib --platform darwin-arm64"
)]
pub struct Doctor {
    /// Files, folders, wheels or archives. Name a plugin together with its host
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where they are to run; by default, what a wheel's name says, else this machine
    #[arg(long)]
    platform: Option<Platform>,
    /// The oldest macOS or glibc that they are to run on
    #[arg(long, value_name = "VERSION")]
    min_os: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(&self, app: &App) -> Result<u8> {
        let (findings, examined) =
            if self.paths.is_empty() { (of_machine(app), 0) } else { self.of_files(app)? };
        let count =
            |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
        if self.json {
            output::json(
                &json!({ "examined": examined, "errors": errors, "warnings": warnings, "findings": findings }),
            )?;
        } else {
            for finding in &findings {
                match finding.severity {
                    Severity::Note if self.paths.is_empty() => {
                        output::line(format!("ok {}: {}", finding.file, finding.problem))?
                    }
                    Severity::Note => {}
                    _ => output::line(finding)?,
                }
            }
            let what = if self.paths.is_empty() {
                "this machine".into()
            } else {
                words::count(examined, "file")
            };
            app.reporter.note(&format!(
                "examined {what}: {}, {}",
                words::count(errors, "error"),
                words::count(warnings, "warning")
            ));
        }
        Ok((errors > 0).into())
    }

    fn of_files(&self, app: &App) -> Result<(Vec<Finding>, usize)> {
        let (mut subjects, mut archives) = (Vec::new(), Vec::new());
        for path in &self.paths {
            let is_file = fs_err::metadata(path)?.is_file();
            if is_file && Download::names_archive(files::name(path)) {
                archives.push(path.as_path());
                continue;
            }
            // What cannot be listed is not the loader's problem.
            let found = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten();
            for item in found.filter(|item| item.file_type().is_file() || is_file) {
                let name = item.path().display().to_string();
                subjects.push(Subject {
                    path: std::path::absolute(item.path())?,
                    name,
                    hosts: Hosts::Any,
                    target: self.min_os.clone(),
                });
            }
        }
        let unpacked = (!archives.is_empty())
            .then(|| self.unpack(app, &archives, &mut subjects))
            .transpose()?;
        let of_wheel =
            archives.iter().find_map(|path| WheelTag::best_guess(files::name(path))?.platform);
        let platform = self.platform.or(of_wheel).unwrap_or(Platform::HOST);
        let folders = |name| {
            settings::path(name)
                .map(|list| std::env::split_paths(&list).collect())
                .unwrap_or_default()
        };
        let fallback_path = if platform.os == Os::Darwin {
            folders("DYLD_FALLBACK_LIBRARY_PATH")
        } else {
            Vec::new()
        };
        let search = Search {
            platform,
            system: System::All,
            library_path: folders(platform.os.loader_variable()),
            fallback_path,
        };
        let (mut findings, examined) =
            Audit { search, neighbours: Vec::new(), store: None }.examine(&subjects);
        if examined == 0 && self.paths.iter().all(|path| path.is_file()) && archives.is_empty() {
            bail!("there is no ELF, Mach-O, static library or `.pc` file here"; "for a script, name its interpreter or its folder");
        }
        if examined == 0 {
            app.reporter.warn("there is no binary or `.pc` file here, so nothing was examined");
        }
        findings.extend(
            audit::duplicates(subjects.into_iter().map(|subject| subject.path))
                .into_iter()
                .map(|finding| finding.at_most(Severity::Warning)),
        );
        if let Some(folder) = unpacked.map(|scratch| format!("{}/files/", scratch.path().display()))
        {
            let texts = findings
                .iter_mut()
                .flat_map(|finding| [&mut finding.file, &mut finding.problem, &mut finding.remedy]);
            texts.for_each(|text| *text = text.replace(&folder, ""));
        }
        Ok((findings, examined))
    }

    /// All into one folder, as wheels are when installed.
    fn unpack(
        &self,
        app: &App,
        archives: &[&Path],
        subjects: &mut Vec<Subject>,
    ) -> Result<Scratch> {
        let (scratch, staging, mut all) =
            (app.store.scratch()?, app.store.stage()?, Tree::default());
        let root = scratch.path().join("files");
        for archive in archives {
            let tree = fetch::unpack(archive, &staging)?
                .context(|| format!("`{}` is not an archive", archive.display()))?;
            let target =
                self.min_os.clone().or_else(|| WheelTag::best_guess(files::name(archive))?.min_os);
            for (path, _) in tree.files() {
                subjects.push(Subject {
                    path: root.join(path),
                    name: format!("{}/{path}", files::name(archive)),
                    hosts: Hosts::Any,
                    target: target.clone(),
                });
            }
            tree.into_iter().try_for_each(|(path, entry)| all.insert(path, entry).map(drop))?;
        }
        staging.check_out(&all, &root, mlstore_store::relocate::PLACEHOLDER)?;
        Ok(scratch)
    }
}

fn of_machine(app: &App) -> Vec<Finding> {
    let scratch = app.store.scratch().map_err(crate::error::Error::from);
    let mut findings = audit::check_machine(
        app.settings,
        app.store.home(),
        scratch.as_ref().map(Scratch::path).map_err(Clone::clone),
    );
    for (address, health) in app.caches.health() {
        let subject = format!("cache {address}");
        findings.push(match health {
            Ok(keys) => Finding::error(
                Kind::Machine,
                subject,
                format!("it answers, with {} trusted", words::count(keys, "key")),
            )
            .at_most(Severity::Note),
            Err(error) => Finding::error(Kind::Machine, subject, &error)
                .seen_as("packages are built, not pulled")
                .remedy(error.hints().join("; ")),
        });
    }
    findings
}
