//! What a manifest may say, and yet its author hardly means.

use mlstore_store::{Entry, Tree};

use crate::model::Layout;
use crate::plan::Node;

/// For a package that is its unpacked sources.
pub fn for_unpacked(node: &Node, tree: &Tree) -> Option<String> {
    let manifest = &node.recipe.manifest;
    let id = node.id();
    if tree.is_empty() && node.edges.is_empty() && manifest.export.env.is_empty() {
        return Some(format!(
            "{id} is empty: its manifest has no `[[source]]`, `[conda]`, `[python]` or `[deps]`"
        ));
    }
    let is_placed = manifest.layout != Layout::default() || manifest.export != Default::default();
    let top = only_folder(node, tree)
        .filter(|top| !is_placed && tree.get(&format!("{top}/bin")).is_some())?;
    Some(format!(
        "{id} has its programs in `{top}/bin`, which is not on `PATH`; `strip = 1` would move \
         them up"
    ))
}

/// For a build script that failed on these sources.
pub fn for_failed_build(node: &Node, sources: &Tree) -> Vec<String> {
    let manifest = &node.recipe.manifest;
    let script = manifest.build.as_ref().map_or("", |build| &build.script);
    let mut hints = Vec::new();
    if let Some(top) = only_folder(node, sources).filter(|top| !script.contains(top)) {
        hints.push(format!(
            "all the sources lie in `{top}`; with `strip = 1` the script starts in there"
        ));
    }
    if node.recipe.build_platform.is_some() && node.recipe.kind().is_wheel() {
        let platform = node.id().platform;
        hints.push(format!(
            "this was a cross build; if the package cannot be built so, hand it to a {platform} \
             machine with `--builder ssh://HOST`"
        ));
    }
    if !manifest.conda.packages.is_empty() {
        hints.push(
            "beside `[build]`, a `[conda]` table puts its packages among the sources; to use them, \
             list them in `[deps]` as `conda:NAME`"
                .into(),
        );
    }
    hints
}

/// The folder that holds all of a package's one source, as the manifest takes it.
fn only_folder<'a>(node: &Node, tree: &'a Tree) -> Option<&'a str> {
    let [source] = &node.recipe.manifest.source[..] else { return None };
    let (top, entry) = tree.iter().next().filter(|_| source.strip == 0 && source.dest.is_none())?;
    (*entry == Entry::Folder && tree.under(top.as_str()).count() + 1 == tree.len())
        .then_some(top.as_str())
}
