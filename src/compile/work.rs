//! The folder that a build runs in, which can outlive a failure.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mlstore_store::{Digest, Folder, Lock, PrefixName, Scratch, Store, Tree, files, work_folder};
use serde::{Deserialize, Serialize};

use crate::error::Result;

const VERSION: u32 = 1;
/// Work that took longer is kept after a failure even if nobody asked.
pub const WORTH_KEEPING: Duration = Duration::from_secs(60);
/// The file that marks work which was kept after a failure, and not merely left by a kill.
const FAILED: &str = "failed";

/// What a later build must share with this one to go on from it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub spec: String,
    pub dependencies: Vec<Digest>,
    pub sandbox: String,
}

#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    lineage: Lineage,
    sources: Digest,
}

pub struct Work {
    pub path: PathBuf,
    /// The name of `$out`. A resumed build keeps the first one's, which build tools remember.
    pub prefix: PrefixName,
    _lock: Lock,
    /// Where the build runs while earlier work on the same key is kept.
    aside: Option<Scratch>,
}

impl Work {
    /// `None` while a build is using it.
    pub fn open(store: &Store, path: &Path) -> Result<Option<Self>> {
        let Ok(prefix) = files::name(path).parse() else { return Ok(None) };
        let lock = Lock::try_exclusive(&store.lock_path(format!("work-{prefix}")))?;
        Ok(lock.map(|_lock| Self { path: path.into(), prefix, _lock, aside: None }))
    }

    /// An empty folder, which has no `top` yet. Kept work on the same key stays, unless this work
    /// `replaces` it.
    pub fn fresh(store: &Store, key: &Digest, prefix: &PrefixName, replaces: bool) -> Result<Self> {
        let _lock = Lock::exclusive(&store.lock_path(format!("work-{prefix}")), || ())?;
        let path = store.file(Folder::Work, prefix);
        let mut work = Self { path, prefix: prefix.clone(), _lock, aside: None };
        if work.is_of_newer_format() || !replaces && work.is_precious(&store.log_path(key))? {
            let scratch = store.scratch()?;
            work.path = scratch.path().join(prefix);
            work.aside = Some(scratch);
        }
        work_folder::remove_holder(&work.path)?;
        files::create_folder(&work.path)?;
        // A script may leave a set-uid file, or a folder that anyone can write.
        files::set_mode(&work.path, 0o700)?;
        Ok(work)
    }

    /// Whether it failed and was kept, or was interrupted after it had run for long.
    fn is_precious(&self, log: &Path) -> Result<bool> {
        let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
        let times = changed(log).zip(changed(&self.path.join("state.json")));
        let duration = times.and_then(|(end, start)| end.duration_since(start).ok());
        if duration > Some(WORTH_KEEPING) {
            // The next build starts the log anew.
            self.mark_failed()?;
        }
        Ok(self.path.join(FAILED).exists())
    }

    pub fn mark_failed(&self) -> Result<()> {
        Ok(fs_err::write(self.path.join(FAILED), "")?)
    }

    pub fn is_aside(&self) -> bool {
        self.aside.is_some()
    }

    pub fn is_of_newer_format(&self) -> bool {
        let bytes = std::fs::read(self.path.join("state.json")).unwrap_or_default();
        let state: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        state["version"].as_u64() > Some(VERSION.into())
    }

    /// The newest kept folder of this lineage, and the sources that were put in it.
    pub fn kept(store: &Store, lineage: &Lineage) -> Result<Option<(Self, Tree)>> {
        let mut paths = store.entries(Folder::Work)?;
        paths.sort_by_cached_key(|path| {
            std::fs::metadata(path.join("state.json")).and_then(|found| found.modified()).ok()
        });
        for path in paths.iter().rev() {
            let read = || {
                let state: State =
                    serde_json::from_slice(&std::fs::read(path.join("state.json")).ok()?).ok()?;
                let sources =
                    Tree::decode(&std::fs::read(path.join("sources")).ok()?, &state.sources)
                        .ok()?;
                (state.version == VERSION && state.lineage == *lineage).then_some(sources)
            };
            if let Some(sources) = read()
                && work_folder::exists(path)
                && let Some(work) = Self::open(store, path)?
            {
                return Ok(Some((work, sources)));
            }
        }
        Ok(None)
    }

    pub fn top(&self) -> PathBuf {
        work_folder::of(&self.path)
    }

    pub fn out(&self) -> PathBuf {
        self.path.join("out")
    }

    pub fn save_state(&self, lineage: Lineage, sources: &Tree) -> Result<()> {
        files::write_atomically(&self.path.join("sources"), sources.encode())?;
        let state = State { version: VERSION, lineage, sources: sources.digest() };
        Ok(files::write_atomically(&self.path.join("state.json"), serde_json::to_vec(&state)?)?)
    }

    pub fn discard(self) -> Result<()> {
        files::remove(&self.path.join("state.json"))?;
        Ok(work_folder::remove_holder(&self.path)?)
    }
}
