//! A project's `[env]`, and what it does to an environment's variables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::Variable;
use super::variables::{INHERITED, Variables};
use crate::error::{Result, bail};

pub const PROJECT_MARK: &str = "{project}";
pub const CONDA_MARK: &str = "{conda}";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a text in quotes, or a list of folders")]
pub enum EnvValue {
    Text(String),
    /// They go in front of a search path.
    Folders(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EnvTable(pub BTreeMap<Variable, EnvValue>);

/// `text` with `value` in place of each `$NAME` and `${NAME}`.
pub fn with_variable(text: &str, name: &str, value: &str) -> String {
    let text = text.replace(&format!("${{{name}}}"), &format!("${name}\0"));
    let reference = format!("${name}");
    let mut parts = text.split(&reference);
    let mut result = parts.next().unwrap_or_default().to_string();
    for rest in parts {
        let is_longer_name = rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        result += if is_longer_name { &reference } else { value };
        result += rest.strip_prefix('\0').unwrap_or(rest);
    }
    result
}

pub fn names_variable(text: &str, name: &str) -> bool {
    with_variable(text, name, "") != with_variable(text, name, "x")
}

impl EnvValue {
    /// What the variable `name` comes to if it is set to `below`, and then to this.
    pub fn over(&self, below: &Self, name: &str) -> Self {
        let text = |value: &Self| match value {
            Self::Text(text) => text.clone(),
            Self::Folders(folders) => [folders, &[format!("${{{name}}}")][..]].concat().join(":"),
        };
        match (self, below) {
            (Self::Folders(own), Self::Folders(below)) => Self::Folders([&own[..], below].concat()),
            _ => Self::Text(with_variable(&text(self), name, &text(below))),
        }
    }

    /// Its text, unless it adds to what the variable holds.
    fn replacement(&self, name: &str) -> Option<&str> {
        match self {
            Self::Text(text) if !names_variable(text, name) => Some(text),
            _ => None,
        }
    }

    fn texts(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Folders(folders) => folders,
        }
    }
}

impl EnvTable {
    pub fn check(&self) -> Result<()> {
        for (name, value) in &self.0 {
            let name = name.as_str();
            if value.texts().iter().any(|text| text.contains(&format!("${{{name}:"))) {
                bail!(
                    "`[env]` expands no `${{{name}:…}}`";
                    "write `${name}`, or a list of folders"
                );
            }
            let is_wrong =
                |it: &&String| it.is_empty() || it.contains(':') || names_variable(it, name);
            if let (EnvValue::Folders(_), Some(entry)) =
                (value, value.texts().iter().find(is_wrong))
            {
                bail!(
                    "`{name}` in `[env]` lists `{entry}`, which is not one folder";
                    "give each folder by itself; what the variable held follows them"
                );
            }
        }
        Ok(())
    }

    pub fn names_project(&self) -> bool {
        self.0.values().flat_map(EnvValue::texts).any(|text| text.contains(PROJECT_MARK))
    }

    /// What follows each `{project}/`.
    pub fn project_paths(&self) -> impl Iterator<Item = &str> {
        let texts = self.0.values().flat_map(EnvValue::texts);
        let ends = texts.flat_map(|text| text.split(PROJECT_MARK).skip(1));
        ends.filter_map(|end| end.strip_prefix('/')?.split(':').next())
    }

    /// The variables in which nothing else has a say.
    pub fn settled(&self) -> BTreeMap<String, String> {
        let all = self.0.iter().map(|(name, value)| (name.to_string(), value));
        all.filter_map(|(name, it)| Some((name.clone(), it.replacement(&name)?.into()))).collect()
    }

    /// It comes after all else. `project` is the project's folder.
    pub fn apply(&self, variables: &mut Variables, project: &str) -> Result<()> {
        let conda = variables.values.get("CONDA_PREFIX").cloned();
        let filled = |text: &str| match &conda {
            None if text.contains(CONDA_MARK) => {
                bail!("`[env]` has `{CONDA_MARK}`, and the environment has no conda packages")
            }
            _ => Ok(text
                .replace(CONDA_MARK, conda.as_deref().unwrap_or_default())
                .replace(PROJECT_MARK, project)),
        };
        for (name, value) in &self.0 {
            let name = name.to_string();
            if let Some(text) = value.replacement(&name) {
                variables.values.insert(name, filled(text)?);
            } else if let EnvValue::Text(text) = value {
                extend(variables, name.clone(), &filled(&with_variable(text, &name, INHERITED))?);
            } else {
                let folders = value.texts().iter().map(|it| filled(it)).collect::<Result<_>>()?;
                put_in_front(variables, name, folders);
            }
        }
        Ok(())
    }
}

fn put_in_front(variables: &mut Variables, name: String, folders: Vec<String>) {
    if !folders.is_empty() {
        variables.search.entry(name).or_default().splice(..0, folders);
    }
}

/// In `template`, `INHERITED` stands for what the variable would hold without it.
fn extend(variables: &mut Variables, name: String, mut template: &str) {
    if let Some(colon) = template.find(&format!(":{INHERITED}")) {
        let folders = template[..colon].split(':').filter(|it| !it.is_empty()).map(String::from);
        put_in_front(variables, name.clone(), folders.collect());
        template = &template[colon + 1..];
    }
    if template == INHERITED {
        return;
    }
    let old = variables.values.get(&name);
    let inheriting = variables.inheriting.get(&name).or(old).map_or(INHERITED, String::as_str);
    let inheriting = template.replace(INHERITED, inheriting);
    // An empty entry of a search path would mean the current folder.
    let alone = template.replace(INHERITED, old.map_or("", String::as_str));
    variables.values.insert(name.clone(), alone.trim_matches([':', ' ']).into());
    if inheriting.contains(INHERITED) {
        variables.inheriting.insert(name, inheriting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_adds_to_what_the_one_below_has_added() {
        let text = |text: &str| EnvValue::Text(text.into());
        let list = EnvValue::Folders(vec!["/a".into()]);
        assert_eq!(text("$V -g").over(&text("$V -O2"), "V"), text("$V -O2 -g"));
        assert_eq!(list.over(&text("/b:$V"), "V"), text("/a:/b:$V"));
        assert_eq!(text("$V:/b").over(&list, "V"), text("/a:${V}:/b"));
        assert_eq!(text("own").over(&list, "V"), text("own"));
    }

    /// What `V` becomes. If it is a search path, a package has put `/package` on it.
    fn outcome(setting: &str, inherited: Option<&str>) -> String {
        let table: EnvTable = toml::from_str(&format!("V = {setting}")).unwrap();
        let mut variables = Variables::default();
        if setting.contains('/') {
            variables.search.insert("V".into(), vec!["/package".into()]);
        }
        table.apply(&mut variables, "/p").unwrap();
        variables.over(|_| inherited.map(Into::into))["V"].display().to_string()
    }

    #[test]
    fn a_list_and_a_value_that_names_itself_keep_what_the_variable_held() {
        for setting in ["['{project}/a', '/b']", "'{project}/a:/b:$V'", "'/p/a:/b:${V}'"] {
            assert_eq!(outcome(setting, Some("/usr")), "/p/a:/b:/package:/usr");
        }
        assert_eq!(outcome("'/a:$V:/z'", Some("/usr")), "/a:/package:/usr:/z");
        assert_eq!(outcome("'$V:/z'", None), "/package:/z");
        assert_eq!(outcome("'$V -O2'", Some("-g")), "-g -O2");
        assert_eq!(outcome("'$V -O2'", None), "-O2");
        assert_eq!(outcome("'$VERY $HOME'", Some("old")), "$VERY $HOME");
    }
}
