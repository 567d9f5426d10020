//! The versions that came, went or moved between two locks.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{LockFile, PinOrigin, Platform, python_package_name};

/// A version, and what tells two files of that version apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Version(String, String);

/// A name → the platform, with any environment → its version there.
type Versions = BTreeMap<String, BTreeMap<String, Version>>;

fn versions_in(lock: &LockFile) -> Versions {
    let mut all = Versions::new();
    let is_distribution = |name: &str| name.starts_with(&python_package_name(""));
    for recipe in lock.recipes().filter(|recipe| !is_distribution(&recipe.spec.name)) {
        let id = &recipe.spec;
        let variants: String = id.variants.iter().map(|name| format!("+{name}")).collect();
        let place = format!("{}{}", id.platform, if recipe.is_own() { &variants } else { "" });
        let mut add = |name: String, version: &str, build: &str| {
            all.entry(name)
                .or_default()
                .insert(place.clone(), Version(version.into(), build.into()));
        };
        if !recipe.is_own() {
            add(format!("{}{variants}", id.name), &id.version, "");
            continue;
        }
        for pin in recipe.conda_pins() {
            add(format!("conda:{}", pin.package().0), pin.package().1, pin.build());
        }
        for pin in recipe.python_pins() {
            let build = match &pin.origin {
                PinOrigin::Git(git) => git.commit.get(..10).unwrap_or_default(),
                PinOrigin::Folder { .. } => "",
                _ => pin.file.as_str(),
            };
            add(format!("pypi:{}", pin.name), &pin.version, build);
        }
    }
    all
}

/// One line for each. It names the platforms and environments unless it holds for all platforms.
pub fn between(old: &LockFile, new: &LockFile) -> Vec<String> {
    let platforms = new.recipes().map(|recipe| recipe.spec.platform);
    let platforms: BTreeSet<_> = platforms.map(|platform: Platform| platform.to_string()).collect();
    let [old, new] = [old, new].map(versions_in);
    let mut lines = Vec::new();
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [&old, &new].map(|all| all.get(name).cloned().unwrap_or_default());
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for place in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let change = match (old.get(place), new.get(place)) {
                (Some(old), Some(new)) if old == new => continue,
                (Some(old), Some(new)) if old.0 == new.0 => {
                    format!("~ {name} {}: {} -> {}", old.0, old.1, new.1)
                }
                (Some(old), Some(new)) => format!("~ {name} {} -> {}", old.0, new.0),
                (Some(old), None) => format!("- {name} {}", old.0),
                (None, Some(new)) => format!("+ {name} {}", new.0),
                (None, None) => continue,
            };
            places.entry(change).or_default().push(place.as_str());
        }
        for (change, places) in places {
            let is_everywhere =
                platforms.iter().all(|platform| places.contains(&platform.as_str()));
            lines.push(if is_everywhere {
                change
            } else {
                format!("{change} ({})", places.join(", "))
            });
        }
    }
    lines
}
