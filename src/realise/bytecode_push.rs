//! Compiling the wheels' bytecode, and sending it to the cache that has got the wheels.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use mlstore_store::Hold;

use super::bytecode::{series_of, wheels_by_python};
use super::realiser::realise;
use super::survey::Options;
use crate::cache::{self, Cache, SecretKey, Upload};
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::plan::{NodeId, Plan};
use crate::python::{Compiler, Precompiled};
use crate::sandbox::Backend;
use crate::{parallel, words};

/// How many records a cache is asked about at once.
const LOOKUPS: usize = 8;

/// Gives a plan whose root is a Python of this series for this machine.
pub type PlanPython<'a> = dyn Fn(&str) -> Result<Plan> + 'a;

pub struct BytecodePush<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Plan,
    pub cache: &'a Cache,
    pub key: &'a SecretKey,
    /// For the wheels of another platform. Bytecode is the same on all.
    pub plan_python: &'a PlanPython<'a>,
}

impl BytecodePush<'_> {
    /// Compiles and sends what the cache lacks. `nodes` have been pushed.
    pub fn run(&self, nodes: &[NodeId]) {
        for (python, wheels) in wheels_by_python(self.plan, nodes) {
            if let Err(error) = self.push(python, &wheels) {
                self.context.reporter.warn(&format!(
                    "the wheels' bytecode is not pushed, so a first import will be slower: {error}"
                ));
            }
        }
    }

    fn push(&self, python: NodeId, wheels: &BTreeSet<NodeId>) -> Result<()> {
        let Context { store, settings, reporter, .. } = self.context;
        let series = series_of(self.plan, python);
        let mut records = Vec::new();
        for &id in wheels.iter().filter(|&&id| !self.plan[id].recipe.is_editable()) {
            records.extend(store.record(&self.plan[id].key)?);
        }
        let lacking =
            parallel::map(&records, LOOKUPS, |wheel| match Precompiled::of(wheel, &series) {
                Some(it) if !cache::has_whole_package(self.cache, &it.package.key)? => {
                    Ok(it.source_bytes(store)?.map(|bytes| (bytes, it)))
                }
                _ => Ok(None),
            })?;
        let mut lacking = Vec::from_iter(lacking.into_iter().flatten());
        if lacking.is_empty() {
            return Ok(());
        }
        lacking.sort_by_key(|(bytes, _)| Reverse(*bytes));

        let backend = Backend::choose(settings, store.scratch()?.path())?;
        let (python, _hold) = self.interpreter(python, &series)?;
        let compiler = Compiler { python, backend };
        let count = words::count(lacking.len(), "wheel");
        let members = lacking.iter().map(|(_, it)| Ok(it.package.id()?.to_string()));
        let label = format!("compiling the bytecode of {count}");
        let task = reporter.start_group(&label, members.collect::<Result<_>>()?);
        let made =
            parallel::map(&lacking, parallel::cores(), |(_, it)| it.realise(&compiler, store))?;
        drop(task);
        let (records, _holds): (_, Vec<_>) = made.into_iter().unzip();
        let upload = Upload { records, ..Upload::default() };
        let pushed = cache::push(self.cache, store, &upload, self.key, *reporter)?;
        reporter.note(&format!("pushed the bytecode of {count} ({})", words::size(pushed.bytes)));
        Ok(())
    }

    /// What it compiles gets signed, so it is hashed first.
    fn interpreter(&self, python: NodeId, series: &str) -> Result<(PathBuf, Option<Hold>)> {
        let Context { store, settings, .. } = self.context;
        let mut key = self.plan[python].key;
        let mut hold = None;
        if self.plan[python].id().platform != settings.machine {
            let plan = (self.plan_python)(series)?;
            hold = Some(realise(self.context, &plan, Options::default())?.0);
            key = plan[plan.roots[0]].key;
        }
        let record = store.record(&key)?.context(|| "Python has left the store")?;
        if store.verify_package(&key)?.is_some() {
            bail!("`{}` is damaged; `mlstore verify --repair` mends it", record.spec);
        }
        Ok((store.prefix(&record.prefix).join(format!("bin/python{series}")), hold))
    }
}
