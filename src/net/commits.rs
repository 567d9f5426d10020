//! A git source as a download: its commit becomes a tar, whose hash is recorded at first use.
//!
//! From then on it is one more pinned file, which `fetch`, caches and builders pass around.

use std::collections::HashSet;
use std::path::PathBuf;

use mlstore_store::{Digest, Folder, files};

use super::download::Downloader;
use crate::error::Result;
use crate::model::{Commit, Download, Location, Recipe};

impl Downloader<'_> {
    /// Pins the tar of each commit that this home knows. With `ask`, the others are fetched.
    pub fn pin_commits(&self, recipe: &mut Recipe, ask: bool) -> Result<()> {
        let checksums = &mut recipe.pins.checksums;
        let mut in_use = HashSet::new();
        for source in &recipe.manifest.source {
            let Location::Git(commit) = &source.location else { continue };
            let key = commit.checksums_key();
            let recorded = || std::fs::read_to_string(self.note_of(commit)).ok()?.parse().ok();
            let sha256 = match checksums.get(&key).copied().or_else(recorded) {
                None if ask => Some(self.fetch_commit(commit)?),
                known => known,
            };
            checksums.extend(sha256.map(|sha256| (key.clone(), sha256)));
            in_use.insert(key);
        }
        // Otherwise a lock would keep a line for every earlier `rev`.
        checksums.retain(|key, _| !key.starts_with(Commit::KEY_START) || in_use.contains(key));
        Ok(())
    }

    /// Takes in the commit's tar from the first repository that has it, and gives its hash.
    pub fn fetch_commit(&self, commit: &Commit) -> Result<Digest> {
        let mut first_failure = None;
        for repository in &commit.repositories {
            match self.adopt_commit(&Download::git_address(repository, &commit.rev)) {
                Ok(sha256) => {
                    files::write_atomically(&self.note_of(commit), sha256.to_string())?;
                    return Ok(sha256);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_default().context(format!("cannot get commit {}", commit.rev)))
    }

    /// The file in the home that has the hash of the commit's tar.
    fn note_of(&self, commit: &Commit) -> PathBuf {
        let name = Digest::of(commit.checksums_key());
        self.settings.home.join(Folder::Checksums.name()).join(name.to_string())
    }
}
