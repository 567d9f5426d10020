//! A cross build runs the programs of one platform, and links against the libraries of another.

use std::sync::Arc;

use mlstore_store::Record;

use crate::model::{Id, LIBRARY_VARIABLES, Platform};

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
