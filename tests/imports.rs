//! Imports run down the table in `docs/architecture.md`, and no two files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each source file below `src/`, with its code up to its tests.
fn sources() -> BTreeMap<PathBuf, String> {
    let mut sources = BTreeMap::new();
    for item in walkdir::WalkDir::new(root().join("src")) {
        let path = item.unwrap().into_path();
        let is_test = ["fuzz.rs", "tests.rs", "testing.rs"].iter().any(|name| path.ends_with(name));
        if path.extension().is_some_and(|ending| ending == "rs") && !is_test {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            sources.insert(path.strip_prefix(root().join("src")).unwrap().into(), code.into());
        }
    }
    sources
}

/// The first name of each path that follows `start`, as in `crate::a::b` or `crate::{a, b}`.
fn names_after<'a>(code: &'a str, start: &str) -> BTreeSet<&'a str> {
    let first_name = |path: &'a str| {
        path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(start).skip(1) {
        match rest.strip_prefix('{') {
            Some(list) => names.extend(list.split('}').next().unwrap().split(',').map(first_name)),
            None => drop(names.insert(first_name(rest))),
        }
    }
    names.remove("");
    names
}

#[test]
fn modules_import_only_those_below_them_in_the_map() {
    let map = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = map.lines().filter(|line| line.starts_with("| `src/"));
    let places = rows.flat_map(|row| row.split('|').nth(1).unwrap().split("`src/").skip(1));
    let order: Vec<_> = places.map(|place| place.split(['/', '.']).next().unwrap()).collect();
    let rank = |module: &str| {
        let found = order.iter().position(|other| *other == module);
        found.unwrap_or_else(|| panic!("the map lacks `{module}`"))
    };
    for (path, code) in sources() {
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        for imported in names_after(&code, "crate::") {
            let is_allowed = imported == "testing" || rank(imported) >= rank(module);
            assert!(is_allowed, "{} imports `{imported}`", path.display());
        }
    }
}

#[test]
fn the_files_of_a_module_import_each_other_in_no_circle() {
    let sources = sources();
    let mut imports = BTreeMap::new();
    for (path, code) in sources.iter().filter(|(path, _)| !path.ends_with("mod.rs")) {
        let sibling = |name| path.with_file_name(format!("{name}.rs"));
        let siblings: Vec<_> = names_after(code, "super::").into_iter().map(sibling).collect();
        imports.insert(path.clone(), siblings);
    }
    // What cannot be peeled off, leaves first, is in a circle or imports one.
    let is_leaf = |imports: &BTreeMap<PathBuf, Vec<PathBuf>>, path: &PathBuf| {
        imports[path].iter().all(|other| !imports.contains_key(other))
    };
    while let Some(leaf) = imports.keys().find(|path| is_leaf(&imports, path)).cloned() {
        imports.remove(&leaf);
    }
    assert_eq!(Vec::from_iter(imports.into_keys()), Vec::<PathBuf>::new());
}
