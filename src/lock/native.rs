//! A lock says that a package is cross-compiled. Where neither the store nor a cache has that, a
//! machine of the package's own platform compiles it natively, under another key. The lock stays as
//! it is.

use mlstore_store::Digest;

use super::resolve::Resolver;
use super::solvers::{locked_resolver, resolver};
use crate::context::Context;
use crate::error::{Result, WithContext};
use crate::model::{Edge, Id, LockFile};
use crate::plan::Plan;

pub struct Choice<'a> {
    pub context: &'a Context<'a>,
    /// Builds go to a machine of the package's own platform.
    pub has_builder: bool,
    /// Nothing may be solved.
    pub locked: bool,
    pub plan_of: &'a dyn Fn(&LockFile) -> Result<Plan>,
}

impl Choice<'_> {
    pub fn plan(&self, lock: &LockFile) -> Result<Plan> {
        let mut plan = (self.plan_of)(lock)?;
        // Dependencies first, because each choice changes the keys above it.
        let crossed = plan.nodes().iter().filter(|node| node.recipe.build_platform.is_some());
        let mut changed: Option<LockFile> = None;
        for id in Vec::from_iter(crossed.map(|node| node.id().clone())) {
            let Some(key) = key_in(&plan, &id) else { continue };
            if let Some(lock) = self.choose(changed.as_ref().unwrap_or(lock), &id, key)? {
                plan = (self.plan_of)(&lock)?;
                changed = Some(lock);
            }
        }
        Ok(plan)
    }

    /// `key` is that of the cross build. `None` if the lock serves as it is.
    fn choose(&self, lock: &LockFile, id: &Id, key: Digest) -> Result<Option<LockFile>> {
        let Context { store, caches, settings, .. } = self.context;
        let is_here = id.platform == settings.machine;
        let is_cached = |key: &Digest| caches.find(id, key, None).is_some();
        if let Some(record) = store.present(&key)? {
            // For a check that is owed, and for a repair, which pulls it again.
            let with_tools = || self.with_tools_of_check(lock, id, !record.made.checked).ok();
            return Ok(is_here.then(with_tools).flatten());
        }

        // Only what is pinned already can have been built.
        let native = self.with_native_recipe(lock, id, false).ok();
        let native_key = native.as_ref().and_then(|lock| key_in(&(self.plan_of)(lock).ok()?, id));
        if native_key.is_some_and(|key| matches!(store.present(&key), Ok(Some(_)))) {
            Ok(native)
        } else if is_cached(&key) {
            // No lock has these, and they are in no key.
            is_here.then(|| self.with_tools_of_check(lock, id, true)).transpose()
        } else if native_key.is_some_and(|key| is_cached(&key)) {
            Ok(native)
        } else if is_here {
            let native = self.with_native_recipe(lock, id, !self.locked);
            let failure = || format!("no cache has `{id}`, and it cannot be compiled here");
            let hint = "build it on a linux-x86_64 machine, and push it";
            native.context(failure).map(Some).map_err(|error| error.hint(hint))
        } else {
            // A platform with no compiler of its own is left to the cross build.
            Ok(self
                .has_builder
                .then(|| self.with_native_recipe(lock, id, !self.locked).ok())
                .flatten())
        }
    }

    fn resolver<'a>(&'a self, lock: &'a LockFile, may_solve: bool) -> Resolver<'a> {
        let mut resolver = match may_solve {
            true => resolver(self.context, lock),
            false => locked_resolver(self.context, lock),
        };
        resolver.new = lock.clone();
        resolver
    }

    fn with_native_recipe(&self, lock: &LockFile, id: &Id, may_solve: bool) -> Result<LockFile> {
        let mut recipe = lock.recipe(id).context(|| format!("the lock lacks `{id}`"))?.clone();
        recipe.build_platform = None;
        let mut resolver = self.resolver(lock, may_solve);
        resolver.add_dependencies(&mut recipe)?;
        resolver.new.put(recipe);
        Ok(resolver.new)
    }

    fn with_tools_of_check(&self, lock: &LockFile, id: &Id, may_solve: bool) -> Result<LockFile> {
        let recipe = lock.recipe(id).context(|| format!("the lock lacks `{id}`"))?;
        let mut resolver = self.resolver(lock, may_solve);
        resolver.add_conda_set(recipe, Edge::Check)?;
        resolver.add_all(&recipe.for_owed_check(), id.platform)?;
        Ok(resolver.new)
    }
}

fn key_in(plan: &Plan, id: &Id) -> Option<Digest> {
    plan.nodes().iter().find(|node| node.id() == id).map(|node| node.key)
}
