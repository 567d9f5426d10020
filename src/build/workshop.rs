//! All that realising one plan works with.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use mlstore_store::{Digest, Hold, Record, Store};

use super::Builder;
use crate::cache::Caches;
use crate::error::{Context, Result};
use crate::fetch::Fetcher;
use crate::host::{self, Tool};
use crate::manifest::{Catalogue, HostTool, Platform};
use crate::parallel::{self, Slots};
use crate::plan::{Edge, Node, Plan};
use crate::report::Reporter;
use crate::sandbox::Backend;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Fail rather than run a build script.
    pub no_build: bool,
    /// A built tree that is not the recorded one is an error.
    pub locked: bool,
    pub keep_failed: bool,
    pub resume: bool,
    pub builder: Option<Builder>,
    /// Packages that have lost files, and so are made again though they have a record.
    pub damaged: HashSet<Digest>,
}

pub struct Workshop<'a> {
    pub(super) plan: &'a Plan,
    pub(super) store: &'a Store,
    pub(super) fetcher: &'a Fetcher<'a>,
    pub(super) caches: &'a Caches<'a>,
    pub(super) catalogue: &'a Catalogue,
    pub(super) reporter: &'a dyn Reporter,
    pub(super) options: Options,
    pub(super) installs: Slots,
    pub(super) scripts: Slots,
    /// They keep from `gc` the Python environments that scripts run in.
    pub(super) holds: Mutex<Vec<Hold>>,
    /// Those of dependencies, which every package above them asks for again.
    records: Mutex<HashMap<Digest, Arc<Record>>>,
    /// The keys that were admitted in this run.
    admitted: Mutex<HashSet<Digest>>,
    backend: OnceLock<Result<Backend>>,
}

impl<'a> Workshop<'a> {
    pub fn new(
        plan: &'a Plan,
        store: &'a Store,
        fetcher: &'a Fetcher<'a>,
        caches: &'a Caches<'a>,
        catalogue: &'a Catalogue,
        options: Options,
    ) -> Self {
        // Each script is free to use every core, so few run at once.
        let (installs, scripts) = (Slots::new(6), Slots::new((parallel::cores() / 4).clamp(2, 4)));
        Self {
            plan,
            store,
            fetcher,
            caches,
            catalogue,
            reporter: fetcher.reporter,
            options,
            installs,
            scripts,
            holds: Mutex::default(),
            records: Mutex::default(),
            admitted: Mutex::default(),
            backend: OnceLock::new(),
        }
    }

    pub(super) fn backend(&self) -> Result<Backend> {
        let choose = || {
            Backend::choose(self.fetcher.settings.sandbox.as_deref(), self.store.scratch()?.path())
        };
        self.backend.get_or_init(choose).clone()
    }

    /// The record of `key`, if the store has the package and it is not known to be damaged.
    pub(super) fn present(&self, key: &Digest) -> Result<Option<Record>> {
        let is_damaged =
            self.options.damaged.contains(key) && !parallel::locked(&self.admitted).contains(key);
        if is_damaged { Ok(None) } else { Ok(self.store.present(key)?) }
    }

    pub(super) fn note_admitted(&self, record: &Record) {
        parallel::locked(&self.admitted).insert(record.key);
        parallel::locked(&self.records).remove(&record.key);
    }

    /// Those that the node's scripts use. None are needed where no script of it can run.
    pub(super) fn host_tools(&self, node: &Node) -> Result<Vec<(HostTool, Tool)>> {
        let wanted =
            node.recipe.manifest.host.tools.iter().filter(|_| node.id().platform == Platform::HOST);
        wanted.map(|(tool, allowed)| Ok((*tool, host::find_tool(*tool, allowed)?))).collect()
    }

    /// The records of a node's dependencies of these `kinds`, then of all that those need to run.
    pub(super) fn dependencies(&self, node: &Node, kinds: &[Edge]) -> Result<Vec<Arc<Record>>> {
        let closure = Store::closure_by(&self.plan.keys(&node.needs(kinds)), |key| {
            let known = parallel::locked(&self.records).get(key).cloned();
            if known.is_some() {
                return Ok(known);
            }
            Ok(self.store.record(key)?.map(Arc::new).inspect(|record| {
                drop(parallel::locked(&self.records).insert(*key, record.clone()))
            }))
        })?;
        closure
            .context(|| "a dependency has left the store")
            .map_err(|error| error.hint("run `mlstore verify --repair`"))
    }
}
