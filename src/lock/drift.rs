//! Warning that a package's version differs between a project's platforms, or from uv's.

use std::collections::{BTreeMap, BTreeSet};

use crate::context::Context;
use crate::model::{
    CondaPin, LockFile, PythonPin, Recipe, Revision, compare_versions, system_version,
};
use crate::project::{Project, PyProject, Workspace};
use crate::python::{Indexes, UvLock};

/// For how many distributions the index is asked why.
const EXPLAINED: usize = 8;

pub fn warn(context: &Context, lock: &LockFile) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for recipe in lock.recipes().filter(|recipe| recipe.is_own()) {
        groups.entry((&recipe.spec.name, &recipe.spec.variants)).or_default().push(recipe);
    }
    let mut lines = BTreeSet::new();
    let mut hints = BTreeSet::new();
    for recipes in groups.values() {
        for behind in recipes {
            let mut systems = Vec::new();
            let mut lagging: Vec<_> =
                recipes.iter().flat_map(|ahead| lagging(behind, ahead)).collect();
            for lag in lagging.iter().filter_map(|lag| Some((lag.pin?, lag.newer))).take(EXPLAINED)
            {
                systems.extend(oldest_system_for(context, behind, lag.0, lag.1));
            }
            lines.extend(lagging.drain(..).map(|lag| lag.line));
            if let Some(system) = systems.into_iter().max_by_key(|version| system_version(version))
            {
                let platform = behind.spec.platform;
                hints.insert(format!(
                    "`host.min-os = \"{system}\"` under `[platform.{platform}]` may end that"
                ));
            }
        }
    }
    if lines.is_empty() {
        return;
    } else if hints.is_empty() {
        let hint = "asking for the older version, as in `NAME==VERSION`, would end that; \
                    so may a newer `host.min-os`";
        hints.insert(hint.into());
    }
    let lines: String = lines.iter().map(|line| format!("\n  {line}")).collect();
    let hints: String = hints.iter().map(|hint| format!("\nhint: {hint}")).collect();
    context.reporter.warn(&format!("the platforms get different versions{lines}{hints}"));
}

/// An earlier release has read `uv.lock` only once. Its pins stay until they are solved again.
pub fn warn_of_uv_lock(context: &Context, project: &Project, lock: &LockFile) {
    let differing = |recipe: &Recipe| {
        let pins = recipe.pins.python.as_ref().filter(|it| it.revision < Revision::OWNERS_RULES)?;
        let folder = project.folder.join(recipe.manifest.python.project.as_ref()?);
        let text = Workspace::around(&PyProject::read(&folder).ok()?).ok()?.lock().ok()??;
        let versions = UvLock::parse(&text).ok()?.versions();
        let differs = |pin: &&PythonPin| {
            versions.iter().any(|(name, _)| *name == pin.name)
                && !versions.contains(&(pin.name.clone(), pin.version.clone()))
        };
        Some((text.name, pins.files.iter().find(differs)?.name.clone()))
    };
    if let Some((path, name)) = lock.recipes().find_map(differing) {
        context.reporter.warn(&format!(
            "the lock has other versions than `{path}`, such as of {name}\n\
             hint: after `mlstore update` it follows that file"
        ));
    }
}

struct Lag<'a> {
    line: String,
    /// The older one, if it is a distribution.
    pin: Option<&'a PythonPin>,
    newer: &'a str,
}

/// What `behind` has in an older version than `ahead`. Of conda's packages only those count that
/// the project names, since the libraries below them differ by nature.
fn lagging<'a>(behind: &'a Recipe, ahead: &'a Recipe) -> Vec<Lag<'a>> {
    let mut found = Vec::new();
    let mut compare = |name: &str, older: &str, newer: &'a str, pin| {
        // A local version, such as `+cpu`, only names a build.
        let [own, other] = [older, newer].map(|text| text.split('+').next().unwrap_or(text));
        if compare_versions(own, other).is_lt() {
            let line = format!(
                "{name}: {older} on {}, {newer} on {}",
                behind.spec.platform, ahead.spec.platform
            );
            found.push(Lag { line, pin, newer });
        }
    };
    for pin in behind.python_pins() {
        if let Some(other) = ahead.python_pins().iter().find(|other| other.name == pin.name) {
            compare(&format!("pypi:{}", pin.name), &pin.version, &other.version, Some(pin));
        }
    }
    for name in behind.manifest.conda.packages.iter().map(|text| CondaPin::name_in(text)) {
        let version = |recipe: &'a Recipe| {
            recipe.conda_pins().iter().map(CondaPin::package).find(|it| it.0 == name)
        };
        if let Some((older, newer)) = version(behind).zip(version(ahead)) {
            compare(&format!("conda:{name}"), older.1, newer.1, None);
        }
    }
    found
}

/// The oldest system for which the index has a wheel of `version`, if that is newer than the
/// recipe's.
fn oldest_system_for(
    context: &Context,
    recipe: &Recipe,
    pin: &PythonPin,
    version: &str,
) -> Option<String> {
    let indexes = Indexes::new(&context.downloader, Vec::new()).ok()?;
    indexes.newer_system_for(pin, version, &recipe.target())
}
