//! Specs → recipes with every pin filled in → nodes.

use std::collections::BTreeMap;

use super::python::{self, Given, SolvePython};
use super::{Edge, Plan};
use crate::error::{Context, Result, bail};
use crate::manifest::{
    Catalogue, CondaPin, CondaPins, Id, LockFile, Os, Pins, Platform, PythonPin, Recipe, Spec,
};

/// The package that scripts on Linux run with. On macOS the system provides the same.
const BASE_SET: &str = "base";
/// Far above real use, and far below what the stack holds.
const MAX_DEPTH: usize = 1000;

/// What turns a recipe's `[conda]` and `[python]` tables into pins.
#[derive(Clone, Copy)]
pub struct Solvers<'a> {
    pub conda: &'a dyn Fn(&Recipe) -> Result<Vec<CondaPin>>,
    pub python: &'a SolvePython<'a>,
}

pub struct Resolver<'a> {
    catalogue: &'a Catalogue,
    /// A project's lock, whose recipes stand in for the built-in ones.
    locked: &'a LockFile,
    solve: Solvers<'a>,
    /// Solve again the manifests in folders that this picks, whatever their locks say.
    pub refresh: &'a dyn Fn(&Id) -> bool,
    plan: Plan,
    resolved: BTreeMap<Spec, usize>,
    by_id: BTreeMap<Id, usize>,
    chain: Vec<Id>,
}

/// The plan of all that a project's lock holds.
pub fn of_lock(lock: &LockFile, catalogue: &Catalogue) -> Result<Plan> {
    let lacking = |recipe: &Recipe| {
        crate::error::Error::new(format!("it lacks the pins of `{}`", recipe.spec))
    };
    let solve = Solvers {
        conda: &|recipe| Err(lacking(recipe)),
        python: &|recipe, _, _| Err(lacking(recipe)),
    };
    let mut resolver = Resolver::new(catalogue, lock, solve);
    let roots = lock
        .recipes()
        .iter()
        .map(|recipe| resolver.insert(recipe.clone()))
        .collect::<Result<_>>()?;
    Ok(resolver.finish(roots).0)
}

impl<'a> Resolver<'a> {
    pub fn new(catalogue: &'a Catalogue, locked: &'a LockFile, solve: Solvers<'a>) -> Self {
        let (plan, resolved, by_id, chain) = Default::default();
        Self { catalogue, locked, solve, refresh: &|_| false, plan, resolved, by_id, chain }
    }

    pub fn add(&mut self, spec: &Spec, platform: Platform) -> Result<usize> {
        let spec = spec.on(platform);
        if let Some(&index) = self.resolved.get(&spec) {
            return Ok(index);
        }
        let recipe = self.find(&spec, spec.platform.unwrap_or(platform));
        let recipe = match self.chain.last() {
            Some(user) => recipe.context(|| format!("`{user}` needs `{spec}`"))?,
            None => recipe?,
        };
        let index = self.insert(recipe)?;
        self.resolved.insert(spec, index);
        Ok(index)
    }

    /// Adds a recipe that has no manifest file.
    pub fn add_recipe(&mut self, mut recipe: Recipe) -> Result<usize> {
        self.pin(&mut recipe, &[])?;
        let spec = recipe.spec.clone().into();
        let index = self.insert(recipe)?;
        self.resolved.insert(spec, index);
        Ok(index)
    }

    /// The plan, and a lock of all that is in it.
    pub fn finish(mut self, roots: Vec<usize>) -> (Plan, LockFile) {
        self.plan.roots = roots;
        let mut lock = LockFile::default();
        for (spec, index) in self.resolved {
            lock.resolved.insert(spec, self.plan.nodes[index].id().clone());
        }
        self.plan.nodes.iter().for_each(|node| lock.put(node.recipe.clone()));
        (self.plan, lock)
    }

    fn find(&mut self, spec: &Spec, platform: Platform) -> Result<Recipe> {
        let lock = self.locked;
        let locked = lock.resolved.get(spec).and_then(|id| lock.recipe(id));
        // A newer manifest in a folder waits for `update`, like a newer built-in one.
        let exact = locked
            .map(|recipe| Spec { version: Some(recipe.spec.version.clone()), ..spec.clone() });
        let in_folder = exact.iter().chain([spec]).find_map(|s| self.catalogue.find_in_folders(s));
        let listed = match (in_folder, locked) {
            (Some(listed), _) => listed,
            (None, Some(recipe)) => return Ok(recipe.clone()),
            (None, None) => self.catalogue.find_built_in(spec)?,
        };
        let mut recipe = listed.recipe(platform, &spec.variants)?;
        if let Some(&index) = self.by_id.get(&recipe.spec) {
            return Ok(self.plan.nodes[index].recipe.clone());
        } else if let (None, Some(locked)) = (&listed.folder, self.locked.recipe(&recipe.spec)) {
            return Ok(locked.clone());
        }
        let locks = self.catalogue.locks(&listed, &recipe.spec)?;
        if self.pin(&mut recipe, &locks)? {
            self.catalogue.keep_pins(&recipe)?;
        }
        Ok(recipe)
    }

    /// Fills in the pins from the first lock that is current. True if it had to solve.
    fn pin(&mut self, recipe: &mut Recipe, locks: &[LockFile]) -> Result<bool> {
        let mut request = recipe.manifest.conda.packages.clone();
        request.sort();
        let refresh = recipe.folder.is_some() && (self.refresh)(&recipe.spec);
        let known: Vec<&Pins> = ([self.locked].into_iter().chain(locks))
            .filter_map(|lock| Some(&lock.recipe(&recipe.spec)?.pins))
            .collect();
        // What another lock has learnt since does not make a project's lock stale.
        recipe.pins.observed = match self.locked.recipe(&recipe.spec) {
            Some(locked) if locked.manifest == recipe.manifest && locked.paths == recipe.paths => {
                locked.pins.observed.clone()
            }
            _ => known.iter().rev().find_map(|pins| pins.observed.clone()),
        };
        let mut solved = known.iter().filter_map(|pins| pins.conda.as_ref());
        recipe.pins.conda = solved.find(|pins| pins.request == request && !refresh).cloned();
        let stale = recipe.pins.conda.is_none() && !request.is_empty();
        if stale {
            let files = (self.solve.conda)(recipe)?;
            let single_run_paths = recipe.spec.platform.os == Os::Darwin;
            recipe.pins.conda = Some(CondaPins { request, files, single_run_paths });
        }
        recipe.pins.checksums = known
            .iter()
            .map(|pins| &pins.checksums)
            .find(|hashes| !hashes.is_empty())
            .cloned()
            .unwrap_or_default();
        if recipe.manifest.python.requirements.is_empty() {
            return Ok(stale);
        }

        let given = self.below(&recipe.spec, |resolver| resolver.given(recipe))?;
        let request = given.request(recipe);
        let mut solved = known.iter().filter_map(|pins| pins.python.as_ref()).filter(|_| !refresh);
        recipe.pins.python = solved.clone().find(|pins| pins.request == request).cloned();
        if recipe.pins.python.is_some() {
            return Ok(stale);
        }
        let pins = (self.solve.python)(recipe, &given, solved.next());
        let pins =
            pins.context(|| format!("cannot solve the Python requirements of `{}`", recipe.spec))?;
        recipe.pins.python = Some(crate::manifest::PythonPins { request, ..pins });
        Ok(true)
    }

    fn given(&mut self, recipe: &Recipe) -> Result<Given> {
        let specs = recipe.manifest.deps.run.iter();
        let dependencies =
            specs.map(|spec| self.add(spec, recipe.spec.platform)).collect::<Result<Vec<_>>>()?;
        Given::by(&self.plan, &dependencies, &recipe.spec, self.catalogue)
    }

    /// Adds the recipe of a wheel or an sdist. The lock's stands, whatever the catalogue says today.
    fn add_pin(&mut self, pin: &PythonPin, owner: &Recipe) -> Result<usize> {
        let fresh = match pin.is_wheel() {
            true => python::wheel_recipe(pin, owner.spec.platform)?,
            false => python::sdist_recipe(
                pin,
                owner,
                &self.given(owner)?.interpreter.spec,
                self.catalogue,
            )?,
        };
        let Some(mut locked) = self.locked.recipe(&fresh.spec).cloned() else {
            return self.insert(fresh);
        };
        if !pin.is_wheel() && owner.folder.is_some() {
            (locked.folder, locked.manifest.audit) = (fresh.folder, fresh.manifest.audit);
        }
        self.insert(locked)
    }

    fn insert(&mut self, recipe: Recipe) -> Result<usize> {
        let id = recipe.spec.clone();
        if let Some(&index) = self.by_id.get(&id) {
            return Ok(index);
        }
        let edges = self.below(&id, |resolver| resolver.edges(&recipe))?;
        let index = self.plan.push(recipe, edges)?;
        self.by_id.insert(id, index);
        Ok(index)
    }

    /// Runs `work`, which resolves dependencies of `id`.
    fn below<T>(&mut self, id: &Id, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(start) = self.chain.iter().position(|other| other == id) {
            let cycle: Vec<_> = self.chain[start..].iter().chain([id]).map(Id::to_string).collect();
            bail!("dependency cycle: {}", cycle.join(" -> "); "remove one of these from `[deps]`");
        } else if self.chain.len() >= MAX_DEPTH {
            bail!("`{id}` lies more than {MAX_DEPTH} dependencies deep");
        }
        self.chain.push(id.clone());
        let outcome = work(self);
        self.chain.pop();
        outcome
    }

    fn edges(&mut self, recipe: &Recipe) -> Result<Vec<(Edge, usize)>> {
        let (manifest, platform) = (&recipe.manifest, recipe.spec.platform);
        let (builds, checks) = (manifest.build.is_some(), manifest.check.is_some());
        let mut edges = Vec::new();
        let mut link = |resolver: &mut Self, edge, spec: &Spec| -> Result<usize> {
            let index = resolver.add(spec, platform)?;
            if !edges.contains(&(edge, index)) {
                edges.push((edge, index));
            }
            Ok(index)
        };
        for spec in manifest.deps.run.iter().chain(&manifest.deps.implied) {
            link(self, Edge::Run, spec)?;
        }
        for spec in manifest.deps.build.iter().filter(|_| builds) {
            let tool = link(self, Edge::Build, spec)?;
            for spec in &self.plan.nodes[tool].recipe.manifest.deps.implied.clone() {
                link(self, Edge::Run, spec)?;
            }
        }
        for spec in manifest.deps.check.iter().filter(|_| checks) {
            link(self, Edge::Check, spec)?;
        }
        // The base set is checked with itself.
        if platform.os == Os::Linux && (builds || checks && recipe.spec.name != BASE_SET) {
            link(self, Edge::Base, &BASE_SET.parse()?)?;
        }
        for pin in recipe.pins.python.iter().flat_map(|pins| &pins.files) {
            edges.push((Edge::Run, self.add_pin(pin, recipe)?));
        }
        for pin in &recipe.pins.tools {
            edges.push((Edge::Build, self.add_pin(pin, recipe)?));
        }
        Ok(edges)
    }
}
