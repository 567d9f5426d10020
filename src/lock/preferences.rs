//! The second step of locking: the versions that a new solution keeps if it can.

use std::collections::BTreeMap;

use super::staleness::SYSTEM_LINE;
use crate::model::{CondaPin, CondaPins, Distribution, LockFile, PythonPins, Recipe};

pub fn for_conda<'a>(earlier: Option<&'a CondaPins>, request: &[String]) -> &'a [CondaPin] {
    earlier.filter(|pins| is_same_system(&pins.request, request)).map_or(&[], |pins| &pins.files)
}

pub fn for_python(
    recipe: &Recipe,
    earlier: &PythonPins,
    request: &[String],
    old: &LockFile,
) -> Vec<(Distribution, String)> {
    let mut pins = earlier.files.clone();
    if !is_same_system(&earlier.request, request) {
        // The usual reason for another system is to get what the other platforms have.
        let own = &recipe.spec;
        let others = old.recipes().filter(|Recipe { spec, .. }| {
            spec.platform != own.platform && spec.name == own.name && spec.variants == own.variants
        });
        pins.extend(others.flat_map(Recipe::python_pins).cloned());
    }
    pins.retain(|pin| pin.is_from_index());
    Vec::from_iter(BTreeMap::from_iter(pins.into_iter().map(|pin| (pin.name, pin.version))))
}

/// Whether two requests are for the same `host.min-os`. Pins for an older system may be held back
/// by it. An empty request stands for any.
fn is_same_system(old: &[String], new: &[String]) -> bool {
    let system = |lines: &[String]| lines.iter().find(|it| it.starts_with(SYSTEM_LINE)).cloned();
    old.is_empty() || system(old) == system(new)
}

#[test]
fn a_newer_system_takes_the_versions_of_the_other_platforms() {
    let recipe = |platform: &str, version: &str| {
        let pin = format!("a {version} a.whl 1 {}", mlstore_store::Digest::of(""));
        let mut recipe = Recipe::new(format!("p-{platform}@0").parse().unwrap(), <_>::default());
        let (request, files) = (vec!["a".into()], vec![pin.parse().unwrap()]);
        recipe.pins.python = Some(PythonPins { request, files, ..PythonPins::default() });
        recipe
    };
    let (mac, mut old) = (recipe("darwin-arm64", "1"), LockFile::default());
    old.put(recipe("linux-x86_64", "2"));
    let earlier = mac.pins.python.as_ref().unwrap();
    let preferred = |line: &str| for_python(&mac, earlier, &[line.into()], &old).remove(0).1;
    assert_eq!(preferred("b"), "1");
    assert_eq!(preferred("from system 14.0"), "2");
}
