//! pixi's manifest, as far as it is read. Each table keeps the keys that are not.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Table, Value};

use crate::error::Result;
use crate::model::Platform;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    #[serde(alias = "project")]
    pub workspace: Option<Workspace>,
    pub feature: BTreeMap<String, Feature>,
    pub environments: BTreeMap<String, WrittenEnvironment>,
    pub package: Table,
    #[serde(flatten)]
    pub default: Feature,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workspace {
    pub channels: Vec<Value>,
    pub platforms: Vec<Value>,
    #[serde(flatten)]
    pub unread: Table,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Feature {
    pub channels: Vec<Value>,
    pub platforms: Option<Vec<Value>>,
    pub system_requirements: Table,
    pub pypi_options: Table,
    pub target: BTreeMap<String, Target>,
    #[serde(flatten)]
    pub common: Target,
}

/// What a feature has for some platforms, or for all.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Target {
    pub dependencies: Table,
    pub host_dependencies: Table,
    pub build_dependencies: Table,
    pub pypi_dependencies: Table,
    pub activation: Table,
    pub tasks: Table,
    #[serde(flatten)]
    pub unread: Table,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an environment is a list of features, or a table")]
pub enum WrittenEnvironment {
    Features(Vec<String>),
    Table(Environment),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Environment {
    pub features: Vec<String>,
    pub no_default_feature: bool,
    #[serde(flatten)]
    pub unread: Table,
}

impl WrittenEnvironment {
    pub fn whole(&self) -> Environment {
        match self {
            Self::Features(names) => Environment { features: names.clone(), ..Default::default() },
            Self::Table(environment) => environment.clone(),
        }
    }
}

impl Feature {
    /// Its tables for the platform, each of which overrides those before it.
    pub fn targets_for(&self, platform: Platform) -> impl Iterator<Item = &Target> {
        let subdir = platform.conda_subdir();
        let selectors = ["unix", subdir.split('-').next().unwrap_or_default(), subdir];
        selectors.into_iter().filter_map(|selector| self.target.get(selector))
    }
}

pub fn strings(value: Option<&Value>) -> Result<Vec<String>> {
    Ok(match value {
        None => Vec::new(),
        Some(Value::String(one)) => vec![one.clone()],
        Some(list) => list.clone().try_into()?,
    })
}
