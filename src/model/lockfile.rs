//! `mlstore.lock`, which holds whole recipes, and the lock beside a manifest, which holds pins.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use super::spec::{Id, Spec};
use super::table::is_default;
use crate::error::{Result, bail};
use crate::text::Text;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    version: u32,
    /// What each spec that anybody asked for stands for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolved: BTreeMap<Spec, Id>,
    /// Sorted by spec.
    #[serde(default, skip_serializing_if = "is_default")]
    package: Vec<Recipe>,
}

impl Default for LockFile {
    fn default() -> Self {
        Self { version: VERSION, resolved: BTreeMap::new(), package: Vec::new() }
    }
}

impl LockFile {
    pub fn parse(text: &Text) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut outcome = text.toml::<Self>();
        if let Ok(lock @ Self { version: VERSION, .. }) = &mut outcome {
            lock.package.sort_by(|a, b| a.spec.cmp(&b.spec));
        } else if let Ok(Versioned { version }) = text.toml()
            && version != VERSION
        {
            bail!(
                "`{}` has format version {version}; this mlstore reads version {VERSION}",
                text.name;
                "upgrade mlstore"
            );
        }
        outcome.map_err(|error| error.hint("restore the lock, or delete it and run `mlstore lock`"))
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(format!("# Written by `mlstore lock`.\n{}", toml::to_string_pretty(self)?))
    }

    pub fn recipes(&self) -> &[Recipe] {
        &self.package
    }

    fn position(&self, id: &Id) -> Result<usize, usize> {
        self.package.binary_search_by(|recipe| recipe.spec.cmp(id))
    }

    pub fn recipe(&self, id: &Id) -> Option<&Recipe> {
        self.package.get(self.position(id).ok()?)
    }

    /// The recipe that a spec with a platform was resolved to.
    pub fn recipe_for(&self, spec: &Spec) -> Option<&Recipe> {
        self.recipe(self.resolved.get(spec)?)
    }

    pub fn put(&mut self, recipe: Recipe) {
        match self.position(&recipe.spec) {
            Ok(at) => self.package[at] = recipe,
            Err(at) => self.package.insert(at, recipe),
        }
    }

    /// Drops the packages that `unwanted` picks, so that they are resolved afresh.
    pub fn forget(&mut self, unwanted: impl Fn(&Id) -> bool) {
        self.resolved.retain(|_, id| !unwanted(id));
        self.package.retain(|recipe| !unwanted(&recipe.spec));
    }
}
