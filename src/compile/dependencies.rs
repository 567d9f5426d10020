//! The records of a node's dependencies, which are in the store by the time that it is made.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use mlstore_store::{Blob, Digest, Hold, Record, RelPath, Store, Tree};

use crate::binary;
use crate::error::{Error, Result};
use crate::model::Edge;
use crate::parallel::locked;
use crate::plan::{Node, Plan};
use crate::python;
use crate::report::Reporter;

pub struct Dependencies<'a> {
    store: &'a Store,
    plan: &'a Plan,
    /// Every package above one asks for its record again.
    records: Mutex<HashMap<Digest, Arc<Record>>>,
    /// They keep from `gc` the joined Pythons that scripts run with.
    holds: Mutex<Vec<Hold>>,
}

impl<'a> Dependencies<'a> {
    pub fn new(store: &'a Store, plan: &'a Plan) -> Self {
        Self { store, plan, records: Mutex::default(), holds: Mutex::default() }
    }

    /// The node's dependencies of these `kinds`, then all that those need to run.
    pub fn of(&self, node: &Node, kinds: &[Edge]) -> Result<Vec<Arc<Record>>> {
        let direct = self.plan.keys(&node.needs(kinds));
        Store::closure_by(&direct, |key| self.record(key))?.ok_or_else(|| {
            Error::new("a dependency has left the store").hint("run `mlstore verify --repair`")
        })
    }

    /// What the node needs to run, as far as that bears on the files of `tree`. Only a binary looks
    /// past the direct dependencies, and to list all for each package is slow in a deep graph.
    pub fn in_reach(
        &self,
        node: &Node,
        tree: &Tree,
        place: impl Fn(&RelPath, &Blob) -> Result<PathBuf>,
    ) -> Result<Vec<Arc<Record>>> {
        let mut keys = self.plan.keys(&node.needs(&[Edge::Run]));
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(*key));
        let direct =
            keys.iter().map(|key| self.record(key)).collect::<Result<Option<Vec<_>>, _>>()?;
        let may_be_binary = |(path, blob)| {
            let start = place(path, blob).ok().and_then(|file| binary::magic(&file).ok());
            start.is_none_or(|start| binary::is_image(&start))
        };
        let is_enough = |direct: &Vec<Arc<Record>>| {
            direct.iter().all(|record| record.references.is_empty())
                || node.recipe.manifest.build.is_none() && !tree.files().any(may_be_binary)
        };
        direct.filter(is_enough).map_or_else(|| self.of(node, &[Edge::Run]), Ok)
    }

    fn record(&self, key: &Digest) -> mlstore_store::Result<Option<Arc<Record>>> {
        if let Some(known) = locked(&self.records).get(key) {
            return Ok(Some(known.clone()));
        }
        let record = self.store.record(key)?.map(Arc::new);
        locked(&self.records).extend(record.clone().map(|record| (*key, record)));
        Ok(record)
    }

    /// Call this when the key has a new record.
    pub fn forget(&self, key: &Digest) {
        locked(&self.records).remove(key);
    }

    /// `records`, led by their joined Python if they need one.
    pub fn with_python(
        &self,
        records: Vec<Arc<Record>>,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Record>> {
        let mut records = records.into_iter().map(Arc::unwrap_or_clone).collect();
        let hold = python::join(&mut records, python::Purpose::Script, self.store, reporter)?;
        locked(&self.holds).extend(hold);
        Ok(records)
    }
}
