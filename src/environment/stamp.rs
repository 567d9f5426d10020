//! The last environment of a project, kept so that entering it again needs no plan.
//!
//! A stamp goes by the content of all that the plan was made from. Projects with manifests or
//! patches of their own get none: telling whether those changed is what planning does.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, Hasher, PrefixName, Record, Store, files};
use serde::{Deserialize, Serialize};

use super::assemble::Environment;
use crate::catalogue::Project;
use crate::lock;
use crate::model::Variables;
use crate::settings::Settings;

#[derive(Serialize, Deserialize)]
struct Content {
    inputs: Digest,
    packages: Vec<Package>,
    variables: Variables,
}

#[derive(Serialize, Deserialize)]
struct Package {
    key: Digest,
    prefix: PrefixName,
    /// A package that was made again may have another tree.
    record_version: i64,
}

#[derive(PartialEq)]
pub struct Stamp {
    path: PathBuf,
    lock: PathBuf,
    /// The hash of the project's files, the store's place and this very program.
    inputs: Digest,
}

impl Stamp {
    /// `None` if `start` lies in no project that can have one.
    pub fn of_project(settings: &Settings, store: &Store, start: &Path) -> Option<Self> {
        let folder = Project::folder_for(start, settings).ok()??;
        if folder.join("manifests").exists() || settings.manifests.iter().any(|path| path.exists())
        {
            return None;
        }
        let program = std::env::current_exe().ok()?.metadata().ok()?;
        let version = (program.len(), program.mtime(), program.mtime_nsec());
        let mut hasher = Hasher::default();
        hasher.update(format!("{} {version:?}", store.path()).as_bytes());
        let [file, lock] = Project::files_in(&folder);
        for path in [&file, &lock] {
            hasher.update(&Digest::of(std::fs::read(path).ok()?).0);
        }
        let name = Digest::of(folder.as_os_str().as_bytes()).short();
        Some(Self { path: store.file(Folder::Stamps, name), lock, inputs: hasher.finish() })
    }

    pub fn recall(&self, store: &Store) -> Option<Environment> {
        // The file starts with the hash of the rest, so that a damaged one is made again.
        let bytes = std::fs::read(&self.path).ok()?;
        let (_, body) =
            bytes.split_first_chunk().filter(|(hash, body)| Digest::of(body).0 == **hash)?;
        let content: Content = serde_json::from_slice(body).ok()?;
        if content.inputs != self.inputs {
            return None;
        }
        // A `gc` may have forgotten the project while it was away.
        lock::register(store, &self.lock);
        let keys: Vec<_> = content.packages.iter().map(|package| package.key).collect();
        let hold = store.hold(&keys).ok()?;
        for Package { key, prefix, record_version } in &content.packages {
            store.record_version(key, prefix).filter(|version| version == record_version)?;
        }
        tracing::debug!("the project has not changed, so its last environment is used");
        Some(Environment { variables: content.variables, holds: vec![hold] })
    }

    /// If this fails, the next run only takes longer.
    pub fn keep(&self, store: &Store, records: &[Record], variables: &Variables) -> Option<()> {
        let package = |Record { key, prefix, .. }: &Record| {
            let record_version = store.record_version(key, prefix)?;
            Some(Package { key: *key, prefix: prefix.clone(), record_version })
        };
        let packages = records.iter().map(package).collect::<Option<_>>()?;
        let content = Content { inputs: self.inputs, packages, variables: variables.clone() };
        let body = serde_json::to_vec(&content).ok()?;
        files::write_atomically(&self.path, [&Digest::of(&body).0[..], &body].concat()).ok()
    }
}
