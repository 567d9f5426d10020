//! One entry of `[tasks]`.

use std::collections::BTreeMap;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{Result, bail};
use crate::model::{Variable, table};

table! {
    Task {
        run: String,
        depends_on: Vec<String>,
        description: String,
        cwd: Option<String>,
        env: BTreeMap<Variable, String>,
        environment: Option<String>,
    }
}

/// A task's table, or only its command.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrittenTask(pub Task);

impl<'de> Deserialize<'de> for WrittenTask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Task;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a command, or a table with `run`")
            }

            fn visit_str<E>(self, run: &str) -> Result<Task, E> {
                Ok(Task { run: run.into(), ..Task::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Task, A::Error> {
                Task::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}

/// Completion scripts hand these names to a shell.
pub(super) fn is_task_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "-_.:+".contains(c))
}

impl Task {
    pub(super) fn check(&self, name: &str, is_environment: impl Fn(&str) -> bool) -> Result<()> {
        if !is_task_name(name) {
            bail!("`{name}` cannot name a task"; "use letters, digits and `-_.:+`");
        } else if self.run.trim().is_empty() && self.depends_on.is_empty() {
            bail!("the task `{name}` has nothing to do"; "give it `run` or `depends-on`");
        } else if let Some(unknown) = self.environment.as_ref().filter(|it| !is_environment(it)) {
            bail!("the task `{name}` names `{unknown}`, which is no environment of the project");
        }
        Ok(())
    }
}
