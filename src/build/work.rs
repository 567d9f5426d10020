//! The folder that a build runs in, which can outlive a failure.

use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Lock, PrefixName, Store, Tree, files};
use serde::{Deserialize, Serialize};

use crate::error::Result;

const VERSION: u32 = 1;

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
}

impl Work {
    pub fn all(store: &Store) -> Result<Vec<PathBuf>> {
        Ok(files::list(&store.home().join("work"))?)
    }

    /// `None` while a build is using it.
    pub fn open(store: &Store, path: &Path) -> Result<Option<Self>> {
        let Ok(prefix) = files::name(path).parse() else { return Ok(None) };
        let lock = Lock::try_exclusive(&store.lock_path(format!("work-{prefix}")))?;
        Ok(lock.map(|_lock| Self { path: path.into(), prefix, _lock }))
    }

    pub fn fresh(store: &Store, prefix: &PrefixName) -> Result<Self> {
        let _lock = Lock::exclusive(&store.lock_path(format!("work-{prefix}")), || ())?;
        let path = store.home().join("work").join(prefix);
        files::remove(&path)?;
        files::create_folder(&path.join("top"))?;
        // A script may leave a set-uid file, or a folder that anyone can write.
        files::set_mode(&path, 0o700)?;
        Ok(Self { path, prefix: prefix.clone(), _lock })
    }

    /// The newest kept folder of this lineage, and the sources that were put in it.
    pub fn kept(store: &Store, lineage: &Lineage) -> Result<Option<(Self, Tree)>> {
        let mut paths = Self::all(store)?;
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
                && let Some(work) = Self::open(store, path)?
            {
                return Ok(Some((work, sources)));
            }
        }
        Ok(None)
    }

    pub fn top(&self) -> PathBuf {
        self.path.join("top")
    }

    pub fn out(&self) -> PathBuf {
        self.path.join("out")
    }

    pub fn note(&self, lineage: Lineage, sources: &Tree) -> Result<()> {
        files::write_atomically(&self.path.join("sources"), sources.encode())?;
        let state = State { version: VERSION, lineage, sources: sources.digest() };
        Ok(files::write_atomically(&self.path.join("state.json"), serde_json::to_vec(&state)?)?)
    }

    pub fn discard(self) -> Result<()> {
        files::remove(&self.path.join("state.json"))?;
        Ok(files::remove(&self.path)?)
    }
}
