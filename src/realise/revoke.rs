//! What follows from no longer trusting a key.

use std::collections::HashSet;

use mlstore_store::{Digest, Origin, Record, Store};

use crate::cache::PublicKey;
use crate::compile::objects;
use crate::error::Result;
use crate::plan;

pub struct Revoked {
    /// What the key vouched for, and all that needs that to run.
    pub deleted: Vec<Record>,
    /// What was compiled here with one of those. It stays, because it may have taken hours.
    pub suspect: Vec<Record>,
}

pub fn revoke(store: &Store, key: PublicKey) -> Result<Revoked> {
    let mut kept = store.records()?;
    let mut deleted = Vec::new();
    let mut tainted = HashSet::new();
    let gave_objects = |record: &Record| record.made.object_signers.contains(&key.to_string());
    let is_tainted = |record: &Record, tainted: &HashSet<Digest>| {
        record.made.signers.contains(&key.to_string())
            || objects::is_objects(record) && gave_objects(record)
            || record.references.iter().any(|needed| tainted.contains(&needed.key))
    };
    while let Some(at) = kept.iter().position(|record| is_tainted(record, &tainted)) {
        tainted.insert(kept[at].key);
        deleted.push(kept.swap_remove(at));
    }
    for record in deleted.iter().rev() {
        let _lock = store.lock_key(&record.key, || ())?;
        store.remove(&record.key)?;
    }

    let mut suspect = Vec::new();
    for record in kept {
        if record.made.origin == Origin::Build && record.made.pulled_from.is_none() {
            let plan = plan::load(store, &record.key)?.unwrap_or_default();
            if gave_objects(&record) || plan.nodes().iter().any(|node| tainted.contains(&node.key))
            {
                suspect.push(record);
            }
        }
    }
    Ok(Revoked { deleted, suspect })
}
