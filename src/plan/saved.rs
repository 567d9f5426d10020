//! Nodes outside their plan: saved in the home, so that a package can be made again, or sent to a
//! builder.

use std::collections::HashMap;
use std::path::PathBuf;

use mlstore_store::{Digest, Folder, Store, files};
use serde::{Deserialize, Serialize};

use super::graph::{NodeId, Plan};
use crate::error::{Result, bail};
use crate::model::{Edge, Id, Recipe, Spec};

/// A node that names its dependencies by key.
#[derive(Serialize, Deserialize)]
pub struct SavedNode {
    pub recipe: Recipe,
    pub folder: Option<PathBuf>,
    pub edges: Vec<(Edge, Digest)>,
}

impl SavedNode {
    pub fn of(plan: &Plan, id: NodeId) -> Self {
        let node = &plan[id];
        let edges = node.edges.iter().map(|&(edge, other)| (edge, plan[other].key)).collect();
        Self { recipe: node.recipe.clone(), folder: node.recipe.folder.clone(), edges }
    }

    /// Makes the node the plan's root, with its key worked out afresh. `by_key` has the plan's
    /// nodes, among which must be its dependencies.
    pub fn add_to(self, plan: &mut Plan, by_key: &mut HashMap<Digest, NodeId>) -> Result<()> {
        let mut edges = Vec::new();
        for (edge, key) in self.edges {
            let Some(&other) = by_key.get(&key) else {
                bail!(
                    "a dependency of `{}` has another key under this mlstore", self.recipe.spec;
                    "use one version of mlstore"
                );
            };
            edges.push((edge, other));
        }
        let id = plan.push(Recipe { folder: self.folder, ..self.recipe }, edges)?;
        by_key.insert(plan[id].key, id);
        plan.roots = vec![id];
        Ok(())
    }
}

pub fn save(store: &Store, plan: &Plan) -> Result<()> {
    for id in plan.reachable() {
        store.keep_inputs(&plan[id].inputs)?;
        let path = store.file(Folder::Recipes, plan[id].key);
        let bytes = serde_json::to_vec(&SavedNode::of(plan, id))?;
        if std::fs::read(&path).ok().as_ref() != Some(&bytes) {
            // Not flushed: what is read back counts only if it gives the same key.
            files::write_unflushed(&path, &bytes)?;
        }
    }
    Ok(())
}

/// The recipe that was saved for `key`, if it can be read. Nothing checks that it gives that key.
pub fn load_recipe(store: &Store, key: &Digest) -> Option<Recipe> {
    Some(load_node(store, key)?.recipe)
}

/// The keys of all that the package saved for `key` is made with.
pub fn saved_dependencies(store: &Store, key: &Digest) -> impl Iterator<Item = Digest> + use<> {
    load_node(store, key).into_iter().flat_map(|node| node.edges).map(|(_, key)| key)
}

fn load_node(store: &Store, key: &Digest) -> Option<SavedNode> {
    serde_json::from_slice(&std::fs::read(store.file(Folder::Recipes, key)).ok()?).ok()
}

/// The saved plan of the package that `spec` names in full, and whose scripts have run last.
pub fn load_latest(store: &Store, spec: &Spec) -> Result<Option<Plan>> {
    let Ok(id) = spec.to_string().parse::<Id>() else { return Ok(None) };
    let paths = store.entries(Folder::Recipes)?;
    let keys = paths.iter().filter_map(|path| files::name(path).parse().ok());
    let same = keys.filter(|key| load_recipe(store, key).is_some_and(|recipe| recipe.spec == id));
    let logged = |key: &Digest| store.log_path(key).metadata().and_then(|it| it.modified()).ok();
    same.max_by_key(logged).map_or(Ok(None), |key| load(store, &key))
}

/// The plan whose root has `key`, if all of its nodes were saved.
pub fn load(store: &Store, key: &Digest) -> Result<Option<Plan>> {
    let mut plan = Plan::default();
    let mut by_key = HashMap::new();
    let mut pending = vec![*key];
    while let Some(&next) = pending.last() {
        let bytes = files::optional(fs_err::read(store.file(Folder::Recipes, next)))?;
        let Ok(saved) = serde_json::from_slice::<SavedNode>(&bytes.unwrap_or_default()) else {
            return Ok(None);
        };
        let mut needed = saved.edges.iter().map(|(_, key)| *key);
        match needed.find(|key| !by_key.contains_key(key)) {
            Some(cyclic) if pending.contains(&cyclic) => return Ok(None),
            Some(missing) => pending.push(missing),
            None => {
                saved.add_to(&mut plan, &mut by_key)?;
                if !by_key.contains_key(&next) {
                    return Ok(None);
                }
                pending.pop();
            }
        }
    }
    Ok(Some(plan))
}
