//! Telling what a newer mlstore wrote from what is damaged.

use crate::error::Result;

/// The version of every format in a cache that this mlstore reads and writes.
const VERSION: u32 = 1;

/// Fails if the first line of `bytes` is `label` and a version after ours.
pub fn refuse_newer(bytes: &[u8], label: &str, what: &str) -> Result<()> {
    let version = || {
        let rest = bytes.strip_prefix(label.as_bytes())?;
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    };
    refuse_newer_version(version().unwrap_or(VERSION), what)
}

pub fn refuse_newer_version(found: u32, what: &str) -> Result<()> {
    if found > VERSION {
        let what = what.into();
        return Err(mlstore_store::Error::NewerFormat { what, found, known: VERSION }.into());
    }
    Ok(())
}
