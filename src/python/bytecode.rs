//! Python in a prefix that never changes: its bytecode stays valid, and none is written there.

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Blob, Entry, FIXED_TIME, Mark, Staging, Tree};
use rayon::prelude::*;

use crate::error::Result;

const GUARD: &str = include_str!("mlstore_bytecode.py");

/// Dates the `.pyc` files as their sources will be dated, deletes those that are stale, and adds
/// the guard that keeps Python from writing new ones.
pub fn settle(tree: &mut Tree, site_packages: &str, staging: &Staging) -> Result<()> {
    let compiled: Vec<_> =
        tree.files().filter(|(path, _)| path.as_str().ends_with(".pyc")).collect();
    let stamped = compiled.par_iter().filter_map(|(path, blob)| {
        let source = source_of(path.as_str(), tree)?;
        Some(stamp(blob, source, staging).map(|blob| ((*path).clone(), blob)))
    });
    for (path, blob) in stamped.collect::<Result<Vec<_>>>()? {
        match blob {
            Some(blob) => drop(tree.insert(path, Entry::File(blob))?),
            None => drop(tree.remove(&path)),
        }
    }
    let guard = format!("import sys; exec({}, {{}})\n", serde_json::to_string(GUARD)?);
    let guard = staging.add_bytes(guard.replace("@STORE@", PLACEHOLDER).as_bytes(), false)?;
    // The leading zeros have it run before other `.pth` files import anything.
    tree.insert(format!("{site_packages}/00-mlstore.pth").parse()?, Entry::File(guard))?;
    Ok(())
}

fn source_of<'a>(compiled: &str, tree: &'a Tree) -> Option<&'a Blob> {
    let (folder, name) = compiled.rsplit_once("/__pycache__/")?;
    let module = name.split('.').next()?;
    match tree.get(&format!("{folder}/{module}.py"))? {
        Entry::File(source) => Some(source),
        _ => None,
    }
}

/// The bytecode with the time that its source has in the store, or `None` if it is stale.
fn stamp(compiled: &Blob, source: &Blob, staging: &Staging) -> Result<Option<Blob>> {
    let mut bytes = staging.read(compiled)?;
    // Since Python 3.7: magic, flags (0 for a dated file), the source's time and its size.
    if bytes.len() < 16 || bytes[4..8] != [0; 4] {
        return Ok(Some(*compiled));
    } else if source.mark != Mark::Plain || bytes[12..16] != (source.size as u32).to_le_bytes() {
        return Ok(None);
    }
    bytes[8..12].copy_from_slice(&(FIXED_TIME as u32).to_le_bytes());
    Ok(Some(staging.add_bytes(&bytes, false)?))
}
