//! Packages as one file: a tar of a cache's records, indexes and packs.

use std::collections::HashSet;
use std::io::{self, Read, Write};

use mlstore_store::{Digest, Record, Store, files};

use super::access::Cache;
use super::backend::ObjectKind;
use super::format;
use super::keys::{PublicKey, SecretKey};
use super::pull::{self, Admit, Source};
use super::push::{Upload, push};
use super::signed::Signed;
use crate::error::{Result, WithContext, bail};
use crate::parallel;
use crate::report::Reporter;

/// How many packages are taken in at once. They share their waits for the disk.
const WIDTH: usize = 16;
const KINDS: [ObjectKind; 3] = [ObjectKind::Packs, ObjectKind::Indexes, ObjectKind::Records];
/// The last entry: it tells a whole file from one that was cut between two entries.
const END: &str = "mlstore-bundle-1";

pub fn export(
    store: &Store,
    upload: &Upload,
    key: &SecretKey,
    output: impl Write,
    reporter: &dyn Reporter,
) -> Result<()> {
    let folder = store.scratch()?;
    let cache = Cache::in_folder(folder.path());
    push(&cache, store, upload, key, reporter)?;
    let mut archive = tar::Builder::new(output);
    archive.mode(tar::HeaderMode::Deterministic);
    for kind in KINDS {
        for object in cache.backend.list(kind)? {
            let name = kind.path(&object.name);
            archive.append_path_with_name(folder.path().join(&name), name)?;
        }
    }
    let mut end = tar::Header::new_gnu();
    end.set_size(0);
    archive.append_data(&mut end, END, io::empty())?;
    Ok(archive.into_inner()?.flush()?)
}

/// Takes in the packages of a bundle, and notes `origin` in their records.
///
/// For a bundle from a remote builder, `ordered` is the one package that it may hold. The caller
/// then holds the lock of that key.
pub fn import(
    store: &Store,
    input: impl Read,
    keys: &[PublicKey],
    (origin, ordered): (&str, Option<Digest>),
    admit: &Admit,
    reporter: &dyn Reporter,
) -> Result<Vec<Record>> {
    let folder = store.scratch()?;
    match unpack(input, folder.path()) {
        Err(error) if error.is_newer_format() => return Err(error),
        outcome => outcome.context(|| "it is cut short, or is no bundle that mlstore exported")?,
    }
    let cache = Cache::in_folder(folder.path());
    let mut pending = Vec::new();
    for (key, _) in cache.hashes(ObjectKind::Records)? {
        let signed = cache.record(&key)?.context(|| "a record has vanished")?;
        if !keys.contains(&signed.signer) {
            bail!(
                "its signature is by {}, a key that is not trusted", signed.signer;
                "if the key is your team's, give `--trust {}`", signed.signer
            );
        }
        if ordered.is_some_and(|ordered| ordered != key) {
            bail!("it holds `{}`, which was not asked for", signed.record().spec);
        }
        // All of it is checked before any of it is used.
        for pack in cache.index(&signed)?.packs {
            cache
                .get(ObjectKind::Packs, pack)?
                .context(|| format!("a pack of `{}` is missing", signed.record().spec))?;
        }
        pending.push(signed);
    }
    let pending_keys: Vec<_> = pending.iter().map(|signed| signed.record().key).collect();
    let _hold = store.hold(&pending_keys)?;
    let mut records = Vec::new();
    let is_by_key = ordered.is_none();
    let take_in = |signed: &Signed| {
        let Record { key, spec, .. } = signed.record();
        let _lock = is_by_key.then(|| store.lock_key(key, || ())).transpose()?;
        if let Some(record) = store.present(key)?.filter(|_| is_by_key) {
            return Ok(record);
        }
        let source = Source { name: origin.into(), is_by_key };
        let pulled = pull::pull(&cache, signed, source, store, reporter);
        pulled.and_then(admit).context(|| format!("`{spec}`"))
    };
    while !pending.is_empty() {
        let keys = HashSet::<_>::from_iter(pending.iter().map(|signed| signed.record().key));
        let is_ready = |signed: &mut Signed| {
            signed.record().references.iter().all(|other| !keys.contains(&other.key))
        };
        let ready = Vec::from_iter(pending.extract_if(.., is_ready));
        if ready.is_empty() {
            bail!("its packages need each other in a circle");
        }
        records.extend(parallel::map(&ready, WIDTH, take_in)?);
    }
    Ok(records)
}

fn unpack(input: impl Read, folder: &std::path::Path) -> Result<()> {
    for entry in tar::Archive::new(input).entries()?.raw(true) {
        let mut entry = entry?;
        let path = String::from_utf8(entry.path_bytes().into())?;
        if path == END {
            return Ok(());
        }
        format::refuse_newer(path.as_bytes(), "mlstore-bundle-", "it")?;
        format::refuse_newer(path.as_bytes(), "v", "it")?;
        let is_its = |kind: &ObjectKind| {
            path.strip_prefix(&kind.path("")).is_some_and(|name| kind.accepts(name))
                && entry.size() <= kind.max_bytes()
        };
        let kind = KINDS
            .into_iter()
            .find(is_its)
            .context(|| format!("it holds `{}`", path.escape_debug()))?;
        files::create_folder(&folder.join(kind.path("")))?;
        io::copy(&mut entry, &mut files::writable().create_new(true).open(folder.join(path))?)?;
    }
    bail!("its last entry is missing")
}
