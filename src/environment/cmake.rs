//! Lets CMake find each library of an environment, as pkg-config does.
//!
//! None of this is in a package's record, since it would change what is built on that package.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Entry, Hold, Record, Store, Tree};

use crate::derived::{Derived, Kind};
use crate::error::Result;
use crate::model::{INCLUDE_PATH, LINK_PATH, PkgConfig};
use crate::plan::Node;

const PREFIX_PATH: &str = "CMAKE_PREFIX_PATH";
const CONFIG: &str = include_str!("config.cmake");
const CONFIG_VERSION: &str = include_str!("config-version.cmake");

/// For `find_path` and `find_library`: the folders that the package's CMake prefix does not cover.
pub fn export_folders(node: &Node, record: &mut Record) {
    let search = &mut record.exports.search;
    let flags = node.recipe.manifest.export.pkg_config.values().flat_map(|file| &file.cflags);
    for folder in flags.filter_map(|flag| flag.strip_prefix("-I${includedir}/")) {
        search.entry("CMAKE_INCLUDE_PATH".into()).or_default().push(format!("include/{folder}"));
    }
    let is_prefix = search.contains_key(PREFIX_PATH);
    for (ours, theirs, usual) in
        [(INCLUDE_PATH, "CMAKE_INCLUDE_PATH", "include"), (LINK_PATH, "CMAKE_LIBRARY_PATH", "lib")]
    {
        let mut folders = search.get(ours).cloned().unwrap_or_default();
        folders.retain(|folder| !is_prefix || folder != usual);
        if !folders.is_empty() {
            search.entry(theirs.into()).or_default().extend(folders);
        }
    }
}

/// For `find_package`: a package with a configuration for each `export.pkg-config` of the node.
pub fn configurations(
    node: &Node,
    record: &Record,
    store: &Store,
) -> Result<Option<(Record, Hold)>> {
    let export = &node.recipe.manifest.export;
    if export.pkg_config.is_empty() {
        return Ok(None);
    }
    let prefix = format!("{PLACEHOLDER}/{}", record.prefix);
    let libraries = export.library_path.first().map_or("lib", |folder| folder.as_str());
    let version = &node.id().version;
    let mut files = Vec::new();
    for (name, flags) in &export.pkg_config {
        let name = name.file_name().to_lowercase();
        let start = format!("cmake/lib/cmake/{name}/{name}-config");
        files.push((format!("{start}.cmake"), config(&name, flags, &prefix, libraries)));
        files
            .push((format!("{start}-version.cmake"), CONFIG_VERSION.replace("@VERSION@", version)));
    }
    let identity = (Kind::Cmake.name(), record.key, record.tree, &files);
    let derived = Derived {
        kind: Kind::Cmake,
        version: "0",
        key: Digest::of(serde_json::to_vec(&identity)?),
        members: vec![record],
        search: Some((PREFIX_PATH, "cmake")),
    };
    let made = derived.realise(store, |_, staging| {
        let mut tree = Tree::default();
        for (path, text) in &files {
            tree.insert(path.parse()?, Entry::File(staging.add_bytes(text.as_bytes(), false)?))?;
        }
        Ok(tree)
    });
    made.map(Some)
}

fn config(name: &str, flags: &PkgConfig, prefix: &str, libraries: &str) -> String {
    let libraries = format!("{prefix}/{libraries}");
    let include = format!("{prefix}/include");
    let expand = |flag: &String| {
        let flag = flag.replace("{out}", prefix).replace("${prefix}", prefix);
        let flag = flag.replace("${includedir}", &include).replace("${libdir}", &libraries);
        shlex::split(&flag).unwrap_or(vec![flag])
    };
    let (folders, options): (Vec<_>, Vec<_>) =
        flags.cflags.iter().flat_map(expand).partition(|flag| flag.starts_with("-I/"));
    let folders = [&*include].into_iter().chain(folders.iter().map(|flag| &flag[2..]));
    let values = [
        ("name", list([name])),
        ("folder", list([&*libraries])),
        ("names", list(flags.libs.iter().map(String::as_str))),
        ("includes", list(folders)),
        ("options", list(options.iter().map(String::as_str))),
    ];
    let settings = values.map(|(name, value)| format!("set(mlstore_{name} {value})\n"));
    settings.concat() + CONFIG
}

/// Arguments in which CMake expands nothing.
fn list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let escape = |word: &str| word.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    Vec::from_iter(words.into_iter().map(|word| format!("\"{}\"", escape(word)))).join(" ")
}

#[test]
fn flags_are_split_as_pkg_config_would_and_stay_text() {
    let cflags = ["-I${includedir}/a", "-DA='<a b>' -DB=${C}\\\""].map(String::from).into();
    let text = config("a", &PkgConfig { libs: vec!["a".into()], cflags }, "/p", "lib");
    assert!(text.contains(r#"set(mlstore_includes "/p/include" "/p/include/a")"#), "{text}");
    assert!(text.contains(r#"set(mlstore_options "-DA=<a b>" "-DB=\${C}\"")"#), "{text}");
}
