//! A project's files can end up in a package, and a signing key may lie among them.

use std::io::Read;

use mlstore_store::{Blob, Record, Store, Tree};

use super::keys::SecretKey;
use crate::error::{Result, bail};

const BLOCK_BYTES: u64 = 1 << 20;
/// More than a key takes, so that one which lies across two blocks is found.
const OVERLAP: usize = 256;

/// Fails if a file of the package holds a key that `cache keygen` wrote.
pub fn refuse_secret_keys(store: &Store, record: &Record) -> Result<()> {
    let tree = store.tree(&record.tree)?;
    refuse_secret_keys_in(&format!("`{}`", record.spec), &tree, |blob| Ok(store.open_blob(blob)?))
}

fn holds_key(mut content: impl Read) -> Result<bool> {
    let mut block = Vec::new();
    while (&mut content).take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        if SecretKey::is_in(&block) {
            return Ok(true);
        }
        block.drain(..block.len().saturating_sub(OVERLAP));
    }
    Ok(false)
}

pub fn refuse_secret_keys_in<R: Read>(
    owner: &str,
    tree: &Tree,
    open: impl Fn(&Blob) -> Result<R>,
) -> Result<()> {
    for (path, blob) in tree.files() {
        if holds_key(open(blob)?)? {
            bail!(
                "{owner} has a secret key in its file `{path}`";
                "move the key out of the package's sources, and build again; if the package was \
                 shared before, make a new key, and have your team run \
                 `mlstore cache untrust KEY` with this one's public key"
            );
        }
    }
    Ok(())
}
