//! The sorted listing of a package, and its one encoding.

use std::collections::{BTreeMap, btree_map};
use std::fmt::Write as _;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rayon::prelude::*;

use crate::path::utf8;
use crate::{Digest, Error, RelPath, Result};

const HEADER: &str = "mlstore-tree 1\n";

/// Whether a file holds the placeholder, and so how it is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The file has no placeholder, and is linked or cloned.
    Plain,
    /// The store's path replaces the placeholder.
    Text,
    /// The store's path, padded with slashes, replaces it.
    Binary,
    /// As `Binary`, then signed again.
    MachO,
}

const MARK_LETTERS: [(Mark, &str); 4] =
    [(Mark::Plain, "-"), (Mark::Text, "t"), (Mark::Binary, "b"), (Mark::MachO, "m")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    pub executable: bool,
    pub mark: Mark,
}

impl Blob {
    /// Hard links share their mode, so a blob with the run bit is a file of its own.
    pub(crate) fn file_name(&self) -> String {
        format!("{}{}", self.digest, if self.executable { "x" } else { "" })
    }

    /// The blob's path below the folder of blobs, which has a subfolder for each first digit.
    pub(crate) fn sharded_path(&self) -> String {
        let name = self.file_name();
        format!("{}/{name}", &name[..1])
    }

    pub(crate) fn mode(&self) -> u32 {
        if self.executable { 0o555 } else { 0o444 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Folder,
    File(Blob),
    Link(String),
}

/// Every entry's parent is a folder of the tree, so laying it out never writes through a link.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(BTreeMap<RelPath, Entry>);

impl Tree {
    /// Adds missing parents, and returns the entry that was there.
    pub fn insert(&mut self, path: RelPath, entry: Entry) -> Result<Option<Entry>> {
        if matches!(&entry, Entry::Link(target) if target.is_empty() || target.contains('\0')) {
            return Err(Error::BadPath {
                path: path.into(),
                reason: "is a link with no valid target",
            });
        }
        if let Some((parent, _)) = path.as_str().rsplit_once('/') {
            match self.0.get(parent) {
                Some(Entry::Folder) => {}
                Some(_) => {
                    return Err(Error::NotUnderFolder {
                        path: path.to_string(),
                        parent: parent.into(),
                    });
                }
                None => drop(self.insert(parent.parse()?, Entry::Folder)?),
            }
        }
        match self.0.entry(path) {
            btree_map::Entry::Vacant(place) => {
                place.insert(entry);
                Ok(None)
            }
            btree_map::Entry::Occupied(old)
                if (*old.get() == Entry::Folder) != (entry == Entry::Folder) =>
            {
                Err(Error::FolderAndFile(old.key().to_string()))
            }
            btree_map::Entry::Occupied(mut old) => Ok(Some(old.insert(entry))),
        }
    }

    /// Takes out `path` and all that lies under it.
    pub fn remove(&mut self, path: &RelPath) -> Vec<(RelPath, Entry)> {
        let mut paths: Vec<_> = self.under(path.as_str()).map(|(path, _)| path.clone()).collect();
        paths.insert(0, path.clone());
        paths.iter().filter_map(|path| self.0.remove_entry(path)).collect()
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    /// What `path` names once links inside the tree are followed.
    pub fn resolve(&self, path: &str) -> Option<(&RelPath, &Entry)> {
        let mut pending: Vec<&str> = path.rsplit('/').collect();
        let mut reached: Vec<&str> = Vec::new();
        let mut links_left = 40_u8;
        while let Some(part) = pending.pop() {
            match part {
                "" | "." => {}
                ".." => drop(reached.pop()?),
                _ => {
                    reached.push(part);
                    if let Entry::Link(target) = self.get(&reached.join("/"))? {
                        links_left =
                            links_left.checked_sub(1).filter(|_| !target.starts_with('/'))?;
                        reached.pop();
                        pending.extend(target.rsplit('/'));
                    }
                }
            }
        }
        self.0.get_key_value(reached.join("/").as_str())
    }

    /// Parents come before their children.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&RelPath, &Entry)> {
        self.0.iter()
    }

    pub fn under(&self, folder: &str) -> impl Iterator<Item = (&RelPath, &Entry)> + use<'_> {
        use std::ops::Bound::Excluded;
        // `0` is the character after `/`.
        let start = format!("{folder}/");
        let end = format!("{folder}0");
        self.0.range::<str, _>((Excluded(start.as_str()), Excluded(end.as_str())))
    }

    pub fn files(&self) -> impl Iterator<Item = (&RelPath, &Blob)> {
        self.iter().filter_map(|(path, entry)| match entry {
            Entry::File(blob) => Some((path, blob)),
            _ => None,
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> u64 {
        self.files().map(|(_, blob)| blob.size).sum()
    }

    /// The paths whose entries are not the same in both trees.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a RelPath> {
        let mut paths: Vec<_> = (self.0.keys().chain(other.0.keys()))
            .filter(|path| self.0.get(*path) != other.0.get(*path))
            .collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Lists `folder`, following no link in it. `read` gets each file and its run bit.
    pub fn from_folder(
        folder: &Path,
        read: impl Fn(&Path, bool) -> Result<Blob> + Sync,
    ) -> Result<Self> {
        let found: Vec<_> =
            walkdir::WalkDir::new(folder).min_depth(1).into_iter().collect::<Result<_, _>>()?;
        let entries = found.par_iter().map(|item| {
            let relative = item.path().strip_prefix(folder).unwrap_or(item.path());
            let entry = match item.file_type() {
                kind if kind.is_dir() => Entry::Folder,
                kind if kind.is_symlink() => {
                    Entry::Link(utf8(&fs_err::read_link(item.path())?)?.into())
                }
                kind if kind.is_file() => {
                    let executable = item.metadata()?.permissions().mode() & 0o100 != 0;
                    Entry::File(read(item.path(), executable)?)
                }
                _ => return Err(Error::SpecialFile(relative.into())),
            };
            Ok((RelPath::from_path(relative)?, entry))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut text = String::from(HEADER);
        for (path, entry) in self.iter() {
            // Writing to a `String` cannot fail.
            let _ = match entry {
                Entry::Folder => write!(text, "{path}\0d\0"),
                Entry::Link(target) => write!(text, "{path}\0l {target}\0"),
                Entry::File(Blob { digest, size, executable, mark }) => {
                    let kind = if *executable { 'x' } else { 'f' };
                    let mark = MARK_LETTERS[*mark as usize].1;
                    write!(text, "{path}\0{kind} {mark} {size} {digest}\0")
                }
            };
        }
        text.into_bytes()
    }

    /// Accepts only the bytes that hash to `digest`.
    pub fn decode(bytes: &[u8], digest: &Digest) -> Result<Self> {
        let damaged = |reason| Error::damaged(format!("the tree {digest}"), reason);
        if Digest::of(bytes) != *digest {
            return Err(damaged("its hash is wrong"));
        }
        let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let version =
            str::from_utf8(first_line).ok().and_then(|line| line.strip_prefix("mlstore-tree "));
        if let Some(found @ 2..) = version.and_then(|version| version.parse().ok()) {
            return Err(Error::NewerFormat { what: format!("the tree {digest}"), found, known: 1 });
        }
        let body = str::from_utf8(bytes).ok().and_then(|text| text.strip_prefix(HEADER));
        let mut fields = body.ok_or(damaged("its format is unknown"))?.split_terminator('\0');
        let mut tree = Self::default();
        while let Some(path) = fields.next() {
            let entry = fields.next().and_then(decode_entry);
            let entry = entry.ok_or_else(|| damaged("an entry is malformed"))?;
            if tree.insert(path.parse()?, entry)?.is_some() {
                return Err(damaged("it lists a name twice"));
            }
        }
        Ok(tree)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.encode())
    }
}

fn decode_entry(text: &str) -> Option<Entry> {
    match text.split_once(' ').unwrap_or((text, "")) {
        ("d", "") => Some(Entry::Folder),
        ("l", target) => Some(Entry::Link(target.into())),
        (kind @ ("f" | "x"), rest) => {
            let (letter, rest) = rest.split_once(' ')?;
            let (size, digest) = rest.split_once(' ')?;
            Some(Entry::File(Blob {
                digest: digest.parse().ok()?,
                size: size.parse().ok()?,
                executable: kind == "x",
                mark: MARK_LETTERS.iter().find(|(_, known)| *known == letter)?.0,
            }))
        }
        _ => None,
    }
}

impl IntoIterator for Tree {
    type Item = (RelPath, Entry);
    type IntoIter = btree_map::IntoIter<RelPath, Entry>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
