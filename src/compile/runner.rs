//! A manifest's scripts as sandbox jobs: which packages they see, and where.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Record, Store, View, ViewKind, files, work_folder};

use super::compiles::Compiles;
use super::dependencies::Dependencies;
use super::script_env::{self, Places};
use super::{cross, log};
use crate::conda::activation::Set;
use crate::context::Context;
use crate::error::Result;
use crate::host::{self, Tool};
use crate::model::{BASE_SET, Edge, HostTool, Os, Script, Variables};
use crate::plan::{Node, Plan};
use crate::sandbox::{Backend, Job, Mount};
use crate::{audit, parallel};

/// Where the work folder appears, under a back end that mounts.
pub(super) const MOUNTED_WORK_FOLDER: &str = "/mlstore-build";

/// What one script is given.
pub struct JobInputs<'a> {
    script: &'a Script,
    /// The packages in its environment, each with the folder that holds its files.
    packages: Vec<(Record, PathBuf)>,
    /// The store, as the script sees it.
    store: String,
    /// The writable folder that holds `source`, `home` and `tmp`.
    work_folder: &'a Path,
    /// `$out`, as the script sees it.
    out: String,
}

impl<'a> JobInputs<'a> {
    /// For a script that makes no package, and so can see the store where it really lies.
    pub fn in_store(
        store: &Store,
        script: &'a Script,
        records: Vec<Record>,
        work_folder: &'a Path,
    ) -> Self {
        let with_folder = |record: Record| {
            let folder = store.prefix(&record.prefix);
            (record, folder)
        };
        let packages = records.into_iter().map(with_folder).collect();
        Self { script, packages, store: store.path().into(), work_folder, out: String::new() }
    }
}

pub struct Runner<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Plan,
    pub dependencies: Dependencies<'a>,
    backend: OnceLock<Result<Backend>>,
    compiles: Mutex<HashMap<Digest, Compiles>>,
}

impl<'a> Runner<'a> {
    pub fn new(context: &'a Context<'a>, plan: &'a Plan) -> Self {
        let dependencies = Dependencies::new(&context.store, plan);
        Self { context, plan, dependencies, backend: OnceLock::new(), compiles: Mutex::default() }
    }

    /// How the files of the node's last build in this run were compiled.
    pub fn compiles(&self, node: &Node) -> Option<Compiles> {
        parallel::locked(&self.compiles).get(&node.key).copied()
    }

    pub(super) fn note_compiles(&self, node: &Node, compiles: Compiles) {
        parallel::locked(&self.compiles).insert(node.key, compiles);
    }

    /// It is chosen at the first call, because trying one out takes a process.
    pub fn backend(&self) -> Result<Backend> {
        let Context { settings, store, .. } = self.context;
        self.backend.get_or_init(|| Backend::choose(settings, store.scratch()?.path())).clone()
    }

    /// The machine's own tools that the node's scripts use. None, where no script of it can run.
    pub fn host_tools(&self, node: &Node) -> Result<Vec<(HostTool, Tool)>> {
        if node.id().platform != self.context.settings.machine {
            return Ok(Vec::new());
        }
        let wanted = node.recipe.manifest.host.tools.iter();
        wanted.map(|(tool, allowed)| Ok((*tool, host::find_tool(*tool, allowed)?))).collect()
    }

    /// Makes the work folder for one of the node's scripts. It lasts as long as `holder`.
    pub fn create_work_folder(&self, node: &Node, holder: &Path) -> Result<PathBuf> {
        self.create_named_work_folder(node, holder, None)
    }

    /// As `create_work_folder`, where earlier builds of the package ran, so that their objects fit.
    pub(super) fn create_build_folder(&self, node: &Node, holder: &Path) -> Result<PathBuf> {
        let (store, id) = (self.context.store.path(), node.id());
        let name = Digest::of(format!("{store} {} {}", id.name, id.platform)).short();
        self.create_named_work_folder(node, holder, Some(&name[..12]))
    }

    fn create_named_work_folder(
        &self,
        node: &Node,
        holder: &Path,
        name: Option<&str>,
    ) -> Result<PathBuf> {
        let bytes = node.recipe.manifest.host.disk_bytes();
        Ok(match self.backend()?.mounts() {
            true => work_folder::create(holder)?,
            false => work_folder::create_detached(holder, name, bytes)?,
        })
    }

    /// A work folder, as a script sees it.
    pub fn seen_work_folder(&self, real: &Path) -> Result<String> {
        Ok(match self.backend()?.mounts() {
            true => MOUNTED_WORK_FOLDER.into(),
            false => real.display().to_string(),
        })
    }

    pub(super) fn view_kind(&self) -> Result<ViewKind> {
        Ok(if self.backend()?.mounts() { ViewKind::Mounted } else { ViewKind::Padded })
    }

    /// The store, as a build sees it: at a path as long as the placeholder.
    pub(super) fn seen_store(&self) -> Result<String> {
        Ok(match self.view_kind()? {
            ViewKind::Mounted => PLACEHOLDER.into(),
            kind => self.context.store.view_root(kind)?.display().to_string(),
        })
    }

    /// A job for a fetch or build script. Its dependencies stay in place while the views live.
    pub(super) fn build_job(
        &self,
        node: &Node,
        script: &Script,
        work_folder: &Path,
        out_name: &str,
        resumed: bool,
    ) -> Result<(Job, Vec<View>)> {
        let records = self.dependencies.of(node, &Edge::SEEN_BY_BUILDS)?;
        let records = match node.recipe.build_platform {
            Some(platform) => {
                let (tools, libraries) = cross::divide(records, platform);
                [self.dependencies.with_python(tools, self.context.reporter)?, libraries].concat()
            }
            None => self.dependencies.with_python(records, self.context.reporter)?,
        };
        let mut views = Vec::new();
        let mut packages = Vec::new();
        for record in records {
            let view = if resumed { Store::view_unhashed } else { Store::view };
            let view = view(&self.context.store, &record, self.view_kind()?)?;
            packages.push((record, view.path.clone()));
            views.push(view);
        }
        let store = self.seen_store()?;
        let out = format!("{store}/{out_name}");
        let of_target = cross::python_variables(node, packages.iter().map(|it| &it.0), &store);
        let mut job = self.job(node, JobInputs { script, packages, store, work_folder, out })?;
        job.env.extend(of_target);
        if node.recipe.manifest.fetch.is_some() {
            let fetched = format!("{}/fetched", self.seen_work_folder(work_folder)?);
            job.env.insert("fetched".into(), fetched);
        }
        Ok((job, views))
    }

    /// Runs the check on the prefix where it really lies, before it has its record.
    pub fn check(&self, node: &Node, record: &Record, script: &Script) -> Result<()> {
        let store = &self.context.store;
        let mut records = vec![record.clone().into()];
        records.extend(self.dependencies.of(node, node.edges_of_check())?);
        let records = self.dependencies.with_python(records, self.context.reporter)?;
        let scratch = store.scratch()?;
        let work_folder = self.create_work_folder(node, scratch.path())?;
        let mut inputs = JobInputs::in_store(store, script, records, &work_folder);
        inputs.out = store.prefix(&node.prefix).display().to_string();
        log::run(self.context, node, log::Stage::Check, &self.job(node, inputs)?)
    }

    pub fn job(&self, node: &Node, inputs: JobInputs) -> Result<Job> {
        let JobInputs { script, packages, store, work_folder, out } = inputs;
        for name in ["source", "home", "tmp"] {
            files::create_folder(&work_folder.join(name))?;
        }
        let seen_work_folder = self.seen_work_folder(work_folder)?;
        let places = Places { work_folder: &seen_work_folder, store: &store, out: &out };
        let target = seen_work_folder.clone().into();
        let mut mounts = vec![Mount { source: work_folder.into(), target, writable: true }];
        let machine = self.context.settings.machine;
        let mut records = Vec::new();
        let mut system_libraries = Vec::new();
        for (record, source) in packages {
            let target = Path::new(&store).join(&record.prefix);
            // Programs that come in wheels count on the system for these.
            if record.exports.python.interpreter.is_some() && system_libraries.is_empty() {
                let paths = audit::MANYLINUX.map(|name| Path::new("lib").join(name));
                let present = paths.iter().filter(|path| source.join(path).is_file());
                system_libraries.extend(present.map(|path| target.join(path)));
            }
            mounts.push(Mount { source, target, writable: false });
            records.push(record);
        }

        let jobs = self.context.settings.jobs.unwrap_or(parallel::cores() as u64);
        let mut env = script_env::fixed(&places, &node.recipe.target(), machine.os, jobs);
        let variables = self.variables(node, script, &records, &places)?;
        for (name, value) in variables.over(|_| None) {
            env.insert(name, value.to_string_lossy().into());
        }

        let mut code = self.activation(&records, &store, &variables)? + &script.script;
        // macOS takes this variable away from its own shell, so the script sets it again.
        let loader = Os::Darwin.loader_variable();
        if let Some(value) = env.get(loader) {
            code = format!("export {loader}={}; {code}", shlex::try_quote(value)?);
        }
        let system = self.base_set(node, &store);
        let bash =
            system.as_deref().unwrap_or(Path::new("/")).join("bin/bash").display().to_string();
        let mut job = Job {
            backend: self.backend()?,
            mounts,
            command: [&bash, "-e", "-o", "pipefail", "-c", &code, "script"]
                .map(String::from)
                .into(),
            env,
            folder: format!("{seen_work_folder}/source").into(),
            system,
            usual_paths: node.has_toolchain,
            system_libraries,
            network: false,
            interactive: false,
        };
        self.host_tools(node)?.into_iter().for_each(|(_, tool)| job.offer_tool(tool));
        Ok(job)
    }

    /// One line of Bash that activates the conda sets among `records`, and keeps `variables`.
    fn activation(
        &self,
        records: &[Record],
        seen_store: &str,
        variables: &Variables,
    ) -> Result<String> {
        let nodes = self.plan.nodes().iter();
        let nodes = nodes.filter(|node| node.id().platform == self.context.settings.machine);
        let sets: Vec<_> =
            nodes.filter(|node| node.recipe.activates_builds()).map(|node| node.key).collect();
        let mut code = String::new();
        // The nearest comes last, and so wins.
        for record in records.iter().rev().filter(|record| sets.contains(&record.key)) {
            let set = Set { record, store: &self.context.store };
            code += &set.code_for_build(&format!("{seen_store}/{}", record.prefix))?;
        }
        let has_sets = !code.is_empty();
        for (name, value) in variables.values.iter().filter(|_| has_sets) {
            code += &format!("export {name}={}; ", shlex::try_quote(value)?);
        }
        Ok(code)
    }

    /// Where a script on Linux finds its shell and C library. The base set is checked with itself.
    fn base_set(&self, node: &Node, seen_store: &str) -> Option<PathBuf> {
        let machine = self.context.settings.machine;
        let needed = node.needs(&[Edge::Base, Edge::Check]).into_iter().map(|id| &self.plan[id]);
        let mut bases = needed.filter(|other| other.id().name == BASE_SET);
        let base = bases.find(|base| base.id().platform == machine).unwrap_or(node);
        (machine.os == Os::Linux).then(|| Path::new(seen_store).join(&base.prefix))
    }

    /// What the packages export, and what the manifest sets for this script.
    fn variables(
        &self,
        node: &Node,
        script: &Script,
        records: &[Record],
        places: &Places,
    ) -> Result<Variables> {
        let own = script
            .env
            .iter()
            .map(|(name, value)| (name.to_string(), value.replace("{out}", places.out)));
        let mut variables = Variables::new(records, places.store, own.collect())?;
        if self.context.settings.machine.os == Os::Darwin {
            script_env::add_system_path(&mut variables);
            if !records.iter().any(|record| record.exports.env.contains_key("CC")) {
                let mut lasting =
                    self.plan.keys(&self.plan.closure(&node.needs(&[Edge::Run]), &[Edge::Run]));
                lasting.push(node.key);
                let tools = records.iter().filter(|record| !lasting.contains(&record.key));
                let tools: Vec<_> = tools.map(|record| &record.prefix).collect();
                script_env::add_for_bare_clang(&mut variables, places, &tools);
            }
        }
        Ok(variables)
    }
}
