//! A project's files can end up in a package, and a signing key may lie among them.

use std::io::Read;

use mlstore_store::{Blob, Record, Store, Tree};

use super::keys::SecretKey;
use crate::error::{Result, bail};

/// A key is kept in a file of its own or in a file of settings, and both are small.
const MAX_BYTES: u64 = 64 << 10;

/// Fails if a small file of the package holds a key that `cache keygen` wrote.
pub fn refuse_secret_keys(store: &Store, record: &Record) -> Result<()> {
    refuse_secret_keys_in(&format!("`{}`", record.spec), &store.tree(&record.tree)?, &|blob| {
        let mut bytes = Vec::new();
        store.open_blob(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

pub fn refuse_secret_keys_in(
    owner: &str,
    tree: &Tree,
    read: &dyn Fn(&Blob) -> Result<Vec<u8>>,
) -> Result<()> {
    for (path, blob) in tree.files().filter(|(_, blob)| blob.size <= MAX_BYTES) {
        if SecretKey::is_in(&read(blob)?) {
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
