//! The recipe behind each key in a store, kept so that a package can be made again.

use std::collections::HashMap;
use std::path::PathBuf;

use mlstore_store::{Digest, Folder, Store, files};
use serde::{Deserialize, Serialize};

use super::{Edge, Plan};
use crate::error::{Result, bail};
use crate::manifest::Recipe;

/// A node that names its dependencies by key, and so stands outside any plan.
#[derive(Serialize, Deserialize)]
pub struct Detached {
    pub recipe: Recipe,
    pub folder: Option<PathBuf>,
    pub edges: Vec<(Edge, Digest)>,
}

impl Plan {
    pub fn detach(&self, index: usize) -> Detached {
        let node = &self.nodes[index];
        let edges = node.edges.iter().map(|&(edge, other)| (edge, self.nodes[other].key)).collect();
        Detached { recipe: node.recipe.clone(), folder: node.recipe.folder.clone(), edges }
    }

    /// Adds a node whose dependencies are in `places`, and works its key out afresh.
    pub fn attach(
        &mut self,
        detached: Detached,
        places: &mut HashMap<Digest, usize>,
    ) -> Result<usize> {
        let mut edges = Vec::new();
        for (edge, key) in detached.edges {
            let Some(&index) = places.get(&key) else {
                bail!("a dependency of `{}` has another key under this mlstore", detached.recipe.spec; "use one version of mlstore");
            };
            edges.push((edge, index));
        }
        let index = self.push(Recipe { folder: detached.folder, ..detached.recipe }, edges)?;
        places.insert(self.nodes[index].key, index);
        Ok(index)
    }
}

fn path(store: &Store, key: &Digest) -> PathBuf {
    store.file(Folder::Recipes, key)
}

pub fn remember(store: &Store, plan: &Plan) -> Result<()> {
    for index in plan.reachable() {
        let node = &plan.nodes[index];
        store.keep_inputs(&node.inputs)?;
        let (path, bytes) = (path(store, &node.key), serde_json::to_vec(&plan.detach(index))?);
        if std::fs::read(&path).ok().as_ref() != Some(&bytes) {
            // Not flushed: what is read back counts only if it gives the same key.
            files::write_unflushed(&path, &bytes)?;
        }
    }
    Ok(())
}

/// The plan whose root has `key`, if all of its recipes are remembered.
pub fn recall(store: &Store, key: &Digest) -> Result<Option<Plan>> {
    let (mut plan, mut places, mut pending) = (Plan::default(), HashMap::new(), vec![*key]);
    while let Some(&next) = pending.last() {
        let bytes = files::optional(fs_err::read(path(store, &next)))?;
        let Some(detached) =
            bytes.and_then(|bytes| serde_json::from_slice::<Detached>(&bytes).ok())
        else {
            return Ok(None);
        };
        match detached.edges.iter().map(|edge| edge.1).find(|needed| !places.contains_key(needed)) {
            Some(needed) if pending.contains(&needed) => return Ok(None),
            Some(needed) => pending.push(needed),
            None => {
                plan.roots = vec![plan.attach(detached, &mut places)?];
                if pending.pop().is_some_and(|wanted| !places.contains_key(&wanted)) {
                    return Ok(None);
                }
            }
        }
    }
    Ok(Some(plan))
}
