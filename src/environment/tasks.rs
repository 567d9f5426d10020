//! Running a task after those that it depends on, each in its environment.

use std::ffi::OsString;

use mlstore_store::Store;

use super::assemble::Wanted;
use super::enter::{hand_over, prepare};
use super::task_shell::ShellScript;
use crate::error::{Result, WithContext, bail};
use crate::model::env_table::PROJECT_MARK;
use crate::paths::without_dots;
use crate::project::Project;
use crate::project::tasks::Step;
use crate::report::Reporter;
use crate::settings::Settings;

/// What tasks that were written for pixi read.
const PROJECT_VARIABLE: &str = "PIXI_PROJECT_ROOT";
const ENVIRONMENT_VARIABLE: &str = "PIXI_ENVIRONMENT_NAME";
const START_VARIABLE: &str = "INIT_CWD";

pub struct TaskRun<'a> {
    pub settings: &'a Settings,
    pub store: &'a Store,
    pub project: &'a Project,
    pub wanted: &'a Wanted<'a>,
    pub reporter: &'a dyn Reporter,
    pub pure: bool,
}

impl TaskRun<'_> {
    /// `arguments` are for the last step. Returns the exit status of the first that fails.
    pub fn run(&self, steps: &[Step], arguments: &[OsString]) -> Result<u8> {
        let mut scripts = Vec::new();
        // All are read first, so that a slip in the last does not show after an hour.
        for (at, step @ Step { name, task, .. }) in steps.iter().enumerate() {
            let is_last = at + 1 == steps.len();
            let arguments = if is_last { arguments } else { &[] };
            if task.run.trim().is_empty() && !arguments.is_empty() {
                bail!("the task `{name}` has no command that could take arguments");
            } else if !task.run.trim().is_empty() {
                let folder =
                    self.project.folder.to_string_lossy().replace('$', "\\$").replace('`', "\\`");
                let env = task
                    .env
                    .iter()
                    .map(|(name, it)| (name.as_str(), it.replace(PROJECT_MARK, &folder)));
                let script = ShellScript::parse(&task.run, env.collect(), arguments, is_last);
                scripts
                    .push((step, script.context(|| format!("the task `{name}` cannot be run"))?));
            }
        }
        for (step, script) in scripts {
            if steps.len() > 1 {
                self.reporter.note(&format!("task {}: {}", step.name, step.task.run.trim()));
            }
            if let failure @ 1.. = self.run_step(step, script)? {
                return Ok(failure);
            }
        }
        Ok(0)
    }

    fn run_step(&self, Step { name, environment, task }: &Step, script: ShellScript) -> Result<u8> {
        let Self { settings, store, project, wanted, reporter, pure } = *self;
        let start = std::env::current_dir()?;
        let mut settings = settings.clone();
        // With no name it shares the stamp of a plain `run`.
        if project.environment(&settings)? != environment {
            settings.environment = Some(environment.clone());
        }
        let prepared = prepare(&settings, store, &start, wanted, reporter)?;
        let own: [(&str, OsString); 3] = [
            (PROJECT_VARIABLE, project.folder.clone().into()),
            (ENVIRONMENT_VARIABLE, environment.into()),
            (START_VARIABLE, start.into()),
        ];
        let variables = hand_over(&prepared, own.map(|it| (it.0.into(), it.1)).into(), pure)?;
        let inner = task.cwd.as_deref().unwrap_or(".").replace(PROJECT_MARK, ".");
        let folder = without_dots(&project.folder.join(inner));
        if !folder.is_dir() {
            let folder = folder.display();
            bail!("the task `{name}` starts in `{folder}`, which is no folder"; "check its `cwd`");
        }
        script.run(variables, folder)
    }
}
