//! The last environment of a project, kept so that entering it again needs no plan.
//!
//! A stamp goes by the content of all that the plan was made from. Projects with manifests or
//! patches of their own get none: telling whether those changed is what planning does.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mlstore_store::{Digest, Hasher, Hold, PrefixName, Record, Store, files};
use serde::{Deserialize, Serialize};

use crate::manifest::Project;
use crate::settings::Settings;
use crate::shell::Environment;

#[derive(Serialize, Deserialize)]
struct Content {
    inputs: Digest,

    packages: Vec<(Digest, PrefixName)>,
    environment: Environment,
}

#[derive(PartialEq)]
pub struct Stamp {
    path: PathBuf,
    inputs: Digest,
}

impl Stamp {
    /// `None` if the current folder has no project that can have one.
    pub fn of_project(settings: &Settings, store: &Store) -> Option<Self> {
        let folder = Project::folder_above(&std::env::current_dir().ok()?)?;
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
        Some(Self { path: store.home().join(format!("stamps/{name}")), inputs: hasher.finish() })
    }

    pub fn recall(&self, store: &Store) -> Option<(Vec<Hold>, Environment)> {
        let content: Content = serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()?;
        if content.inputs != self.inputs {
            return None;
        }
        let hold =
            store.hold(&content.packages.iter().map(|(key, _)| *key).collect::<Vec<_>>()).ok()?;
        content
            .packages
            .iter()
            .all(|(key, prefix)| store.has(key, prefix))
            .then(|| (vec![hold], content.environment))
    }

    pub fn keep(&self, records: &[Record], environment: &Environment) {
        let packages: Vec<_> =
            records.iter().map(|record| (record.key, record.prefix.clone())).collect();
        let content = Content { inputs: self.inputs, packages, environment: environment.clone() };
        // Without it, the next run only takes longer.
        let _ =
            serde_json::to_vec(&content).map(|bytes| files::write_atomically(&self.path, bytes));
    }
}
