//! The records of a node's dependencies, which are in the store by the time that it is made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mlstore_store::{Digest, Hold, Record, Store};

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
