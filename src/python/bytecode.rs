//! Python in a prefix that never changes: its bytecode stays valid, and none is written there.

use std::collections::BTreeMap;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Blob, Digest, Entry, FIXED_TIME, Mark, RelPath, Staging, Tree};
use rayon::prelude::*;

use crate::archive;
use crate::error::Result;

const GUARD: &str = include_str!("mlstore_bytecode.py");

struct Compiled {
    path: RelPath,
    blob: Blob,
    /// As a `.pyc` file states it. `None` if that depends on the store's path.
    source_size: Option<u32>,
}

/// Dates the `.pyc` files as their sources will be dated, deletes those that are stale, and adds
/// the guard that keeps Python from writing new ones.
pub fn settle(tree: &mut Tree, site_packages: &str, staging: &Staging) -> Result<()> {
    let compiled = tree.files().filter(|(path, _)| path.as_str().ends_with(".pyc"));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (path, blob) in compiled {
        let Some(source) = source_of(path.as_str(), tree) else { continue };
        let source_size = (source.mark == Mark::Plain).then_some(source.size as u32);
        let top = path.below(site_packages).and_then(|inner| inner.split('/').next());
        groups.entry(top).or_default().push(Compiled {
            path: path.clone(),
            blob: *blob,
            source_size,
        });
    }
    let groups = Vec::from_iter(groups.into_values());
    let stamped = groups.par_iter().map(|group| stamp_all(group, staging));
    for (group, stamped) in groups.iter().zip(stamped.collect::<Result<Vec<_>>>()?) {
        for Compiled { path, .. } in group {
            match stamped.get(path.as_str()) {
                Some(entry) => drop(tree.insert(path.clone(), entry.clone())?),
                None => drop(tree.remove(path)),
            }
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

/// Those of `files` that are not stale. Sets share most of their Python packages, so the result is
/// remembered for each package.
fn stamp_all(files: &[Compiled], staging: &Staging) -> Result<Tree> {
    let inputs = files
        .iter()
        .map(|file| (&file.path, file.blob.digest, file.blob.executable, file.source_size));
    let key = Digest::of(serde_json::to_vec(&("stamped", Vec::from_iter(inputs)))?);
    archive::remembered(&key, staging, &|_| true, |_| {
        let stamped = files.par_iter().map(|file| stamp(file, staging));
        let mut tree = Tree::default();
        for (file, blob) in files.iter().zip(stamped.collect::<Result<Vec<_>>>()?) {
            blob.map(|blob| tree.insert(file.path.clone(), Entry::File(blob))).transpose()?;
        }
        Ok(tree)
    })
}

/// The bytecode with the time that its source has in the store, or `None` if it is stale.
fn stamp(file: &Compiled, staging: &Staging) -> Result<Option<Blob>> {
    let Compiled { blob: compiled, source_size, .. } = file;
    let mut bytes = staging.read(compiled)?;
    // Since Python 3.7: magic, flags (0 for a dated file), the source's time and its size.
    if bytes.len() < 16 || bytes[4..8] != [0; 4] {
        return Ok(Some(*compiled));
    } else if source_size.is_none_or(|size| bytes[12..16] != size.to_le_bytes()) {
        return Ok(None);
    }
    bytes[8..12].copy_from_slice(&(FIXED_TIME as u32).to_le_bytes());
    Ok(Some(staging.add_bytes(&bytes, false)?))
}
