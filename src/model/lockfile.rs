//! `mlstore.lock`, which holds whole recipes, and the lock beside a manifest, which holds pins.

use std::collections::BTreeMap;

use super::recipe::Recipe;
use super::spec::{Id, Spec};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockFile {
    /// What each spec that anybody asked for stands for.
    pub resolved: BTreeMap<Spec, Id>,
    /// Sorted by spec.
    package: Vec<Recipe>,
}

impl LockFile {
    pub(super) fn of(resolved: BTreeMap<Spec, Id>, sorted: Vec<Recipe>) -> Self {
        Self { resolved, package: sorted }
    }

    /// The caller leaves their specs as they are.
    pub fn recipes_mut(&mut self) -> &mut [Recipe] {
        &mut self.package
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
