//! pixi's environments. pixi joins an environment's features, where we lay each over the last. So
//! where that would lose something, the environment gets the joined value in a table of its own.

use toml::{Table, Value};

use super::layer::{entry, set};
use super::manifest::{Environment, Feature, Manifest, strings};
use super::packages::implies;
use crate::error::{Result, WithContext};
use crate::model::{Platform, system_version};
use crate::project::file::{DEFAULT_ENVIRONMENT, List};
use crate::project::import::Imported;
use crate::project::import::environment::usable_channel;

/// The feature with which an environment does without the top level.
const WITHOUT_DEFAULT: &str = "no-default-feature";
const CONDA_FORGE: &str = "conda-forge";

/// Those of pixi's list that mlstore has, without those of other systems.
pub fn platforms(listed: &[Value], report: &mut Imported) -> Vec<Platform> {
    let of_subdir =
        |it: &Value| Platform::ALL.into_iter().find(|own| it.as_str() == Some(own.conda_subdir()));
    let others = listed.iter().filter(|it| of_subdir(it).is_none());
    let others =
        Vec::from_iter(others.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from)));
    report.leave_all("the platforms", &others, "mlstore has none of that name");
    listed.iter().filter_map(of_subdir).collect()
}

/// In order of priority. Empty if conda-forge is the only one.
pub fn channels<'a>(listed: impl Iterator<Item = &'a Value>, report: &mut Imported) -> Vec<String> {
    let mut listed = Vec::from_iter(listed);
    listed.sort_by_key(|it| {
        std::cmp::Reverse(it.get("priority").and_then(Value::as_integer).unwrap_or(0))
    });
    let mut channels = Vec::new();
    for name in listed.iter().filter_map(|it| it.get("channel").unwrap_or(it).as_str()) {
        let name = usable_channel(report, name).unwrap_or(CONDA_FORGE.into());
        channels.extend((!channels.contains(&name)).then_some(name));
    }
    if channels == [CONDA_FORGE] { Vec::new() } else { channels }
}

/// Adds the environment to `file`, which has the top level and the features.
pub fn add(
    file: &mut Table,
    name: &str,
    environment: &Environment,
    manifest: &Manifest,
    all_platforms: &[Platform],
    report: &mut Imported,
) -> Result<()> {
    let find =
        |it: &String| manifest.feature.get(it).context(|| format!("there is no feature `{it}`"));
    let features: Vec<&Feature> = environment.features.iter().map(find).collect::<Result<_>>()?;
    if !environment.unread.is_empty() {
        let keys = Vec::from_iter(environment.unread.keys().cloned());
        report.leave_all("the settings", &keys, "each environment is solved by itself");
    }
    let mut own = Table::new();
    let mut own_platforms = all_platforms.to_vec();
    for listed in features.iter().filter_map(|feature| feature.platforms.as_ref()) {
        let allowed = platforms(listed, report);
        own_platforms.retain(|platform| allowed.contains(platform));
    }
    if own_platforms.is_empty() {
        report
            .leave(format!("the environment `{name}`: it is for none of the project's platforms"));
        return Ok(());
    } else if own_platforms != all_platforms {
        set(
            &mut own,
            &["platforms"],
            Vec::from_iter(own_platforms.iter().map(Platform::to_string)),
        );
    }
    let of_workspace = || manifest.workspace.iter().flat_map(|workspace| &workspace.channels);
    let joined =
        channels(features.iter().flat_map(|it| &it.channels).chain(of_workspace()), report);
    if joined != channels(of_workspace(), report) {
        set(&mut own, &["conda", "channels"], joined);
    }

    // To pixi the first feature counts most, and to us the last.
    let mut names = Vec::from_iter(environment.features.iter().rev().cloned());
    let mut tables = Vec::from_iter(
        names.iter().filter_map(|it| file.get("feature")?.get(it)?.as_table().cloned()),
    );
    if environment.no_default_feature {
        let unset = vec!["conda.packages", "python", "env", "tasks", "host.cuda"];
        set(file, &["feature", WITHOUT_DEFAULT, "unset"], unset);
        names.insert(0, WITHOUT_DEFAULT.into());
    } else {
        tables.insert(0, file.clone());
    }
    for list in [List::Conda, List::Pypi] {
        let lost = Vec::from_iter(own_platforms.iter().map(|it| lost_entries(&tables, list, *it)));
        if lost.iter().all(|entries| *entries == lost[0]) {
            set(&mut own, list.key(), lost[0].clone());
            continue;
        }
        for (platform, entries) in own_platforms.iter().zip(lost) {
            set(&mut own, &[&["platform", &platform.to_string()], list.key()].concat(), entries);
        }
    }
    let indexes = Vec::from_iter(
        tables.iter().rev().filter_map(|it| it.get("python")?.get("index")?.as_array().cloned()),
    );
    if indexes.len() > 1 {
        set(&mut own, &["python", "index"], indexes.concat());
    }
    keep_highest(&tables, &["host", "cuda"], &mut own);
    for platform in &own_platforms {
        keep_highest(&tables, &["platform", &platform.to_string(), "host", "min-os"], &mut own);
    }
    // That table takes nothing but features.
    if name == DEFAULT_ENVIRONMENT && !own.is_empty() {
        set(file, &["feature", name], std::mem::take(&mut own));
        names.push(name.into());
    }
    set(&mut own, &["features"], names);
    if name != DEFAULT_ENVIRONMENT || !own.is_empty() {
        *entry(file, &["environment", name]) = own.into();
    }
    Ok(())
}

/// Gives `own` the highest version that `tables` have at `key`, unless the last has it.
fn keep_highest(tables: &[Table], key: &[&str], own: &mut Table) {
    let versions = Vec::from_iter(tables.iter().filter_map(|table| {
        key[1..].iter().try_fold(table.get(key[0])?, |inner, key| inner.get(key))?.as_str()
    }));
    let highest = versions.iter().max_by_key(|version| system_version(version));
    if let Some(version) = highest.filter(|_| highest != versions.last()) {
        set(own, key, *version);
    }
}

/// Each entry of the packages for which the last of `tables` that names them does not say it all.
fn lost_entries(tables: &[Table], list: List, platform: Platform) -> Vec<String> {
    let listed = |table: Option<&Value>| {
        let value =
            table.and_then(|it| list.key().iter().try_fold(it, |inner, key| inner.get(key)));
        strings(value).unwrap_or_default()
    };
    let mut all = Vec::new();
    for table in tables.iter().cloned().map(Value::Table) {
        let own = listed(table.get("platform").and_then(|it| it.get(platform.to_string())));
        let mut common = listed(Some(&table));
        common.retain(|entry| !own.iter().any(|other| list.is_same_package(entry, other)));
        all.extend([common, own].concat());
    }
    let mut lost = Vec::new();
    for entry in &all {
        let same = Vec::from_iter(all.iter().filter(|other| list.is_same_package(entry, other)));
        let says_all = |last: &&String| same.iter().all(|earlier| implies(last, earlier));
        if !same.last().is_some_and(says_all) && !lost.contains(entry) {
            lost.push(entry.clone());
        }
    }
    lost
}
