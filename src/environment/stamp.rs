//! The last environment of a project, kept so that entering it again needs no plan.
//!
//! A stamp goes by the content of `mlstore.toml` and the lock, and by the size and times of every
//! other file that the plan was made from.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mlstore_store::{Digest, Folder, Hasher, PrefixName, Record, Store, files};
use serde::{Deserialize, Serialize};

use super::assemble::Environment;
use crate::lock;
use crate::model::Variables;
use crate::project::{Project, Script};
use crate::settings::{self, Settings};

#[derive(Serialize, Deserialize)]
struct Content {
    inputs: Digest,
    packages: Vec<Package>,
    variables: Variables,
    watched: Vec<PathBuf>,
    /// Their state.
    states: Digest,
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
        let (content, lock, place) = match &settings.script {
            Some(path) => {
                let script = Script::read(path).ok()??;
                let lock = script.lock_path(store.home());
                (script.block.content.into_bytes(), lock, script.path)
            }
            None => {
                let folder = Project::folder_for(start, settings).ok()??;
                let [file, lock] = Project::files_in(&folder);
                let content = std::fs::read(file).ok()?;
                // With this key, the environment depends on where the command is started.
                let goes_by_folder = memchr::memmem::find(&content, b"folder").is_some();
                (content, lock, if goes_by_folder { start.into() } else { folder })
            }
        };
        let program = std::env::current_exe().ok()?.metadata().ok()?;
        let version = (program.len(), program.mtime(), program.mtime_nsec());
        let mut hasher = Hasher::default();
        let context = (store.path(), version, &settings.manifests, settings::user_home());
        hasher.update(format!("{context:?}").as_bytes());
        let contents = [content, std::fs::read(&lock).ok()?];
        contents.iter().for_each(|content| hasher.update(&Digest::of(content).0));
        // With no name the folder decides, and need not choose the default environment.
        let place = place.join(settings.environment.as_deref().unwrap_or("?"));
        let name = Digest::of(place.as_os_str().as_bytes()).short();
        Some(Self { path: store.file(Folder::Stamps, name), lock, inputs: hasher.finish() })
    }

    pub fn recall(&self, store: &Store) -> Option<Environment> {
        // The file starts with the hash of the rest, so that a damaged one is made again.
        let bytes = std::fs::read(&self.path).ok()?;
        let (_, body) =
            bytes.split_first_chunk().filter(|(hash, body)| Digest::of(body).0 == **hash)?;
        let content: Content = serde_json::from_slice(body).ok()?;
        if content.inputs != self.inputs || content.states != states_of(&content.watched) {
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
        let variables = content.variables;
        let (records, origins) = Default::default();
        Some(Environment { variables, records, origins, holds: vec![hold], is_whole: true })
    }

    /// In a read-only home the stamp stays, and still counts only for the files it was made from.
    pub fn forget(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    /// `watched` were read since `started`, and `written` was written then. If this fails, the next
    /// run only takes longer.
    pub fn keep(
        &self,
        store: &Store,
        environment: &Environment,
        mut watched: Vec<PathBuf>,
        written: Option<PathBuf>,
        started: SystemTime,
    ) -> Option<()> {
        let Environment { records, variables, .. } = environment;
        let read = watched.len();
        watched
            .extend(written.into_iter().flat_map(|it| [it.join("bin/python"), it.join("bin"), it]));
        let states = states_of(&watched);
        if watched[..read].iter().any(|path| may_have_changed_since(path, started)) {
            return None;
        }
        let package = |Record { key, prefix, .. }: &Record| {
            let record_version = store.record_version(key, prefix)?;
            Some(Package { key: *key, prefix: prefix.clone(), record_version })
        };
        let packages = records.iter().map(package).collect::<Option<_>>()?;
        let content = Content {
            inputs: self.inputs,
            packages,
            variables: variables.clone(),
            watched,
            states,
        };
        let body = serde_json::to_vec(&content).ok()?;
        files::write_atomically(&self.path, [&Digest::of(&body).0[..], &body].concat()).ok()
    }
}

fn states_of(paths: &[PathBuf]) -> Digest {
    let mut hasher = Hasher::default();
    for found in paths.iter().map(std::fs::metadata) {
        let state = found.map(|it| [it.ino() as i64, it.len() as i64, it.ctime(), it.ctime_nsec()]);
        hasher.update(state.unwrap_or_default().map(i64::to_le_bytes).as_flattened());
    }
    hasher.finish()
}

fn may_have_changed_since(path: &Path, time: SystemTime) -> bool {
    let Ok(found) = path.metadata() else { return false };
    // A file's clock is coarse, and on some file systems it counts whole seconds.
    let margin = Duration::from_millis(if found.ctime_nsec() == 0 { 2000 } else { 20 });
    let changed = Duration::new(found.ctime().unsigned_abs(), found.ctime_nsec() as u32);
    time.duration_since(UNIX_EPOCH).is_ok_and(|since| changed + margin >= since)
}
