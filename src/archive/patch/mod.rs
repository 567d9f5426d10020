//! Applies a unified diff to a tree, as `patch -p1 --fuzz=0` would to a folder.
//!
//! Where GNU patch would pass over a change in silence, this fails and names the line.

mod hunk;
mod lines;
mod name;
mod parse;

use std::collections::{HashMap, HashSet};

use mlstore_store::{Blob, Entry, RelPath, Staging, Tree};

use self::parse::{Operation, Part};
use crate::error::{Result, bail};

const PATH_HINT: &str =
    "paths in a patch start with one extra folder, such as `a/`; also check `strip`";

pub fn apply(patch: &[u8], tree: &mut Tree, staging: &Staging) -> Result<()> {
    let parts = parse::parts(patch)?;
    if parts.is_empty() {
        bail!("it changes no file"; "write it with `git diff` or `diff -u`");
    }
    let mut patcher = Patcher { tree, staging, before: HashMap::new(), arrived: HashSet::new() };
    parts.iter().try_for_each(|part| patcher.apply(part))
}

struct Patcher<'a> {
    tree: &'a mut Tree,
    staging: &'a Staging<'a>,
    /// The files that this commit has replaced. git copies and renames from before the commit.
    before: HashMap<RelPath, Blob>,
    /// The paths that this commit has renamed or copied a file to.
    arrived: HashSet<RelPath>,
}

impl Patcher<'_> {
    fn apply(&mut self, part: &Part) -> Result<()> {
        if part.starts_commit {
            self.before.clear();
            self.arrived.clear();
        }
        match &part.operation {
            Operation::Edit => self.edit(part),
            Operation::Copy { from, to } => {
                let source = self.before.get(from).copied().map_or_else(|| self.file(from), Ok)?;
                self.arrived.insert(to.clone());
                self.write(part, Some(source), to)
            }
            Operation::Rename { from, to } => {
                // When two files swap names, the other one is already at `from`, and stays.
                let source = match self.before.get(from).filter(|_| self.arrived.contains(from)) {
                    Some(source) => *source,
                    None => {
                        let source = self.file(from)?;
                        self.remove(from);
                        source
                    }
                };
                self.arrived.insert(to.clone());
                self.write(part, Some(source), to)
            }
        }
    }

    /// Creates, changes or deletes one file.
    fn edit(&mut self, part: &Part) -> Result<()> {
        let path = self.choose_path(part)?;
        let is_new = part.may_create() && self.tree.get(path.as_str()).is_none();
        let source = if is_new { None } else { Some(self.file(&path)?) };
        if part.creates && source.is_some_and(|blob| blob.size > 0) {
            bail!(
                "it creates `{path}`, which exists";
                "drop that part if this version of the source has the change already"
            );
        }
        if !part.deletes {
            return self.write(part, source, &path);
        }
        if !self.patched(part, source, &path)?.is_empty() {
            bail!(
                "it deletes `{path}`, which has lines that the patch does not list";
                "make the patch again from this version of the source, without `git diff -D`"
            );
        }
        self.remove(&path);
        Ok(())
    }

    /// Of the old and the new name, GNU patch takes one that exists, and then the shorter.
    fn choose_path(&self, part: &Part) -> Result<RelPath> {
        let rank = |path: &RelPath| {
            let is_missing = self.tree.get(path.as_str()).is_none();
            let depth = path.as_str().matches('/').count();
            (is_missing, depth, path.file_name().len(), path.as_str().len())
        };
        let paths: Vec<_> = part.names.iter().map(|name| name::strip_folder(name)).collect();
        if let Some(best) = paths.iter().flatten().min_by_key(|path| rank(path)) {
            return Ok(best.clone());
        }
        match paths.into_iter().next_back() {
            Some(refused) => refused.map_err(|error| error.hint(PATH_HINT)),
            None => bail!("the part at line {} names no file", part.line; "{PATH_HINT}"),
        }
    }

    fn file(&self, path: &RelPath) -> Result<Blob> {
        match self.tree.get(path.as_str()) {
            Some(Entry::File(blob)) => Ok(*blob),
            _ => match self.tree.resolve(path.as_str()) {
                Some((real, Entry::File(_))) => {
                    bail!("it changes `{path}` through a link"; "name the file itself, `{real}`")
                }
                _ => bail!("it changes `{path}`, which is no file of the source"; "{PATH_HINT}"),
            },
        }
    }

    fn patched(&self, part: &Part, source: Option<Blob>, path: &RelPath) -> Result<Vec<u8>> {
        let old = source.map(|blob| self.staging.read(&blob)).transpose()?.unwrap_or_default();
        hunk::apply_all(&part.hunks, &old, path.as_str())
    }

    fn write(&mut self, part: &Part, source: Option<Blob>, path: &RelPath) -> Result<()> {
        let content = self.patched(part, source, path)?;
        let executable = part.executable.unwrap_or(source.is_some_and(|blob| blob.executable));
        let entry = Entry::File(self.staging.add_bytes(&content, executable)?);
        if let Some(Entry::File(old)) = self.tree.insert(path.clone(), entry)? {
            self.before.insert(path.clone(), old);
        }
        Ok(())
    }

    /// Like GNU patch, this also removes the folders that it leaves empty.
    fn remove(&mut self, path: &RelPath) {
        if let Some((_, Entry::File(old))) = self.tree.remove(path).pop() {
            self.before.insert(path.clone(), old);
        }
        for folder in std::iter::successors(path.parent(), RelPath::parent) {
            if self.tree.under(folder.as_str()).next().is_none() {
                self.tree.remove(&folder);
            }
        }
    }
}
