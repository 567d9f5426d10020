//! Where things lie in a home, and reading them.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::files::{self, optional};
use crate::flush::Disk;
use crate::relocate::PLACEHOLDER;
use crate::{Digest, Error, Folder, PrefixName, Record, Result, Tree, folders};

const FORMAT_VERSION: u32 = 1;

/// Brings the signature of a Mach-O file up to date, after bytes in it were replaced.
pub type Signer = fn(&std::fs::File) -> io::Result<()>;

#[derive(Serialize)]
struct Format {
    version: u32,
    store: String,
}

pub struct Store {
    home: PathBuf,
    path: String,
    pub(crate) sign: Signer,
    pub(crate) is_foreign: fn(&Record) -> bool,
    /// It is opened before the first write.
    disk: OnceLock<Arc<Disk>>,
}

impl Store {
    /// Opens the store in `home`, making it if need be.
    pub fn open(home: &Path, sign: Signer) -> Result<Self> {
        let (store, was) = Self::open_moved(home, sign)?;
        if was == store.path { Ok(store) } else { Err(Error::Moved { was, now: store.path }) }
    }

    /// As `open`, for a home that may have been moved. Also returns the store's earlier path.
    pub fn open_moved(home: &Path, sign: Signer) -> Result<(Self, String)> {
        let home = match optional(fs_err::canonicalize(home))? {
            Some(home) => home,
            None => {
                store_path(&std::path::absolute(home)?)?;
                files::create_folder(home)?;
                fs_err::canonicalize(home)?
            }
        };
        let path = store_path(&home)?;
        let store = Self { path, home, sign, is_foreign: |_| false, disk: OnceLock::new() };
        let marker = store.home.join("format.json");
        let Some(bytes) = optional(fs_err::read(&marker))? else {
            // Another mlstore may have made the home, and much in it, in the meantime.
            if let Some(file) =
                folders::find_foreign_file(&store.home)?.filter(|_| !marker.exists())
            {
                return Err(Error::UsedFolder { home: store.home, file });
            }
            files::create_folder(Path::new(&store.path))?;
            store.settle()?;
            let path = store.path.clone();
            return Ok((store, path));
        };
        let format: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        match (format["version"].as_u64(), format["store"].as_str()) {
            (Some(version), _) if version > FORMAT_VERSION.into() => Err(Error::NewerFormat {
                what: format!("the home `{}`", store.home.display()),
                found: version.try_into().unwrap_or(u32::MAX),
                known: FORMAT_VERSION,
            }),
            (Some(_), Some(was)) => Ok((store, was.into())),
            // It is garbled, or it is the user's own file of that name.
            _ => match folders::find_foreign_file(&store.home)? {
                None if store.folder(Folder::Prefixes).is_dir() => {
                    Ok((store, "an unknown place".into()))
                }
                file => Err(Error::UsedFolder { home: store.home, file: file.unwrap_or(marker) }),
            },
        }
    }

    /// Notes that the prefixes name the store's present place.
    pub fn settle(&self) -> Result<()> {
        let format = Format { version: FORMAT_VERSION, store: self.path.clone() };
        let bytes = serde_json::to_vec(&format).map_err(io::Error::from)?;
        Ok(files::write_atomically(&self.home.join("format.json"), bytes)?)
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The folder that holds the prefixes.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn prefix(&self, name: &PrefixName) -> PathBuf {
        Path::new(&self.path).join(name)
    }

    pub(crate) fn disk(&self) -> io::Result<&Arc<Disk>> {
        if let Some(disk) = self.disk.get() {
            return Ok(disk);
        }
        let disk = Disk::holding(&self.home)?;
        Ok(self.disk.get_or_init(|| disk))
    }

    pub fn log_path(&self, key: &Digest) -> PathBuf {
        self.file(Folder::Logs, key)
    }

    pub(crate) fn record_path(&self, key: &Digest) -> PathBuf {
        self.file(Folder::Records, key)
    }

    pub(crate) fn tree_path(&self, digest: &Digest) -> PathBuf {
        self.file(Folder::Trees, digest)
    }

    pub fn record(&self, key: &Digest) -> Result<Option<Record>> {
        let Some(bytes) = optional(fs_err::read(self.record_path(key)))? else { return Ok(None) };
        let what = format!("the record {key}");
        let record = Record::decode(&bytes, &what)?;
        if record.key != *key {
            return Err(Error::damaged(what, "it holds another key"));
        }
        Ok(Some(record))
    }

    /// The record, unless its prefix was deleted by hand.
    pub fn present(&self, key: &Digest) -> Result<Option<Record>> {
        Ok(self.record(key)?.filter(|record| self.prefix(&record.prefix).exists()))
    }

    /// Fails unless the store has each package that `record` refers to, with the tree that it
    /// names.
    pub fn check_references(&self, record: &Record) -> Result<()> {
        for reference in &record.references {
            let spec = reference.spec.clone();
            match self.record(&reference.key)? {
                Some(found) if found.tree == reference.tree => {}
                Some(_) => return Err(Error::StaleReference { spec }),
                None => return Err(Error::MissingReference { spec }),
            }
        }
        Ok(())
    }

    /// As `present`, without reading the record.
    pub fn has(&self, key: &Digest, prefix: &PrefixName) -> bool {
        self.record_path(key).exists() && self.prefix(prefix).exists()
    }

    /// A number that changes whenever the key's record is written. `None` if the package is not
    /// there.
    pub fn record_version(&self, key: &Digest, prefix: &PrefixName) -> Option<i64> {
        let found = std::fs::metadata(self.record_path(key)).ok()?;
        let written = found.mtime().wrapping_mul(1_000_000_000).wrapping_add(found.mtime_nsec());
        self.prefix(prefix).exists().then_some(written)
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        Ok(files::write_atomically(&self.record_path(&record.key), record.encode()?)?)
    }

    pub fn remove_record(&self, key: &Digest) -> Result<()> {
        Ok(files::remove(&self.record_path(key))?)
    }

    pub fn keys(&self) -> Result<Vec<Digest>> {
        let paths = self.entries(Folder::Records)?;
        Ok(paths.iter().filter_map(|path| files::name(path).parse().ok()).collect())
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        self.keys()?.iter().filter_map(|key| self.record(key).transpose()).collect()
    }

    /// The records of `roots` in order, then of all that they refer to, nearest first.
    /// `None` if one is missing.
    pub fn closure(&self, roots: &[Digest]) -> Result<Option<Vec<Record>>> {
        Self::closure_by(roots, |key| self.record(key))
    }

    /// As `closure`, with the records that `read` gives.
    pub fn closure_by<R: Borrow<Record>>(
        roots: &[Digest],
        read: impl Fn(&Digest) -> Result<Option<R>>,
    ) -> Result<Option<Vec<R>>> {
        let mut pending: std::collections::VecDeque<_> = roots.iter().copied().collect();
        let mut seen = BTreeSet::new();
        let mut records = Vec::new();
        while let Some(key) = pending.pop_front() {
            if seen.insert(key) {
                let Some(record) = read(&key)? else { return Ok(None) };
                pending.extend(record.borrow().references.iter().map(|reference| reference.key));
                records.push(record);
            }
        }
        Ok(Some(records))
    }

    /// The tree that link scripts have started from. It is empty if none has run.
    pub(crate) fn unlinked_tree(&self, record: &Record) -> Result<Tree> {
        record.made.linked.map_or(Ok(Tree::default()), |_| self.tree(&record.tree))
    }

    pub fn tree(&self, digest: &Digest) -> Result<Tree> {
        match optional(fs_err::read(self.tree_path(digest)))? {
            Some(bytes) => Tree::decode(&bytes, digest),
            None => Err(Error::damaged(format!("the tree {digest}"), "it is missing")),
        }
    }

    /// Keeps the bytes that a key is the hash of, so that keys can be compared later.
    pub fn keep_inputs(&self, inputs: &[u8]) -> Result<()> {
        let key = Digest::of(inputs);
        if self.inputs(&key)?.is_none() {
            // Not flushed: readers check the hash.
            files::write_unflushed(&self.file(Folder::Inputs, key), inputs)?;
        }
        Ok(())
    }

    pub fn inputs(&self, key: &Digest) -> Result<Option<Vec<u8>>> {
        let bytes = optional(fs_err::read(self.file(Folder::Inputs, key)))?;
        Ok(bytes.filter(|bytes| Digest::of(bytes) == *key))
    }

    /// The known keys that start with `start`, whether or not their packages are here.
    pub fn keys_starting(&self, start: &str) -> Result<Vec<Digest>> {
        let paths = self.entries(Folder::Inputs)?;
        let names = paths.iter().map(|path| files::name(path));
        Ok(names
            .filter(|name| name.starts_with(start))
            .filter_map(|name| name.parse().ok())
            .collect())
    }
}

fn store_path(home: &Path) -> Result<String> {
    let path = home.join(Folder::Prefixes.name());
    let refuse = |reason: String| Err(Error::BadHome { path: path.clone(), reason });
    let Some(text) = path.to_str() else { return refuse("the path is not UTF-8".into()) };
    let special =
        |c: &char| c.is_whitespace() || c.is_control() || ":;,'\"`$\\#*?&|<>()".contains(*c);
    match text.chars().find(special) {
        Some(c) if c.is_whitespace() => {
            refuse("white space would split shebang lines and compiler flags".into())
        }
        Some(':') => refuse("a colon would split search paths".into()),
        Some(c) => refuse(format!("{c:?} has a meaning in the scripts that name the store")),
        None if text.len() > PLACEHOLDER.len() => refuse(format!(
            "the path is too long: {} bytes, of {} at most",
            text.len(),
            PLACEHOLDER.len()
        )),
        None => Ok(text.into()),
    }
}
