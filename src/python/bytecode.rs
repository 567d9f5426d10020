//! Python in a prefix that never changes: its bytecode stays valid, and none is written there.

use mlstore_store::{Entry, FIXED_TIME, Mark, Staging, Tree};
use rayon::prelude::*;

use crate::error::Result;

const GUARD: &str = include_str!("mlstore_bytecode.py");

pub fn settle(tree: &mut Tree, site_packages: &str, staging: &Staging) -> Result<()> {
    let compiled: Vec<_> =
        tree.files().filter(|(path, _)| path.as_str().ends_with(".pyc")).collect();
    let stamped = compiled.par_iter().filter_map(|(path, blob)| {
        let (folder, name) = path.as_str().rsplit_once("/__pycache__/")?;
        let Some(Entry::File(source)) =
            tree.get(&format!("{folder}/{}.py", name.split('.').next()?))
        else {
            return None;
        };
        let stamp = || {
            let mut bytes = staging.read(blob)?;
            // Since Python 3.7: magic, flags (0 for a dated file), the source's time and its size.
            if bytes.get(4..8) != Some(&[0; 4]) || bytes.len() < 16 {
                return Ok(Some(**blob));
            } else if source.mark != Mark::Plain
                || bytes[12..16] != (source.size as u32).to_le_bytes()
            {
                return Ok(None);
            }
            bytes[8..12].copy_from_slice(&(FIXED_TIME as u32).to_le_bytes());
            Ok(Some(staging.add_bytes(&bytes, false)?))
        };
        Some(stamp().map(|blob| ((*path).clone(), blob)))
    });
    for (path, blob) in stamped.collect::<Result<Vec<_>>>()? {
        match blob {
            Some(blob) => drop(tree.insert(path, Entry::File(blob))?),
            None => drop(tree.remove(&path)),
        }
    }
    // The leading zeros have it run before other `.pth` files import anything.
    let guard = format!("import sys; exec({}, {{}})\n", serde_json::to_string(GUARD)?);
    let guard = Entry::File(staging.add_bytes(
        guard.replace("@STORE@", mlstore_store::relocate::PLACEHOLDER).as_bytes(),
        false,
    )?);
    tree.insert(format!("{site_packages}/00-mlstore.pth").parse()?, guard)?;
    Ok(())
}
