//! `.mlstore/NAME`: a path in the project that stays the same while the lock changes, for editors
//! and Jupyter kernels.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use mlstore_store::files;

use super::syntax::Dialect;
use crate::error::{Result, bail};
use crate::model::{Os, Variables};
use crate::project::PLACES_FOLDER;
use crate::project::Project;
use crate::settings::Settings;

/// The first argument with which the place's Python has mlstore enter its environment.
pub const PYTHON_COMMAND: &str = "__python";
/// Names the place's Python to the real one.
const PYTHON_VARIABLE: &str = "MLSTORE_PYTHON";
/// A running Python names itself here, so that its workers get its packages and not a newer lock's.
/// The path follows the id of the Jupyter server, if any, so that a new kernel does get those.
pub const RUNNING_VARIABLE: &str = "MLSTORE_RUNNING_PYTHON";
const LAUNCHERS: [&str; 2] = ["python", "python3"];
/// macOS takes no script as the interpreter of a `#!` line, which is where tools write
/// `sys.executable`. So on a Mac each launcher is a copy of mlstore, which only starts this script.
const HIDDEN_SCRIPT: &str = ".launch";

pub struct Place<'a> {
    project: &'a Project,
    name: &'a str,
    pub folder: PathBuf,
}

impl<'a> Place<'a> {
    /// A script has none.
    pub fn of(project: &'a Project, settings: &'a Settings) -> Result<Option<Self>> {
        let name = project.environment(settings)?;
        let folder = project.folder.join(PLACES_FOLDER).join(name);
        Ok((!project.is_script()).then_some(Self { project, name, folder }))
    }

    /// Shows there the joined `python`, else the project's conda set. A project that cannot be
    /// written does without.
    pub fn update(
        &self,
        python: Option<&Path>,
        conda: Option<&Path>,
        variables: &mut Variables,
        settings: &Settings,
    ) {
        match self.write(python, python.or(conda), variables, settings) {
            Ok(()) if python.is_some() => {
                let launcher = self.folder.join("bin/python").display().to_string();
                variables.values.insert(PYTHON_VARIABLE.into(), launcher);
            }
            Ok(()) => {}
            Err(error) => tracing::debug!("`{}` is not kept: {error}", self.folder.display()),
        }
    }

    fn write(
        &self,
        python: Option<&Path>,
        prefix: Option<&Path>,
        variables: &Variables,
        settings: &Settings,
    ) -> Result<()> {
        let top = self.project.folder.join(PLACES_FOLDER);
        let programs = self.folder.join("bin");
        for folder in [&top, &self.folder, &programs] {
            // A repository can bring a link of that name.
            if folder.is_symlink() {
                bail!("`{}` is a link", folder.display());
            }
            files::create_folder(folder)?;
        }
        if !top.join(".gitignore").exists() {
            files::write_unflushed(&top.join(".gitignore"), b"*\n")?;
        }
        link_all(prefix, &self.folder, &["bin"])?;
        link_all(prefix.map(|prefix| prefix.join("bin")).as_deref(), &programs, &LAUNCHERS)?;
        let launchers = LAUNCHERS.map(|name| programs.join(name));
        let hidden_script = [programs.join(HIDDEN_SCRIPT)];
        let Some(python) = python else {
            return Ok(launchers
                .iter()
                .chain(&hidden_script)
                .try_for_each(|it| files::remove(it))?);
        };
        let is_mac = settings.machine.os == Os::Darwin;
        let scripts = if is_mac { &hidden_script[..] } else { &launchers };
        let text = self.launcher(&python.join("bin/python"), variables, settings)?;
        for path in scripts {
            let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
            let is_older = changed(path) < changed(&self.project.lock_path());
            if is_older || std::fs::read(path).ok().as_ref() != Some(&text) {
                files::draft(path, &text, 0o755)?.persist(path)?;
            }
        }
        launchers.iter().filter(|_| is_mac).try_for_each(|path| copy_this_program(path))
    }

    /// Outside the environment it goes through mlstore, and so has the variables and the current
    /// lock. It finds its project from its own place, which a copy of the project has too.
    fn launcher(
        &self,
        python: &Path,
        variables: &Variables,
        settings: &Settings,
    ) -> Result<Vec<u8>> {
        let quote = |path: &Path| String::from_utf8(Dialect::Bash.quote(path));
        let python = quote(python)?;
        let programs = quote(&self.folder.join("bin"))?;
        let program = quote(&std::env::current_exe()?)?;
        let home = quote(&std::path::absolute(&settings.home)?)?;
        let project = quote(&self.project.folder)?;
        // macOS takes this variable away from its own shell.
        let loader = Os::Darwin.loader_variable();
        let restore = match variables.folders(loader) {
            [] => String::new(),
            folders => format!("{loader}={} ", quote(folders.join(":").as_ref())?),
        };
        let name = self.name;
        let script = format!(
            "#!/bin/sh\n\
             bin=${{0%/*}}; project=$bin/../../..\n\
             [ -e \"$bin/../../../mlstore.toml\" ] || {{ bin={programs}; project={project}; }}\n\
             if [ \"${{{PYTHON_VARIABLE}-}}\" -ef \"$bin/python\" ]; then\n  \
             running=${{{RUNNING_VARIABLE}-}}; running=${{running#\"${{JPY_PARENT_PID-}}:\"}}\n  \
             [ ! -x \"$running\" ] || {restore}exec \"$running\" \"$@\"\n  \
             [ ! -x {python} ] || [ \"$project/mlstore.lock\" -nt \"$0\" ] || \
             {restore}exec {python} \"$@\"\n\
             fi\n\
             program={program}\n\
             [ -x \"$program\" ] || program=mlstore\n\
             MLSTORE_HOME={home} exec \"$program\" {PYTHON_COMMAND} \"$project\" {name} \"$@\"\n"
        );
        Ok(script.into())
    }
}

/// A Mac's disk makes it a clone, which takes no room.
fn copy_this_program(path: &Path) -> Result<()> {
    let program = std::env::current_exe()?;
    let size = |path: &Path| path.metadata().map(|found| found.len()).ok();
    if size(path) != size(&program) {
        let folder = tempfile::tempdir_in(path.with_file_name(""))?;
        fs_err::copy(program, folder.path().join("copy"))?;
        fs_err::rename(folder.path().join("copy"), path)?;
    }
    Ok(())
}

/// The command that this process must become, if it was started as a project's Python on a Mac.
pub fn as_launcher() -> Option<Command> {
    let program = std::env::current_exe().ok()?.canonicalize().ok()?;
    LAUNCHERS.contains(&files::name(&program)).then(|| {
        let mut command = Command::new("/bin/sh");
        command.arg(program.with_file_name(HIDDEN_SCRIPT)).args(std::env::args_os().skip(1));
        command
    })
}

/// Gives `folder` a link to each entry of `target` but those named in `except`, and no other link.
fn link_all(target: Option<&Path>, folder: &Path, except: &[&str]) -> Result<()> {
    let entries = target.map(files::list).transpose()?.unwrap_or_default();
    let mut wanted: BTreeSet<_> = entries.into_iter().collect();
    wanted.retain(|path| !except.contains(&files::name(path)));
    for link in files::list(folder)? {
        if std::fs::read_link(&link).is_ok_and(|target| !wanted.remove(&target)) {
            files::remove(&link)?;
        }
    }
    for target in wanted {
        let link = folder.join(files::name(&target));
        // Another mlstore may be doing the same, and a file of the user's stays.
        if link.symlink_metadata().is_err() {
            fs_err::os::unix::fs::symlink(target, link)?;
        }
    }
    Ok(())
}
