//! The third step of locking: specs → a lock that has their recipes, with every pin filled in, and
//! those of all that they need.

use std::collections::BTreeMap;
use std::path::Path;

use super::files::keep_pins;
use super::staleness::{self, Staleness};
use super::{cross, own_packages, preferences};
use crate::catalogue::{Catalogue, read_lock};
use crate::error::{Result, WithContext, bail};
use crate::model::{
    CondaPin, CondaPins, Distribution, Edge, Id, LockFile, Pins, Platform, PythonPin, PythonPins,
    Recipe, Revision, Spec,
};
use crate::plan::{self, Chain};
use crate::project::{Project, PyProject};
use crate::python::{self, Problem, Provided};
use crate::{conda, words};

/// What turns a recipe's `[conda]` and `[python]` tables into pins.
pub trait Solvers {
    /// Stays with the `earlier` files where it can, and takes the newest of the `upgraded`.
    fn conda(
        &self,
        recipe: &Recipe,
        earlier: &[CondaPin],
        upgraded: &[String],
    ) -> Result<Vec<CondaPin>>;

    fn python(&self, problem: &Problem) -> Result<PythonPins>;
}

/// An environment's name and a platform → the packages that the project lists there.
pub type Roots = BTreeMap<(String, Platform), Vec<Id>>;

/// The conda packages and distributions that are to take their newest versions.
#[derive(Clone, Default)]
pub struct Upgrades {
    pub conda: Vec<String>,
    pub pypi: Vec<Distribution>,
}

pub struct Resolver<'a> {
    catalogue: &'a Catalogue,
    /// With none, whatever is not pinned yet is an error.
    solvers: Option<&'a dyn Solvers>,
    machine: Platform,
    /// A project's lock, whose recipes stand in for the built-in ones.
    old: &'a LockFile,
    /// Picks the manifests in folders that are solved again, whatever their locks say.
    pub refresh: &'a dyn Fn(&Id) -> bool,
    pub upgrades: Upgrades,
    /// What is solved for a manifest is written beside it.
    pub keeps_pins: bool,
    /// A recipe enters it once all that it needs is there.
    pub new: LockFile,
    chain: Chain,
    memory: python::Memory,
}

impl<'a> Resolver<'a> {
    pub fn new(
        catalogue: &'a Catalogue,
        solvers: Option<&'a dyn Solvers>,
        machine: Platform,
        old: &'a LockFile,
    ) -> Self {
        let new = LockFile::default();
        Self {
            catalogue,
            solvers,
            machine,
            old,
            refresh: &|_| false,
            upgrades: Upgrades::default(),
            keeps_pins: true,
            new,
            chain: Chain::default(),
            memory: python::Memory::default(),
        }
    }

    pub fn add_project(&mut self, project: &Project) -> Result<Roots> {
        let mut roots = Roots::new();
        for environment in project.environments() {
            for platform in project.platforms(environment, self.machine) {
                let ids = self.add_environment(project, environment, platform)?;
                roots.insert((environment.into(), platform), ids);
            }
        }
        Ok(roots)
    }

    fn add_environment(
        &mut self,
        project: &Project,
        name: &str,
        platform: Platform,
    ) -> Result<Vec<Id>> {
        let mut file = project.resolve(name, platform)?;
        own_packages::join_conda_sets(&mut file, platform, self.catalogue);
        let mut ids = self.add_all(&file.packages, platform)?;
        let mut beside = file.packages.clone();
        if let Some(recipe) = own_packages::conda(&file, name, platform) {
            let id = self.add_own(recipe, None)?;
            beside.push(id.clone().into());
            ids.push(id);
        }
        if let Some(recipe) = own_packages::python(&file, name, platform, &project.folder, beside)?
        {
            let id = self.add_own(recipe, project.pyproject(&file)?.as_ref())?;
            ids.push(id.clone());
            ids.extend(self.add_editable_packages(&id, &project.folder)?);
        }
        Ok(ids)
    }

    /// Environments that ask for the same share one package.
    fn add_own(&mut self, mut recipe: Recipe, pyproject: Option<&PyProject>) -> Result<Id> {
        let is_same =
            |other: &&Recipe| is_sibling(other, &recipe) && other.manifest == recipe.manifest;
        if let Some(other) = self.new.recipes().find(is_same) {
            return Ok(other.spec.clone());
        }
        self.pin(&mut recipe, &[], pyproject)?;
        self.add_pinned(recipe)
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
        self.pin(&mut recipe, &[], None)?;
        self.add_pinned(recipe)
    }

    fn add_pinned(&mut self, recipe: Recipe) -> Result<Id> {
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
        let mut recipe = file
            .recipe(platform, &spec.variants)
            .map_err(|error| self.catalogue.offer_other_versions(error, &file, platform))?;
        recipe.build_platform = cross::build_platform(&recipe, self.catalogue);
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
        if self.pin(&mut recipe, &locks, None)? && self.keeps_pins {
            keep_pins(self.catalogue, &recipe, &recipe)?;
        }
        Ok(recipe.into())
    }

    /// Fills in the pins from the first lock that is current. True if it had to solve.
    fn pin(
        &mut self,
        recipe: &mut Recipe,
        manifest_locks: &[LockFile],
        pyproject: Option<&PyProject>,
    ) -> Result<bool> {
        let locks = [self.old].into_iter().chain(manifest_locks);
        let known: Vec<&Pins> =
            locks.filter_map(|lock| Some(&lock.recipe(&recipe.spec)?.pins)).collect();
        // What another lock has learnt since does not make a project's lock stale.
        recipe.pins.observed = match self.old.recipe(&recipe.spec) {
            Some(locked) if is_unchanged(locked, recipe) => locked.pins.observed.clone(),
            _ => known.iter().rev().find_map(|pins| pins.observed.clone()),
        };
        let checksums = known.iter().map(|pins| &pins.checksums).find(|hashes| !hashes.is_empty());
        recipe.pins.checksums = checksums.cloned().unwrap_or_default();

        let is_refreshed = recipe.folder.is_some() && (self.refresh)(&recipe.spec);
        let usable = if is_refreshed { &[] } else { &known[..] };
        let solved_conda = self.pin_conda(recipe, usable)?;
        let solved_python = self.pin_python(recipe, usable, pyproject)?;
        Ok(solved_conda || solved_python)
    }

    /// The pins from which the solution of a recipe that has none may start: those of another
    /// environment, or those that it had as one.
    fn pins_of_sibling(&self, recipe: &Recipe) -> Option<&Pins> {
        let mut all = recipe.is_own().then(|| self.new.recipes().chain(self.old.recipes()))?;
        let sibling = all.find(|other| is_sibling(other, recipe) && other.spec != recipe.spec);
        sibling.map(|other| &other.pins)
    }

    fn pin_conda(&self, recipe: &mut Recipe, known: &[&Pins]) -> Result<bool> {
        if recipe.manifest.conda.packages.is_empty() {
            return Ok(false);
        }
        let request = conda::request(recipe);
        let mut earlier = known.iter().filter_map(|pins| pins.conda.as_ref());
        let check = |pins: &CondaPins| staleness::of_conda(recipe, pins, &request);
        let solvers = match staleness::first_current(earlier.clone(), check) {
            Ok(pins) => {
                recipe.pins.conda = Some(pins.clone());
                return Ok(false);
            }
            Err(why) => self.solvers_for(recipe, &why)?,
        };
        let earlier = earlier.next().or_else(|| self.pins_of_sibling(recipe)?.conda.as_ref());
        let earlier = preferences::for_conda(earlier, &request);
        let files = solvers.conda(recipe, earlier, &self.upgrades.conda)?;
        recipe.pins.conda = Some(CondaPins { revision: Revision::NEWEST, request, files });
        Ok(true)
    }

    fn solvers_for(&self, recipe: &Recipe, why: &Staleness) -> Result<&'a dyn Solvers> {
        let owner = match recipe.is_own() {
            true => format!("the project's packages for {}", recipe.spec.platform),
            false => format!("`{}`", recipe.spec),
        };
        tracing::debug!("the pins of {owner} must be solved: {why}");
        let Some(solvers) = self.solvers else {
            bail!(
                "the pins of {owner} are missing or stale, and `--locked` was given: {why}";
                "run `mlstore lock`, and commit the lock"
            );
        };
        Ok(solvers)
    }

    fn pin_python(
        &mut self,
        recipe: &mut Recipe,
        known: &[&Pins],
        pyproject: Option<&PyProject>,
    ) -> Result<bool> {
        if !recipe.manifest.python.asks_for_any() {
            return Ok(false);
        }
        self.chain.enter(&recipe.spec)?;
        let provided = self.provided_to(recipe);
        self.chain.leave();
        let provided = provided?;
        let request = provided.request(recipe, pyproject)?;
        let before = self.old.recipe(&provided.interpreter.spec);
        let is_same_set =
            before.is_none_or(|set| set.conda_pins() == provided.interpreter.conda_pins());
        let check = |pins: &PythonPins| {
            if is_same_set && provided.fits_version_1(recipe, &pins.request) {
                return Ok(());
            }
            staleness::of_python(pins, &request, pyproject)?;
            python::changed_folder(recipe, pins, pyproject)
                .map(Staleness::Folder)
                .map_or(Ok(()), Err)
        };
        let mut earlier = known.iter().filter_map(|pins| pins.python.as_ref());
        let solvers = match staleness::first_current(earlier.clone(), check) {
            Ok(pins) => {
                recipe.pins.python = Some(pins.clone());
                return Ok(false);
            }
            Err(why) => self.solvers_for(recipe, &why)?,
        };
        let earlier = earlier.next().or_else(|| self.pins_of_sibling(recipe)?.python.as_ref());
        let start = earlier.map(|it| preferences::for_python(recipe, it, &request, self.old));
        let earlier = earlier.cloned().unwrap_or_default();
        let mut upgraded = self.upgrades.pypi.clone();
        upgraded.retain(|name| earlier.files.iter().any(|pin| pin.name == *name));
        let problem = Problem {
            recipe,
            provided: &provided,
            pyproject,
            earlier: &earlier,
            preferred: &start.unwrap_or_default(),
            upgraded: &upgraded,
            is_update: (self.refresh)(&recipe.spec),
            memory: &self.memory,
        };
        let pins = solvers
            .python(&problem)
            .context(|| format!("cannot solve the Python requirements of `{}`", recipe.spec))?;
        recipe.pins.python = Some(PythonPins { revision: Revision::NEWEST, request, ..pins });
        Ok(true)
    }

    fn provided_to(&mut self, recipe: &Recipe) -> Result<Provided> {
        self.add_conda_set(recipe, Edge::Run)?;
        let beside = self.add_all(&recipe.listed(Edge::Run), recipe.spec.platform)?;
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
    fn insert(&mut self, mut recipe: Box<Recipe>) -> Result<Id> {
        let id = recipe.spec.clone();
        if self.new.recipe(&id).is_none() {
            self.chain.enter(&id)?;
            let outcome = self.add_dependencies(&mut recipe);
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

    /// Adds what the recipe needs, and gives it what its compilers bring.
    pub fn add_dependencies(&mut self, recipe: &mut Recipe) -> Result<()> {
        let platform = recipe.spec.platform;
        let checks = recipe.build_platform.is_none().then_some(Edge::Check);
        for edge in [Edge::Run, Edge::Build].into_iter().chain(checks) {
            self.add_conda_set(recipe, edge)?;
        }
        for (edge, spec) in recipe.declared_dependencies() {
            let id = self.add(&spec, platform)?;
            if let Some(tool) = self.new.recipe(&id).filter(|_| edge == Edge::Build) {
                recipe.manifest.adopt(&tool.manifest.toolchain);
                self.add_all(&tool.manifest.deps.implied.clone(), platform)?;
            }
        }
        self.add_python_packages(recipe)
    }

    /// Adds the package of one list's `conda:` entries. Its pins lie with those of `owner`.
    #[inline(never)]
    pub fn add_conda_set(&mut self, owner: &Recipe, edge: Edge) -> Result<()> {
        let is_new = |set: &Recipe| self.new.recipe(&set.spec).is_none();
        let Some(mut set) = owner.conda_set(edge)?.filter(is_new) else { return Ok(()) };
        // An sdist's recipe has no manifest of its own.
        let file = self.catalogue.find(&owner.spec.clone().into()).ok();
        let locks = match &file {
            Some(file) => self.catalogue.locks(file, &owner.spec)?,
            None => Vec::from_iter(read_lock(&self.catalogue.lock_in_home(&set.spec))?),
        };
        set.folder = owner.folder.clone().filter(|_| file.is_some());
        if self.pin(&mut set, &locks, None)? && self.keeps_pins {
            keep_pins(self.catalogue, file.map_or(&set, |_| owner), &set)?;
        }
        self.add_pinned(set).map(drop)
    }

    #[inline(never)]
    fn add_python_packages(&mut self, owner: &Recipe) -> Result<()> {
        let pins = owner.python_dependencies().map(|(_, pin, platform)| (pin, platform));
        self.add_pins(owner, &Vec::from_iter(pins)).map(drop)
    }

    fn add_editable_packages(&mut self, owner: &Id, folder: &Path) -> Result<Vec<Id>> {
        let owner = self.new.recipe(owner).cloned().context(|| "the lock lacks the project")?;
        let owner = Recipe { folder: Some(folder.into()), ..owner };
        let pins = owner.pins.python.iter().flat_map(|pins| &pins.files);
        let pins = pins.filter(|pin| pin.is_editable()).map(|pin| (pin, owner.spec.platform));
        self.add_pins(&owner, &Vec::from_iter(pins))
    }

    /// Adds the recipe of each wheel and sdist. The old lock's stands, whatever the catalogue says
    /// today.
    fn add_pins(&mut self, owner: &Recipe, pins: &[(&PythonPin, Platform)]) -> Result<Vec<Id>> {
        let has_sdist = pins.iter().any(|(pin, _)| !pin.is_wheel());
        let provided = has_sdist.then(|| self.provided_to(owner)).transpose()?;
        let mut ids = Vec::new();
        for &(pin, platform) in pins {
            let fresh = match &provided {
                Some(provided) if !pin.is_wheel() => {
                    python::sdist_recipe(pin, owner, &provided.interpreter.spec, self.catalogue)?
                }
                _ => pin.wheel_recipe(platform)?,
            };
            let mut recipe = self.old.recipe(&fresh.spec).unwrap_or(&fresh).clone();
            // An owner in a folder has the patches, and its excuses may have changed.
            if !pin.is_wheel() && owner.folder.is_some() {
                recipe.folder = fresh.folder;
                recipe.manifest.audit = fresh.manifest.audit;
            }
            // The same file may come from another index now.
            if pin.is_wheel() && recipe.manifest.source != fresh.manifest.source {
                recipe.manifest.source = fresh.manifest.source;
                recipe.manifest.description = fresh.manifest.description;
            }
            ids.push(self.insert(recipe.into())?);
        }
        Ok(ids)
    }
}

/// `fresh` has yet to adopt what its compilers bring.
fn is_unchanged(locked: &Recipe, fresh: &Recipe) -> bool {
    let mut manifest = fresh.manifest.clone();
    manifest.fetch = manifest.fetch.or(locked.manifest.fetch.clone());
    manifest.host.tools.extend(locked.manifest.host.tools.clone());
    locked.manifest == manifest && locked.paths == fresh.paths
}

/// Whether the two differ at most in their variants, as the packages of two environments do.
fn is_sibling(one: &Recipe, other: &Recipe) -> bool {
    (&one.spec.name, one.spec.platform) == (&other.spec.name, other.spec.platform)
}
