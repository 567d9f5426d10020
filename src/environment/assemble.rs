//! From a plan to an environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Hold, Origin, Record, Store, files};

use super::{built_links, cargo, cmake, place};
use crate::audit::{self, Severity};
use crate::conda::activation::{self, Set};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::lock::Request;
use crate::model::{Edge, LINK_PATH, OWN_CONDA, PackageKind, PythonPin, Variables};
use crate::plan::{Node, Plan};
use crate::project::{Project, locate};
use crate::python::{self, Origins, Purpose};
use crate::realise::{self, Options};
use crate::settings::Settings;
use crate::{derived, host};

/// Which packages an environment is to have, and how they may be got.
pub struct Wanted<'a> {
    pub request: Request<'a>,
    /// It is called only if there is something to realise.
    pub options: &'a dyn Fn() -> Result<Options>,
}

/// Its packages are in the store, and stay there while this value lives.
pub struct Environment {
    pub variables: Variables,
    /// In the order of its search paths. One that comes from a stamp lists none.
    pub records: Vec<Record>,
    pub origins: Origins,
    pub(super) holds: Vec<Hold>,
    /// Nothing in it has failed that may work the next time.
    pub(super) is_whole: bool,
}

/// The project, if the request is for its packages.
fn project_of<'a>(context: &'a Context, request: Request) -> Option<&'a Project> {
    context.project().ok().filter(|_| request.specs.is_empty())
}

/// Fails if the project asks more of this machine than it has.
pub fn check_machine(context: &Context, request: Request) -> Result<()> {
    let settings = context.settings;
    let is_here = request.platform.is_none_or(|platform| platform == settings.machine);
    let Some(project) = project_of(context, request).filter(|_| is_here) else { return Ok(()) };
    let name = project.environment(settings)?;
    let file = project.resolve(name, settings.machine)?;
    let outcome = host::check_system(&file.host, settings.machine.os);
    outcome.map_err(|error| error.context(format!("the environment `{name}` cannot run here")))
}

impl Environment {
    pub fn realise(context: &Context, plan: &Plan, wanted: &Wanted) -> Result<Self> {
        let (hold, _) = realise::realise(context, plan, (wanted.options)()?)?;
        let mut environment = Self::assemble(context, plan, wanted.request)?;
        environment.holds.push(hold);
        Ok(environment)
    }

    /// The plan's roots are in the store, and the caller holds them. A project's stable place is
    /// brought up to date.
    pub fn assemble(context: &Context, plan: &Plan, request: Request) -> Result<Self> {
        let records = context.store.closure(&plan.keys(&plan.roots))?.ok_or_else(|| {
            Error::new("a package is missing from the store").hint("run `mlstore verify --repair`")
        })?;
        Self::of_records(context, plan, request, records)
    }

    /// As `assemble`. `records` have all that they need to run among them.
    pub fn of_records(
        context: &Context,
        plan: &Plan,
        request: Request,
        mut records: Vec<Record>,
    ) -> Result<Self> {
        let Context { store, settings, reporter, .. } = context;
        records.iter_mut().for_each(|record| export_lib64(record, store));
        let folder = context.project().ok().filter(|_| !request.installs_own).map(|it| &*it.folder);
        let origins =
            Origins { editable: editable_folders(plan)?, direct: direct_urls(plan, folder) };
        let joined = python::join(&mut records, Purpose::User(&origins), store, *reporter)?;
        let python = records.first().filter(|_| joined.is_some()).cloned();
        for warning in python.iter().flat_map(|record| python::warnings(record, store)) {
            reporter.warn(&warning);
        }
        let holds = Vec::from_iter(joined);
        let mut environment =
            Self { variables: Variables::default(), records, origins, holds, is_whole: true };
        let sets = environment.activate_sets(context, plan)?;
        if !request.installs_own {
            environment.show_to_cmake(plan, store)?;
        }
        let platform = request.platform.unwrap_or(settings.machine);
        let project = project_of(context, request);
        let resolve = |it: &Project| it.resolve(it.environment(settings)?, platform);
        let env = project.map(resolve).transpose()?.unwrap_or_default().env;
        environment.variables = Variables::new(&environment.records, store.path(), env.settled())?;
        let main = environment.add_conda_variables(context, &sets, python.as_ref())?;
        // What is packed has the project in another folder.
        if let Some(folder) = folder {
            env.apply(&mut environment.variables, &folder.to_string_lossy())?;
        }
        let is_for_work = platform == settings.machine && !request.installs_own;
        if let Some(project) = project.filter(|_| is_for_work) {
            let python = python.map(|record| store.prefix(&record.prefix));
            if let Some(place) = place::Place::of(project, settings)? {
                place.update(
                    python.as_deref(),
                    main.as_deref(),
                    &mut environment.variables,
                    settings,
                );
            }
            built_links::update(
                &project.folder,
                &environment.records,
                &environment.origins.editable,
                store,
            )?;
        }
        warn_of_duplicate_libraries(context, &environment.variables);
        Ok(environment)
    }

    /// The configurations come last, so that a library's own is found first.
    fn show_to_cmake(&mut self, plan: &Plan, store: &Store) -> Result<()> {
        let nodes = BTreeMap::from_iter(plan.nodes().iter().map(|node| (node.key, node)));
        let mut made = Vec::new();
        for record in &mut self.records {
            let Some(node) = nodes.get(&record.key) else { continue };
            cmake::export_folders(node, record);
            match cmake::configurations(node, record, store) {
                // A home that cannot be written still serves what it has.
                Err(error) if error.is_local() => self.is_whole = false,
                outcome => made.extend(outcome?),
            }
        }
        let (records, holds): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        self.records.extend(records);
        self.holds.extend(holds);
        Ok(())
    }

    /// Puts each conda set's activation before it. Returns the sets, nearest first.
    fn activate_sets(&mut self, context: &Context, plan: &Plan) -> Result<Vec<Record>> {
        let Context { store, settings, reporter, .. } = context;
        let mut sets = Vec::new();
        for record in std::mem::take(&mut self.records) {
            let node = plan.nodes().iter().find(|node| node.key == record.key);
            if let Some(node) = node.filter(|node| node.recipe.kind() == PackageKind::CondaSet) {
                let set = Set { record: &record, store };
                // They may run the set's programs, which only its own system can.
                let is_native = node.id().platform.os == settings.machine.os;
                let made = set.activate(is_native, settings).or_else(|error| {
                    reporter.warn(&format!(
                        "the activation scripts of `{}` are left out: {error}",
                        record.spec
                    ));
                    self.is_whole = false;
                    set.activate(false, settings)
                });
                if !is_native && set.has_scripts() {
                    reporter.warn(&format!(
                        "the activation scripts of `{}` run only on its own system",
                        record.spec
                    ));
                }
                if let Some((activation, hold)) = made? {
                    self.records.push(activation);
                    self.holds.push(hold);
                }
                sets.push(record.clone());
            }
            self.records.push(record);
        }
        Ok(sets)
    }

    /// Returns the prefix that stands for conda's one environment, if any does.
    fn add_conda_variables(
        &mut self,
        context: &Context,
        sets: &[Record],
        python: Option<&Record>,
    ) -> Result<Option<PathBuf>> {
        let store = &context.store;
        for record in self.records.iter().filter(|it| derived::Kind::Activation.describes(it)) {
            activation::apply(record, store, &mut self.variables)?;
        }
        let has_python = |set: &&Record| set.exports.python.interpreter.is_some();
        let own = sets.iter().find(|set| set.spec.starts_with(OWN_CONDA));
        let main = own
            .or(sets.iter().find(has_python))
            .map(|set| python.filter(|_| has_python(&set)).unwrap_or(set));
        let main = main.map(|record| store.prefix(&record.prefix));
        let values = &mut self.variables.values;
        if let Some((set, joined)) = sets.iter().find(has_python).zip(python) {
            let [bare, joined] = [set, joined]
                .map(|it| format!("{}/bin/python", store.prefix(&it.prefix).display()));
            values.values_mut().for_each(|value| *value = value.replace(&bare, &joined));
        }
        if let Some(prefix) = &main {
            values
                .entry(activation::PREFIX_VARIABLE.into())
                .or_insert(prefix.display().to_string());
        }
        Ok(main)
    }

    /// Adds the variables that depend on the caller's own, and so are never kept in a stamp.
    pub fn adapt_to_caller(&mut self, settings: &Settings, home: &Path) -> Result<()> {
        cargo::add_run_paths(&mut self.variables, settings.machine.os, home)
    }
}

/// CMake installs there unless `cc` tells it otherwise. The record does not export it, because that
/// would change, under the same keys, what is built on such a package.
fn export_lib64(record: &mut Record, store: &Store) {
    let prefix = store.prefix(&record.prefix);
    for (name, folder) in [("PKG_CONFIG_PATH", "lib64/pkgconfig"), (LINK_PATH, "lib64")] {
        if record.made.origin == Origin::Build && prefix.join(folder).is_dir() {
            record.exports.search.entry(name.into()).or_default().push(folder.into());
        }
    }
}

/// The key of each editable package → the folder that its code is read from.
fn editable_folders(plan: &Plan) -> Result<BTreeMap<Digest, PathBuf>> {
    let mut folders = BTreeMap::new();
    for node in plan.root_nodes() {
        let path = node.recipe.project_sources().find(|source| source.editable);
        if let Some((source, project)) = path.zip(node.recipe.project.as_ref()) {
            folders.insert(node.key, locate(&project.folder, &source.path)?);
        }
    }
    Ok(folders)
}

fn direct_urls(plan: &Plan, project: Option<&Path>) -> BTreeMap<Digest, String> {
    let needed =
        Vec::from_iter(plan.closure(&plan.roots, &[Edge::Run]).into_iter().map(|id| &plan[id]));
    let of_pin = |pin: &PythonPin| {
        let text = python::direct_url(pin, project)?;
        let is_its = |node: &&&Node| {
            let id = pin.id(node.id().platform, String::new());
            (&id.name, &id.version) == (&node.id().name, &node.id().version)
        };
        Some((needed.iter().find(is_its)?.key, text))
    };
    needed.iter().flat_map(|node| node.recipe.python_pins()).filter_map(of_pin).collect()
}

fn warn_of_duplicate_libraries(context: &Context, variables: &Variables) {
    let folders = variables.folders(context.settings.machine.os.loader_variable());
    if folders.len() > 1 {
        let libraries =
            folders.iter().flat_map(|folder| files::list(folder.as_ref()).unwrap_or_default());
        for finding in audit::duplicates(libraries) {
            context.reporter.note(&finding.at_most(Severity::Warning).to_string());
        }
    }
}
