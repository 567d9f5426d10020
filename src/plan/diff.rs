//! Why two keys differ.

use std::collections::BTreeSet;

use mlstore_store::Digest;

use super::inputs::{self, DEPENDENCY, Inputs};
use crate::model::Recipe;

/// What is known of a key.
pub struct Lookup<'a> {
    /// The bytes that it is the hash of.
    pub inputs: &'a dyn Fn(&Digest) -> Option<Vec<u8>>,
    pub recipe: &'a dyn Fn(&Digest) -> Option<Recipe>,
}

/// One line for each input that differs, with those of dependencies indented below them.
pub fn explain(old: &Digest, new: &Digest, lookup: &Lookup) -> Vec<String> {
    compare(old, new, lookup, &mut BTreeSet::new())
}

fn compare(
    old: &Digest,
    new: &Digest,
    lookup: &Lookup,
    seen: &mut BTreeSet<(Digest, Digest)>,
) -> Vec<String> {
    if !seen.insert((*old, *new)) {
        return vec!["as above".into()];
    }
    let inputs = |key| serde_json::from_slice::<Inputs>(&(lookup.inputs)(key)?).ok();
    let (Some(before), Some(after)) = (inputs(old), inputs(new)) else {
        return vec![format!(
            "{} -> {} (their inputs are not known here)",
            old.short(),
            new.short()
        )];
    };
    let recipe = (lookup.recipe)(new);
    let mut lines = Vec::new();
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        // A source that only the old recipe has is not the new one's of that number.
        let label = match recipe.as_ref().filter(|_| after.contains_key(name)) {
            Some(recipe) => inputs::label(name, recipe),
            None => name.clone(),
        };
        let details = match (before.get(name), after.get(name)) {
            (Some(old), Some(new)) if old == new => continue,
            (Some(old), Some(new)) => match (old.parse(), new.parse()) {
                (Ok(old), Ok(new)) if name.starts_with(DEPENDENCY) => {
                    compare(&old, &new, lookup, seen)
                }
                (Ok(old), Ok(new)) if name.ends_with(": content") => {
                    let [old, new] = [old, new].map(|digest: Digest| digest.short());
                    lines.push(format!(
                        "{label}: `{old}` -> `{new}`; a file was changed, added or removed, \
                         which `git status` may show"
                    ));
                    continue;
                }
                _ if old.contains('\n') || new.contains('\n') => changed_lines(old, new),
                _ => {
                    lines.push(format!("{label}: `{old}` -> `{new}`"));
                    continue;
                }
            },
            (old, new) => {
                let verb = if old.is_some() { "removed" } else { "added" };
                let value = old.or(new).and_then(|value| value.lines().next()).unwrap_or_default();
                lines.push(format!("{label}: {verb} `{value}`"));
                continue;
            }
        };
        lines.push(format!("{label}:"));
        lines.extend(details.iter().map(|line| format!("  {line}")));
    }
    lines
}

fn changed_lines(old: &str, new: &str) -> Vec<String> {
    let patch = diffy::create_patch(old, new);
    let lines = patch.hunks().iter().flat_map(|hunk| hunk.lines()).filter_map(|line| match line {
        diffy::Line::Context(_) => None,
        diffy::Line::Delete(text) => Some(format!("- {}", text.trim_end())),
        diffy::Line::Insert(text) => Some(format!("+ {}", text.trim_end())),
    });
    lines.collect()
}
