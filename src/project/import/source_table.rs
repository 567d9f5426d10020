//! The table with which pixi and uv say where a Python package comes from.

use toml::Table;

use crate::error::{Result, bail};

const KNOWN_KEYS: &str =
    "version extras index env-markers path editable url git rev tag branch subdirectory";

/// As an entry of `python.requirements`. `place` turns a path into one from the project's folder.
/// `None` if the package comes from an index.
pub fn requirement(
    name: &str,
    extras: &str,
    table: &Table,
    place: impl Fn(&str) -> String,
) -> Result<Option<String>> {
    if let Some(key) = table.keys().find(|key| KNOWN_KEYS.split(' ').all(|known| known != *key)) {
        bail!("the source of `{name}` has `{key}`, which mlstore cannot follow");
    }
    let text = |key: &str| table.get(key).and_then(|value| value.as_str());
    let folder = text("subdirectory").map(|it| format!("#subdirectory={it}")).unwrap_or_default();
    Ok(if let Some(path) = text("path") {
        let is_editable = table.get("editable").and_then(|it| it.as_bool()) == Some(true);
        Some(format!("{}{}{extras}", if is_editable { "-e " } else { "" }, place(path)))
    } else if let Some(url) = text("git") {
        let reference = ["rev", "tag", "branch"].into_iter().find_map(text);
        let reference = reference.map(|it| format!("@{it}")).unwrap_or_default();
        Some(format!("{name}{extras} @ git+{}{reference}{folder}", url.trim_start_matches("git+")))
    } else {
        text("url").map(|url| format!("{name}{extras} @ {url}{folder}"))
    })
}
