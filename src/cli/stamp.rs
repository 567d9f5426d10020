//! The last environment of a project, kept so that entering it again needs no plan.
//!
//! A stamp goes by the content of all that the plan was made from. Projects with manifests or
//! patches of their own get none: telling whether those changed is what planning does.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mlstore_store::{Digest, Folder, Hasher, Hold, PrefixName, Record, Store, files};
use serde::{Deserialize, Serialize};

use crate::build::KnownProject;
use crate::manifest::Project;
use crate::settings::Settings;
use crate::shell::Environment;

#[derive(Serialize, Deserialize)]
struct Content {
    inputs: Digest,

    /// Each with the version of its record: one that was made again may have another tree.
    packages: Vec<(Digest, PrefixName, Option<i64>)>,
    environment: Environment,
}

#[derive(PartialEq)]
pub struct Stamp {
    path: PathBuf,
    lock: PathBuf,
    inputs: Digest,
}

impl Stamp {
    /// `None` if the current folder has no project that can have one.
    pub fn of_project(settings: &Settings, store: &Store) -> Option<Self> {
        let folder = Project::folder_for(&std::env::current_dir().ok()?, settings).ok()??;
        if [&folder.join("manifests")]
            .into_iter()
            .chain(&settings.manifests)
            .any(|path| path.exists())
        {
            return None;
        }
        let (mut hasher, program) =
            (Hasher::default(), std::fs::metadata(std::env::current_exe().ok()?).ok()?);
        hasher.update(
            format!(
                "{} {} {} {}",
                store.path(),
                program.len(),
                program.mtime(),
                program.mtime_nsec()
            )
            .as_bytes(),
        );
        for file in Project::files_in(&folder) {
            hasher.update(&Digest::of(std::fs::read(file).ok()?).0);
        }
        let name = Digest::of(folder.as_os_str().as_bytes()).short();
        let [_, lock] = Project::files_in(&folder);
        Some(Self { path: store.file(Folder::Stamps, name), lock, inputs: hasher.finish() })
    }

    pub fn recall(&self, store: &Store) -> Option<(Vec<Hold>, Environment)> {
        // The file starts with the hash of the rest, so that a damaged one is made again.
        let bytes = std::fs::read(&self.path).ok()?;
        let (_, body) =
            bytes.split_first_chunk().filter(|(hash, body)| Digest::of(body).0 == **hash)?;
        let content: Content = serde_json::from_slice(body).ok()?;
        if content.inputs != self.inputs {
            return None;
        }
        // A `gc` may have forgotten the project while it was away.
        KnownProject::remember(store, &self.lock);
        let keys: Vec<_> = content.packages.iter().map(|(key, ..)| *key).collect();
        let hold = store.hold(&keys).ok()?;
        let is_unchanged = |(key, prefix, version): &(_, _, Option<_>)| {
            version.is_some() && store.record_version(key, prefix) == *version
        };
        content.packages.iter().all(is_unchanged).then(|| (vec![hold], content.environment))
    }

    pub fn keep(&self, store: &Store, records: &[Record], environment: &Environment) {
        let package = |Record { key, prefix, .. }: &Record| {
            (*key, prefix.clone(), store.record_version(key, prefix))
        };
        let packages = records.iter().map(package).collect();
        let content = Content { inputs: self.inputs, packages, environment: environment.clone() };
        // Without it, the next run only takes longer.
        if let Ok(body) = serde_json::to_vec(&content) {
            let _ = files::write_atomically(&self.path, [&Digest::of(&body).0[..], &body].concat());
        }
    }
}
