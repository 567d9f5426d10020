//! A project's files can end up in a package, and a signing key may lie among them.

use std::io::read_to_string;
use std::ops::RangeInclusive;

use mlstore_store::{Blob, Record, Store};

use super::keys::SecretKey;
use crate::error::{Result, bail};

/// The sizes of a key's file, with room for a byte order mark and blank lines.
const KEY_FILE_BYTES: RangeInclusive<u64> = 66..=76;

/// Fails if a file of the package is one that `cache keygen` wrote.
pub fn refuse_secret_keys(store: &Store, record: &Record) -> Result<()> {
    let is_key = |blob: &Blob| {
        let text = store.open_blob(blob).and_then(read_to_string);
        text.is_ok_and(|text| SecretKey::parse(&text, "it").is_ok())
    };
    let tree = store.tree(&record.tree)?;
    match tree.files().find(|(_, blob)| KEY_FILE_BYTES.contains(&blob.size) && is_key(blob)) {
        Some((path, _)) => bail!(
            "`{}` has the secret key `{path}` among its files", record.spec;
            "move the key out of the package's sources, and build again"
        ),
        None => Ok(()),
    }
}
