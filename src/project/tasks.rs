//! Which tasks a name leads to, in which order and in which environments.

use std::collections::BTreeMap;

use super::open::Project;
use super::task::Task;
use crate::error::{Error, Result, bail};
use crate::model::Platform;
use crate::settings::Settings;
use crate::words;

const MAX_DEPTH: usize = 200;

/// A task, with the environment that it runs in.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: String,
    pub environment: String,
    pub task: Task,
}

/// A project's tasks on this machine.
pub struct Tasks {
    by_environment: BTreeMap<String, BTreeMap<String, Task>>,
    chosen: String,
    /// The user has named `chosen`.
    is_named: bool,
}

impl Project {
    pub fn tasks(&self, settings: &Settings) -> Result<Tasks> {
        let mut by_environment = BTreeMap::new();
        for name in self.environments() {
            if self.platforms(name, settings.machine).contains(&settings.machine) {
                by_environment.insert(name.into(), self.file.tasks_in(name, settings.machine));
            }
        }
        let chosen = self.environment(settings)?.into();
        Ok(Tasks { by_environment, chosen, is_named: settings.environment.is_some() })
    }

    /// In any environment.
    pub fn has_task(&self, name: &str, machine: Platform) -> bool {
        let mut tables = self.environments().flat_map(|it| self.file.tables_of(it));
        tables.any(|table| {
            let mut layers = [table].into_iter().chain(table.platform.get(&machine));
            layers.any(|layer| layer.tasks.contains_key(name))
        })
    }
}

impl Tasks {
    /// Each name, with its description or else its command.
    pub fn list(&self) -> BTreeMap<&str, &str> {
        let others = self.by_environment.values().filter(|_| !self.is_named);
        let all = others.chain(self.by_environment.get(&self.chosen)).flatten();
        let pairs = all.map(|(name, task)| {
            (
                name.as_str(),
                if task.description.is_empty() { &*task.run } else { &task.description },
            )
        });
        pairs.collect()
    }

    /// The task and all that it depends on, each once, in the order in which they run.
    pub fn plan(&self, name: &str) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        self.add(self.find(name, &self.chosen, self.is_named)?, &mut Vec::new(), &mut steps)?;
        Ok(steps)
    }

    /// That of `environment`. If it has none, that of the one environment which has.
    fn find(&self, name: &str, environment: &str, is_binding: bool) -> Result<Step> {
        let all = self.by_environment.iter();
        let found = Vec::from_iter(all.filter_map(|(it, tasks)| Some((it, tasks.get(name)?))));
        let places = || words::quoted(found.iter().map(|(place, _)| place));
        let own = found.iter().find(|(place, _)| *place == environment);
        let sole = found.first().filter(|(_, task)| {
            found.len() == 1 || task.environment.is_some() && found.iter().all(|it| it.1 == *task)
        });
        let Some((place, task)) = own.or(sole.filter(|_| !is_binding)) else {
            return Err(match found.first() {
                None => {
                    let error = format!("no environment has a task `{name}` on this platform");
                    self.with_suggestion(Error::new(error), name)
                }
                Some((first, _)) => {
                    Error::new(format!("the task `{name}` is only in {}", places()))
                        .hint(format!("choose one, as in `mlstore run -e {first} {name}`"))
                }
            });
        };
        let environment = task.environment.as_ref().filter(|_| !is_binding).unwrap_or(place);
        Ok(Step { name: name.into(), environment: environment.clone(), task: Task::clone(task) })
    }

    pub fn with_suggestion(&self, error: Error, name: &str) -> Error {
        match &words::nearest(name, self.list().into_keys())[..] {
            [] => error,
            near => error.hint(format!("did you mean the task {}?", words::quoted(near))),
        }
    }

    fn add(&self, step: Step, path: &mut Vec<Step>, steps: &mut Vec<Step>) -> Result<()> {
        if let Some(at) = path.iter().position(|other| *other == step) {
            let names = Vec::from_iter(path[at..].iter().chain([&step]).map(|it| it.name.as_str()));
            bail!(
                "tasks depend on each other in a cycle: {}", names.join(" -> ");
                "take one of them out of `depends-on`"
            );
        } else if path.len() > MAX_DEPTH {
            bail!("tasks depend on each other more than {MAX_DEPTH} deep");
        } else if steps.contains(&step) {
            return Ok(());
        }
        path.push(step.clone());
        for name in &step.task.depends_on {
            let needed = self.find(name, &step.environment, false);
            let failure = format!("the task `{}` depends on `{name}`", step.name);
            self.add(needed.map_err(|error| error.context(failure))?, path, steps)?;
        }
        steps.extend(path.pop());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::ProjectFile;
    use crate::testing::LINUX;

    const FILE: &str = "
        [tasks]
        a = 'a'
        b = { run = 'b', depends-on = ['a'] }
        all = { depends-on = ['b', 'a', 'lint', 'far'] }
        far = { run = 'far', environment = 'y', depends-on = ['a'] }
        round = { depends-on = ['about'] }
        about = { depends-on = ['a', 'round'] }
        lost = { depends-on = ['lintt'] }
        [feature.f]
        tasks.test = 'test'
        [environment.x]
        features = ['f']
        tasks.lint = 'lint'
        [environment.y]
        features = ['f']";

    fn order(name: &str, named: Option<&str>) -> Result<String> {
        let file: ProjectFile = toml::from_str(FILE).unwrap();
        let by_environment = ["default", "x", "y"].map(|it| (it.into(), file.tasks_in(it, LINUX)));
        let chosen = named.unwrap_or("default").into();
        let tasks =
            Tasks { by_environment: by_environment.into(), chosen, is_named: named.is_some() };
        let steps =
            tasks.plan(name)?.into_iter().map(|it| format!("{}@{}", it.name, it.environment));
        Ok(Vec::from_iter(steps).join(" "))
    }

    #[test]
    fn each_task_runs_once_in_its_environment() {
        assert_eq!(order("all", None).unwrap(), "a@default b@default lint@x a@y far@y all@default");
        assert_eq!(order("far", Some("x")).unwrap(), "a@x far@x");
        assert_eq!(order("test", Some("y")).unwrap(), "test@y");
    }

    #[test]
    fn what_cannot_run_is_refused_before_anything_does() {
        let error = |name, named| order(name, named).unwrap_err();
        assert!(error("round", None).to_string().ends_with("round -> about -> round"));
        assert_eq!(error("lost", None).hints(), ["did you mean the task `lint`?"]);
        assert!(error("test", None).to_string().contains("only in `x`, `y`"));
        assert!(error("lint", Some("y")).to_string().contains("only in `x`"));
    }
}
