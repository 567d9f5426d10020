//! A cross build runs the programs of one platform, and links against the libraries of another.

use std::sync::Arc;

use mlstore_store::Record;

use crate::model::{Id, LIBRARY_VARIABLES, Platform};
use crate::plan::Node;

/// The tools, which are for `build_platform`, and the libraries. Each is left with only its own
/// search paths, so that the build finds no tool's library and no library's program.
pub fn divide(
    records: Vec<Arc<Record>>,
    build_platform: Platform,
) -> (Vec<Arc<Record>>, Vec<Record>) {
    let mut tools = Vec::new();
    let mut libraries = Vec::new();
    for mut record in records.into_iter().map(Arc::unwrap_or_clone) {
        let is_tool = record.spec.parse().is_ok_and(|id: Id| id.platform == build_platform);
        let search = &mut record.exports.search;
        search.retain(|name, _| LIBRARY_VARIABLES.contains(&name.as_str()) != is_tool);
        if is_tool {
            tools.push(record.into());
        } else {
            libraries.push(record);
        }
    }
    (tools, libraries)
}

/// For a cross-compiled Python package, where the target's Python and wheels lie in `store`.
pub fn python_variables<'a>(
    node: &Node,
    records: impl Iterator<Item = &'a Record>,
    store: &str,
) -> Vec<(String, String)> {
    if node.recipe.build_platform.and(node.recipe.pins.cross_python.as_ref()).is_none() {
        return Vec::new();
    }
    let (mut python, mut wheels) = (String::new(), Vec::new());
    for record in
        records.filter(|it| it.spec.parse().is_ok_and(|id: Id| id.platform == node.id().platform))
    {
        let prefix = format!("{store}/{}", record.prefix);
        wheels
            .extend(record.exports.python.wheel.iter().map(|folder| format!("{prefix}/{folder}")));
        if record.exports.python.interpreter.is_some() {
            python = prefix;
        }
    }
    vec![
        ("MLSTORE_TARGET_PYTHON".into(), python),
        ("MLSTORE_TARGET_WHEELS".into(), wheels.join(":")),
    ]
}
