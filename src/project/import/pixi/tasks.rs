//! pixi's tasks and activation variables, as ours.

use toml::{Table, Value};

use super::manifest::strings;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::Variable;
use crate::model::env_table::{CONDA_MARK, PROJECT_MARK, with_variable};
use crate::project::import::Imported;
use crate::project::task::{Task, is_task_name};

/// Those of pixi's variables that a task gets here too.
const KEPT_VARIABLES: [&str; 2] = ["PIXI_PROJECT_ROOT", "PIXI_ENVIRONMENT_NAME"];

/// `None`, with a line in the report, for one that would not do the same here.
pub fn task(name: &str, written: &Value, report: &mut Imported) -> Option<Value> {
    let converted = convert(name, written, report);
    converted.map_err(|error| report.leave(format!("the task `{name}`: {error}"))).ok()
}

fn convert(name: &str, written: &Value, report: &mut Imported) -> Result<Value> {
    if !is_task_name(name) {
        bail!("its name has more than letters, digits and `-_.:+`");
    }
    let table = match written {
        Value::Table(table) => table.clone(),
        Value::Array(_) => Table::from_iter([("depends-on".into(), written.clone())]),
        _ => Table::from_iter([("cmd".into(), written.clone())]),
    };
    let mut task = Table::new();
    for (key, value) in table {
        let (key, value) = match key.as_str() {
            "cmd" => ("run", command(&value)?.into()),
            "depends-on" | "depends_on" => ("depends-on", dependencies(&value)?.into()),
            "default-environment" => ("environment", value),
            "description" | "cwd" | "env" => (key.as_str(), value),
            "inputs" | "outputs" => {
                report.leave("`inputs` and `outputs`: a task always runs".into());
                continue;
            }
            "clean-env" => {
                report.leave(format!("`clean-env` of the task `{name}`: `run --pure` does that"));
                continue;
            }
            _ => bail!("it has `{key}`"),
        };
        if value.to_string().contains("{{") {
            bail!("it is a template");
        } else if let Some(variable) = lost_variable(&value.to_string()) {
            bail!("it reads `${variable}`, which only pixi sets");
        } else if value.as_array().is_none_or(|list| !list.is_empty()) && value.as_str() != Some("")
        {
            task.insert(key.into(), value);
        }
    }
    if !task.contains_key("run") && !task.contains_key("depends-on") {
        bail!("it does nothing");
    }
    task.clone().try_into::<Task>().map_err(|error| Error::new(error.message()))?;
    Ok(task.get("run").filter(|_| task.len() == 1).cloned().unwrap_or(task.into()))
}

fn lost_variable(text: &str) -> Option<&str> {
    let names = text.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    });
    names.into_iter().find(|name| name.starts_with("PIXI_") && !KEPT_VARIABLES.contains(name))
}

/// pixi joins a list of words, and quotes those that have a space or a bracket.
fn command(value: &Value) -> Result<String> {
    let words = strings(Some(value))?;
    let quoted = |word: String| match value.is_array() && word.contains([' ', '\t', '\n', '[', ']'])
    {
        true => format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")),
        false => word,
    };
    Ok(Vec::from_iter(words.into_iter().map(quoted)).join(" "))
}

fn dependencies(value: &Value) -> Result<Vec<String>> {
    let name = |entry: &Value| {
        let name = entry.as_table().filter(|it| it.len() == 1).and_then(|it| it.get("task"));
        let name = name.unwrap_or(entry).as_str().map(String::from);
        name.context(|| "it gives another task arguments or an environment")
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(name).collect()
}

/// The `[env]` for an `[activation]` table. pixi has a shell expand each value.
pub fn variables(activation: &Table, report: &mut Imported) -> Result<Table> {
    let scripts = strings(activation.get("scripts"))?;
    report.leave_all("the activation scripts", &scripts, "set their variables in `[env]`");
    let written: std::collections::BTreeMap<Variable, String> =
        activation.get("env").cloned().map_or(Ok(Default::default()), Value::try_into)?;
    let mut env = Table::new();
    for (name, value) in &written {
        let name = name.as_str();
        let mut value = value.clone();
        for (other, text) in written.iter().filter(|(other, _)| other.as_str() != name) {
            value = with_variable(&value, other.as_str(), text);
        }
        value = with_variable(&value, "PIXI_PROJECT_ROOT", PROJECT_MARK);
        value = with_variable(&value, "CONDA_PREFIX", CONDA_MARK);
        value = value.replace(&format!("${{{name}:-}}"), &format!("${{{name}}}"));
        if with_variable(&value, name, "").contains(['$', '`']) {
            report.leave(format!("the variable `{name}`: its value needs a shell"));
            continue;
        }
        // As lists, the folders of several features add up.
        let front = with_variable(&value, name, "\0");
        let value = match front.strip_suffix(":\0").filter(|it| !it.contains('\0')) {
            Some(front) => Vec::from_iter(front.split(':').filter(|it| !it.is_empty())).into(),
            None => value.into(),
        };
        env.insert(name.into(), value);
    }
    Ok(env)
}
