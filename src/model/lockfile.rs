//! `mlstore.lock`, which holds whole recipes, and the lock beside a manifest, which holds pins.

use std::collections::BTreeMap;

use super::recipe::Recipe;
use super::spec::{Id, Spec};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockFile {
    /// What each spec that anybody asked for stands for.
    pub resolved: BTreeMap<Spec, Id>,
    package: BTreeMap<Id, Recipe>,
    /// Its file has a login, which was left out in reading. So it equals no lock that is made now.
    pub had_login: bool,
}

impl LockFile {
    pub(super) fn of(resolved: BTreeMap<Spec, Id>, package: BTreeMap<Id, Recipe>) -> Self {
        Self { resolved, package, had_login: false }
    }

    /// The caller leaves their specs as they are.
    pub fn recipes_mut(&mut self) -> impl Iterator<Item = &mut Recipe> {
        self.package.values_mut()
    }

    /// Sorted by spec.
    pub fn recipes(&self) -> impl Iterator<Item = &Recipe> + Clone {
        self.package.values()
    }

    pub fn recipe(&self, id: &Id) -> Option<&Recipe> {
        self.package.get(id)
    }

    /// The recipe that a spec with a platform was resolved to.
    pub fn recipe_for(&self, spec: &Spec) -> Option<&Recipe> {
        self.recipe(self.resolved.get(spec)?)
    }

    pub fn put(&mut self, recipe: Recipe) {
        self.package.insert(recipe.spec.clone(), recipe);
    }

    /// Drops the packages that `unwanted` picks, so that they are resolved afresh.
    pub fn forget(&mut self, unwanted: impl Fn(&Id) -> bool) {
        self.resolved.retain(|_, id| !unwanted(id));
        self.package.retain(|id, _| !unwanted(id));
    }
}
