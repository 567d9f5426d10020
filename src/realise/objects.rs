//! Taking a package's objects from a team cache, and sending them there. They only save time, so
//! everything works without them.

use mlstore_store::{Digest, Record};

use crate::cache::{self, Cache, Pulled, SecretKey, Upload};
use crate::compile::{objects, sources};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::plan::{Node, NodeId, Plan};
use crate::words;

/// Takes what was last pushed for the node's name, platform and variants.
pub(super) fn pull(context: &Context, node: &Node) -> Result<()> {
    let Context { store, caches, .. } = context;
    let id = objects::id_for(node.id());
    let Some((_, key)) = caches.other_key(&id, &Digest([0; 32])) else { return Ok(()) };
    let _hold = store.hold(&[key])?;
    let _lock = store.lock_key(&key, || ())?;
    if store.present(&key)?.is_some() {
        return Ok(());
    }
    let admit = |Pulled { record, tree, staging }: Pulled| {
        if !objects::is_objects(&record) || !record.references.is_empty() {
            bail!("it is no package of objects");
        }
        staging.lay_out_as(tree, &record)?.admit(&record)?;
        Ok(record)
    };
    caches.find(&id, &key, None).map(|offer| caches.pull(&offer, store, &admit)).transpose()?;
    Ok(())
}

pub struct ObjectPush<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Plan,
    pub cache: &'a Cache,
    pub key: &'a SecretKey,
    /// Fails for what must not be signed.
    pub check: &'a dyn Fn(&Record) -> Result<()>,
}

impl ObjectPush<'_> {
    /// Sends what the last build of each node has left here, whether or not it succeeded.
    pub fn run(&self, nodes: &[NodeId]) -> Result<()> {
        let Self { context, plan, cache, key, check } = *self;
        let Context { store, reporter, .. } = context;
        for &id in nodes.iter().filter(|&&id| plan[id].recipe.kind().is_compiled()) {
            let node = &plan[id];
            let is_own = |it: &Record| objects::are_of(it, node) && it.made.pulled_from.is_none();
            let record = objects::of_package(store, node)?.into_iter().find(is_own);
            let Some(record) = record.filter(|_| !node.recipe.is_private()) else { continue };
            if let Err(error) = sources::refuse_untracked(plan, &[id]).and_then(|()| check(&record))
            {
                reporter.note(&format!("the objects of {} are left out: {error}", node.id()));
                continue;
            }
            let _hold = store.hold(&[record.key])?;
            let upload = Upload { records: vec![record], ..Upload::default() };
            let pushed = cache::push(cache, store, &upload, key, *reporter)?;
            if !pushed.specs.is_empty() {
                let size = words::size(pushed.bytes);
                reporter.note(&format!("pushed the objects of {} ({size})", node.id()));
            }
        }
        Ok(())
    }
}
