//! uv's settings for building one distribution. uv reads them only for builds of its own.

use std::collections::BTreeMap;

use toml::{Table, Value};

use crate::error::{Result, WithContext};
use crate::model::{Distribution, Requirement, Variable};

/// The build passes this JSON on to the back end.
const CONFIG_SETTINGS: &str = "MLSTORE_CONFIG_SETTINGS";

#[derive(Default)]
pub struct BuildSettings {
    pub requirements: Vec<String>,
    /// These must have the versions that the environment has.
    pub matched: Vec<Distribution>,
    pub constraints: Vec<String>,
    /// It is built with all that the environment has.
    pub is_unisolated: bool,
    pub env: BTreeMap<Variable, String>,
}

impl BuildSettings {
    pub fn of(name: &Distribution, settings: &Table) -> Result<Self> {
        let is_it = |text: &str| text.parse().is_ok_and(|other: Distribution| other == *name);
        let own = |key: &str| {
            let table = settings.get(key)?.as_table()?;
            table.iter().find_map(|(other, value)| is_it(other).then_some(value))
        };
        let items =
            |list: Option<&'_ Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
        let strings = |key| {
            Vec::from_iter(
                items(settings.get(key)).iter().filter_map(|it| Some(it.as_str()?.to_string())),
            )
        };
        let mut found = Self {
            constraints: strings("build-constraint-dependencies"),
            is_unisolated: settings.get("no-build-isolation") == Some(&true.into())
                || strings("no-build-isolation-package").iter().any(|other| is_it(other)),
            ..Self::default()
        };
        for item in items(own("extra-build-dependencies")) {
            let Some(text) = item.get("requirement").unwrap_or(&item).as_str() else { continue };
            if item.get("match-runtime") == Some(&true.into()) {
                found.matched.push(text.parse::<Requirement>()?.name);
            }
            found.requirements.push(text.into());
        }
        if let Some(variables) = own("extra-build-variables") {
            found.env = variables.clone().try_into().context(|| "uv's `extra-build-variables`")?;
        }
        let tables = [settings.get("config-settings"), own("config-settings-package")];
        let config =
            BTreeMap::from_iter(tables.into_iter().filter_map(|it| it?.as_table()).flatten());
        if !config.is_empty() {
            found.env.insert(CONFIG_SETTINGS.parse()?, serde_json::to_string(&config)?);
        }
        Ok(found)
    }
}

#[test]
fn a_distribution_gets_the_general_settings_and_its_own() {
    let settings = "config-settings = { a = '1', b = '2' }
        config-settings-package = { My_Ext = { b = ['3'] }, other = { c = '4' } }
        extra-build-dependencies.my-ext = ['c<3', { requirement = 'd', match-runtime = true }]
        no-build-isolation-package = ['other']";
    let found = BuildSettings::of(&"my-ext".parse().unwrap(), &settings.parse().unwrap()).unwrap();
    assert_eq!(found.env.into_values().next().unwrap(), r#"{"a":"1","b":["3"]}"#);
    assert_eq!(
        (found.requirements, found.matched[0].to_string()),
        (vec!["c<3".into(), "d".into()], "d".into())
    );
    assert!(!found.is_unisolated);
}
