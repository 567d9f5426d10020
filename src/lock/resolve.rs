//! Specs → a lock that has their recipes, with every pin filled in, and those of all that they
//! need.

use std::collections::BTreeMap;

use super::files::keep_pins;
use crate::catalogue::{Catalogue, Project};
use crate::error::{Context, Result, bail};
use crate::model::{
    CondaPin, CondaPins, Edge, Id, LockFile, Os, Pins, Platform, PythonPins, Recipe, Spec,
};
use crate::plan::{self, Chain};
use crate::python::{self, Provided};
use crate::words;

/// What turns a recipe's `[conda]` and `[python]` tables into pins.
pub trait Solvers {
    fn conda(&self, recipe: &Recipe) -> Result<Vec<CondaPin>>;

    /// Stays with the `earlier` versions where it can.
    fn python(
        &self,
        recipe: &Recipe,
        provided: &Provided,
        earlier: &PythonPins,
    ) -> Result<PythonPins>;
}

pub struct Resolver<'a> {
    catalogue: &'a Catalogue,
    solvers: &'a dyn Solvers,
    machine: Platform,
    /// A project's lock, whose recipes stand in for the built-in ones.
    old: &'a LockFile,
    /// Picks the manifests in folders that are solved again, whatever their locks say.
    pub refresh: &'a dyn Fn(&Id) -> bool,
    /// A recipe enters it once all that it needs is there.
    pub new: LockFile,
    chain: Chain,
}

impl<'a> Resolver<'a> {
    pub fn new(
        catalogue: &'a Catalogue,
        solvers: &'a dyn Solvers,
        machine: Platform,
        old: &'a LockFile,
    ) -> Self {
        let new = LockFile::default();
        Self { catalogue, solvers, machine, old, refresh: &|_| false, new, chain: Chain::default() }
    }

    /// Returns the project's own packages on each of its platforms.
    pub fn add_project(&mut self, project: &Project) -> Result<BTreeMap<Platform, Vec<Id>>> {
        let mut roots = BTreeMap::new();
        for platform in project.platforms(self.machine) {
            let mut ids = self.add_all(&project.file.packages, platform)?;
            for recipe in project.own_recipes(platform)? {
                ids.push(self.add_recipe(recipe)?);
            }
            roots.insert(platform, ids);
        }
        Ok(roots)
    }

    pub fn add_all(&mut self, specs: &[Spec], platform: Platform) -> Result<Vec<Id>> {
        specs.iter().map(|spec| self.add(spec, platform)).collect()
    }

    /// `platform` is for a spec that names none.
    pub fn add(&mut self, spec: &Spec, platform: Platform) -> Result<Id> {
        let spec = spec.on(platform);
        if let Some(id) = self.new.resolved.get(&spec) {
            return Ok(id.clone());
        }
        let recipe = self.find(&spec, spec.platform.unwrap_or(platform));
        let recipe = match self.chain.innermost() {
            Some(user) => recipe.context(|| format!("`{user}` needs `{spec}`"))?,
            None => recipe?,
        };
        let id = self.insert(recipe)?;
        self.new.resolved.insert(spec, id.clone());
        Ok(id)
    }

    /// Adds a recipe that has no manifest file.
    pub fn add_recipe(&mut self, mut recipe: Recipe) -> Result<Id> {
        self.pin(&mut recipe, &[])?;
        let id = self.insert(recipe.into())?;
        self.new.resolved.insert(id.clone().into(), id.clone());
        Ok(id)
    }

    /// A manifest in a folder is read afresh. For a built-in one, the old lock's recipe stands.
    #[inline(never)]
    fn find(&mut self, spec: &Spec, platform: Platform) -> Result<Box<Recipe>> {
        let locked = self.old.recipe_for(spec);
        // A newer manifest in a folder waits for `update`, like a newer built-in one.
        let exact = locked
            .map(|recipe| Spec { version: Some(recipe.spec.version.clone()), ..spec.clone() });
        let in_folder =
            exact.iter().chain([spec]).find_map(|spec| self.catalogue.find_in_folders(spec));
        let file = match (in_folder, locked) {
            (Some(file), _) => file,
            (None, Some(recipe)) => return Ok(recipe.clone().into()),
            (None, None) => self.catalogue.find_built_in(spec)?,
        };
        let mut recipe = file.recipe(platform, &spec.variants)?;
        // Another spec may have led to the same package.
        let locked = self.old.recipe(&recipe.spec).filter(|_| file.folder.is_none());
        if let Some(known) = self.new.recipe(&recipe.spec).or(locked) {
            return Ok(known.clone().into());
        }
        let locks = self.catalogue.locks(&file, &recipe.spec)?;
        tracing::debug!(
            "`{spec}` is {}, from {}",
            recipe.spec,
            file.folder.as_deref().unwrap_or("the built-in catalogue".as_ref()).display()
        );
        if self.pin(&mut recipe, &locks)? {
            keep_pins(self.catalogue, &recipe)?;
        }
        Ok(recipe.into())
    }

    /// Fills in the pins from the first lock that is current. True if it had to solve.
    fn pin(&mut self, recipe: &mut Recipe, manifest_locks: &[LockFile]) -> Result<bool> {
        let locks = [self.old].into_iter().chain(manifest_locks);
        let known: Vec<&Pins> =
            locks.filter_map(|lock| Some(&lock.recipe(&recipe.spec)?.pins)).collect();
        // What another lock has learnt since does not make a project's lock stale.
        recipe.pins.observed = match self.old.recipe(&recipe.spec) {
            Some(locked) if locked.manifest == recipe.manifest && locked.paths == recipe.paths => {
                locked.pins.observed.clone()
            }
            _ => known.iter().rev().find_map(|pins| pins.observed.clone()),
        };
        let checksums = known.iter().map(|pins| &pins.checksums).find(|hashes| !hashes.is_empty());
        recipe.pins.checksums = checksums.cloned().unwrap_or_default();

        let is_refreshed = recipe.folder.is_some() && (self.refresh)(&recipe.spec);
        let usable = if is_refreshed { &[] } else { &known[..] };
        let solved_conda = self.pin_conda(recipe, usable)?;
        let solved_python = self.pin_python(recipe, usable)?;
        Ok(solved_conda || solved_python)
    }

    fn pin_conda(&self, recipe: &mut Recipe, known: &[&Pins]) -> Result<bool> {
        let mut request = recipe.manifest.conda.packages.clone();
        request.sort();
        let mut earlier = known.iter().filter_map(|pins| pins.conda.as_ref());
        recipe.pins.conda = earlier.find(|pins| pins.request == request).cloned();
        if recipe.pins.conda.is_some() || request.is_empty() {
            return Ok(false);
        }
        let files = self.solvers.conda(recipe)?;
        let single_run_paths = recipe.spec.platform.os == Os::Darwin;
        recipe.pins.conda = Some(CondaPins { request, files, single_run_paths });
        Ok(true)
    }

    fn pin_python(&mut self, recipe: &mut Recipe, known: &[&Pins]) -> Result<bool> {
        if recipe.manifest.python.requirements.is_empty() {
            return Ok(false);
        }
        self.chain.enter(&recipe.spec)?;
        let provided = self.provided_to(recipe);
        self.chain.leave();
        let provided = provided?;

        let request = provided.request(recipe);
        let mut earlier = known.iter().filter_map(|pins| pins.python.as_ref());
        recipe.pins.python = earlier.clone().find(|pins| pins.request == request).cloned();
        if recipe.pins.python.is_some() {
            return Ok(false);
        }
        let pins = self
            .solvers
            .python(recipe, &provided, &earlier.next().cloned().unwrap_or_default())
            .context(|| format!("cannot solve the Python requirements of `{}`", recipe.spec))?;
        recipe.pins.python = Some(PythonPins { request, ..pins });
        Ok(true)
    }

    fn provided_to(&mut self, recipe: &Recipe) -> Result<Provided> {
        let beside = self.add_all(&recipe.manifest.deps.run, recipe.spec.platform)?;
        let plan = plan::of_lock(&self.new, &beside)?;
        let Some(provided) = Provided::by(&plan.recipes_nearest_first(&plan.roots)) else {
            bail!(
                "`{}` has Python requirements, and no package beside them has a Python",
                recipe.spec;
                "add one of {}", words::quoted(self.catalogue.providers("python", self.machine))
            );
        };
        Ok(provided)
    }

    /// This recurses as deep as the dependencies go, so the recipes lie on the heap.
    fn insert(&mut self, recipe: Box<Recipe>) -> Result<Id> {
        let id = recipe.spec.clone();
        if self.new.recipe(&id).is_none() {
            self.chain.enter(&id)?;
            let outcome = self.add_dependencies(&recipe);
            self.chain.leave();
            outcome?;
            self.put(recipe);
        }
        Ok(id)
    }

    #[inline(never)]
    fn put(&mut self, recipe: Box<Recipe>) {
        self.new.put(*recipe);
    }

    fn add_dependencies(&mut self, recipe: &Recipe) -> Result<()> {
        let platform = recipe.spec.platform;
        for (edge, spec) in recipe.declared_dependencies() {
            let id = self.add(&spec, platform)?;
            if let Some(tool) = self.new.recipe(&id).filter(|_| edge == Edge::Build) {
                self.add_all(&tool.manifest.deps.implied.clone(), platform)?;
            }
        }
        self.add_python_packages(recipe)
    }

    /// Adds the recipe of each wheel and sdist. The old lock's stands, whatever the catalogue says
    /// today.
    #[inline(never)]
    fn add_python_packages(&mut self, owner: &Recipe) -> Result<()> {
        let has_sdist = python::pinned_dependencies(owner).any(|(_, pin)| !pin.is_wheel());
        let provided = has_sdist.then(|| self.provided_to(owner)).transpose()?;
        for (_, pin) in python::pinned_dependencies(owner) {
            let fresh = match &provided {
                Some(provided) if !pin.is_wheel() => {
                    python::sdist_recipe(pin, owner, &provided.interpreter.spec, self.catalogue)?
                }
                _ => python::wheel_recipe(pin, owner.spec.platform)?,
            };
            let mut recipe = self.old.recipe(&fresh.spec).unwrap_or(&fresh).clone();
            // An owner in a folder has the patches, and its excuses may have changed.
            if !pin.is_wheel() && owner.folder.is_some() {
                recipe.folder = fresh.folder;
                recipe.manifest.audit = fresh.manifest.audit;
            }
            self.insert(recipe.into())?;
        }
        Ok(())
    }
}
