//! The Python distributions that a conda set provides, as its packages' own files show them.

use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, RelPath, Store, files};

use crate::archive::{self, Unpacker};
use crate::error::Result;
use crate::model::{CondaPin, Recipe};
use crate::net::{CONNECTIONS, Downloader};
use crate::parallel;
use crate::python::{Installed, Metadata};

/// Where the home remembers those of one package.
fn listing(home: &Path, sha256: &Digest) -> PathBuf {
    home.join(Folder::Provided.name()).join(sha256.to_string())
}

/// Spares downloading a package only to find no Python code in it.
pub(super) fn note_none_in(pin: &CondaPin, home: &Path) {
    // Without the note, it is downloaded.
    let _ = files::write_unflushed(&listing(home, &pin.sha256), b"[]");
}

pub fn distributions(
    set: &Recipe,
    downloader: &Downloader,
    store: &Store,
) -> Result<Vec<Installed>> {
    let remembered = |pin: &CondaPin| -> Option<Vec<Installed>> {
        serde_json::from_slice(&std::fs::read(listing(store.home(), &pin.sha256)).ok()?).ok()
    };
    let unknown = set.conda_pins().iter().filter(|pin| remembered(pin).is_none());
    let downloads: Vec<_> = unknown.map(CondaPin::download).collect();
    let task = downloader.task(&set.spec.to_string(), &downloads);
    let lists = parallel::map(set.conda_pins(), CONNECTIONS, |pin| {
        if let Some(found) = remembered(pin) {
            return Ok(found);
        }
        let found = read(pin, &downloader.fetch(&pin.download(), task.as_deref())?, store)?;
        files::write_unflushed(&listing(store.home(), &pin.sha256), &serde_json::to_vec(&found)?)?;
        Ok(found)
    })?;
    let mut all = lists.concat();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all.dedup_by(|a, b| a.name == b.name);
    Ok(all)
}

fn read(pin: &CondaPin, file: &Path, store: &Store) -> Result<Vec<Installed>> {
    let _slot = archive::wait_for_core();
    let staging = store.stage()?;
    let tree = Unpacker::unpack(file, pin.path.file_name(), &staging, 0, &is_metadata)?;
    let (conda_package, conda_version) = pin.package();
    let mut found = Vec::new();
    for (_, blob) in tree.unwrap_or_default().files() {
        let metadata = Metadata(String::from_utf8_lossy(&staging.read(blob)?).into());
        let Some(name) = metadata.name() else { continue };
        // A package that was built outside its repository may not know its own version.
        let is_known = |version: &&str| version.contains(|c| ('1'..='9').contains(&c));
        let version = metadata.version().filter(is_known).unwrap_or(conda_version);
        let extras =
            metadata.fields("Provides-Extra:").map(|name| format!("Provides-Extra: {name}"));
        let needs = metadata
            .requirements()
            .filter(|(line, is_of_extra)| *is_of_extra && !line.contains('@'));
        found.push(Installed {
            name,
            version: version.into(),
            conda_package: conda_package.into(),
            extras: extras.chain(needs.map(|(line, _)| format!("Requires-Dist: {line}"))).collect(),
        });
    }
    Ok(found)
}

/// Only at the top of `site-packages`: a package may carry copies of others further down.
fn is_metadata(path: &RelPath) -> bool {
    let parts: Vec<_> = path.as_str().split('/').collect();
    let (["site-packages", inner @ ..] | ["lib", _, "site-packages", inner @ ..]) = &parts[..]
    else {
        return false;
    };
    match inner {
        [folder, "METADATA"] => folder.ends_with(".dist-info"),
        [egg, "PKG-INFO"] | [egg] => egg.ends_with(".egg-info"),
        [egg, "EGG-INFO", "PKG-INFO"] => egg.ends_with(".egg"),
        _ => false,
    }
}
