//! Trees as a tar, laid out for a store at another path. The same trees give the same bytes.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use mlstore_store::relocate::{PLACEHOLDER, Replace, pad};
use mlstore_store::{Blob, Digest, Entry, FIXED_TIME, Mark, Staging, Tree};
use tar::{EntryType, Header};

use crate::binary::signature;
use crate::error::Result;

/// Files that are shipped together: as a rule, one package.
#[derive(Clone)]
pub struct Part {
    /// The package's spec.
    pub name: String,
    /// Where the tree lies, from the root and with no slash at either end.
    pub place: String,
    pub tree: Tree,
    /// It changes with every edit to the project.
    pub is_own: bool,
}

/// A layer as it is stored.
pub struct Layer {
    pub file: PathBuf,
    pub digest: Digest,
    pub size: u64,
    /// What ends its media type.
    pub compression: &'static str,
}

pub struct Archive<'a, W: Write> {
    tar: tar::Builder<W>,
    staging: &'a Staging<'a>,
    store: &'a str,
    folders: HashSet<String>,
    /// Where each blob was written first. `None` where no file may be a hard link.
    written: Option<HashMap<Blob, String>>,
}

impl<'a, W: Write> Archive<'a, W> {
    /// `store` is the path that the placeholder becomes.
    pub fn new(output: W, staging: &'a Staging<'a>, store: &'a str, has_hard_links: bool) -> Self {
        let written = has_hard_links.then(HashMap::new);
        Self { tar: tar::Builder::new(output), staging, store, folders: HashSet::new(), written }
    }

    pub fn add(&mut self, place: &str, tree: &Tree) -> Result<()> {
        let start = if place.is_empty() { String::new() } else { format!("{place}/") };
        for (end, _) in start.match_indices('/') {
            self.add_folder(&start[..end], 0o755, 0)?;
        }
        for (path, entry) in tree.iter() {
            let name = format!("{start}{path}");
            match entry {
                Entry::Folder => self.add_folder(&name, 0o755, 0)?,
                Entry::File(blob) => self.add_file(name, blob)?,
                Entry::Link(target) => {
                    let target = target.replace(PLACEHOLDER, self.store);
                    self.tar.append_link(&mut header(EntryType::Symlink, 0o777), name, target)?;
                }
            }
        }
        Ok(())
    }

    /// The first call for a name decides its mode and owner.
    pub fn add_folder(&mut self, name: &str, mode: u32, owner: u64) -> Result<()> {
        if self.folders.insert(name.into()) {
            let mut header = header(EntryType::Directory, mode);
            header.set_uid(owner);
            header.set_gid(owner);
            self.tar.append_data(&mut header, format!("{name}/"), io::empty())?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: String, blob: &Blob) -> Result<()> {
        let mode = if blob.executable { 0o555 } else { 0o444 };
        if let Some(written) = self.written.as_mut().filter(|_| blob.size > 0) {
            if let Some(first) = written.get(blob) {
                return Ok(self.tar.append_link(
                    &mut header(EntryType::Link, mode),
                    name,
                    first,
                )?);
            }
            written.insert(*blob, name.clone());
        }
        // This hashes the blob, so that damage in the store is never shipped.
        let source = self.staging.open(blob)?;
        let store = pad(self.store, if blob.mark == Mark::Text { 0 } else { PLACEHOLDER.len() });
        let (content, size): (Box<dyn Read>, _) = match blob.mark {
            Mark::Plain => (Box::new(source), blob.size),
            Mark::Binary => (Box::new(Replace::new(source, PLACEHOLDER, &store)), blob.size),
            // Their sizes are known only once they are written.
            Mark::Text | Mark::MachO => {
                let mut copy = self.staging.draft()?;
                fs_err::remove_file(copy.path())?;
                io::copy(&mut Replace::new(source, PLACEHOLDER, &store), &mut copy)?;
                if blob.mark == Mark::MachO {
                    signature::sign(copy.file())?;
                }
                copy.rewind()?;
                let size = copy.metadata()?.len();
                (Box::new(copy), size)
            }
        };
        append(&mut self.tar, &name, mode, size, content)
    }

    pub fn finish(self) -> Result<W> {
        Ok(self.tar.into_inner()?)
    }
}

/// Adds a file that belongs to root, and has the store's one date.
pub fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    mode: u32,
    size: u64,
    content: impl Read,
) -> Result<()> {
    let mut header = header(EntryType::Regular, mode);
    header.set_size(size);
    Ok(tar.append_data(&mut header, name, content)?)
}

pub fn append_folder(tar: &mut tar::Builder<impl Write>, name: &str) -> Result<()> {
    Ok(tar.append_data(&mut header(EntryType::Directory, 0o755), name, io::empty())?)
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_mtime(FIXED_TIME);
    header.set_size(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}
