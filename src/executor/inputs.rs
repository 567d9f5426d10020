//! The files of a sandbox, read from outside at the paths that it sees.
//!
//! The build names these paths, and may change its folders meanwhile. So no link is ever followed
//! but by the code here, which knows nothing beyond the job's mounts.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use mlstore_store::{Digest, files};
use rustix::fs::{Mode, OFlags};

use super::command::Compile;
use crate::error::{Result, WithContext, bail};
use crate::parallel::locked;
use crate::sandbox::{Job, Mount};

const MAX_LINKS: usize = 40;
/// A file that the build can write is read into memory.
const MAX_WRITABLE_BYTES: u64 = 256 << 20;
/// A larger one of the store is mapped.
const MAX_COPIED_BYTES: u64 = 1 << 20;
/// The parts of the base set's C library that a compiler loads.
const SYSTEM_LIBRARIES: [&str; 6] = ["ld-", "libc.", "libdl.", "libm.", "libpthread.", "librt."];

#[derive(Clone)]
pub struct Content {
    pub digest: Digest,
    pub bytes: Bytes,
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes: bytes.into() }
    }
}

#[derive(Clone)]
pub enum Item {
    Folder,
    File { content: Content, is_executable: bool },
    Link(PathBuf),
}

/// Absolute paths, each with all the folders above it.
pub type Root = BTreeMap<PathBuf, Item>;

/// Opens a file below `top`, and follows no link on the way.
pub fn open_beneath(top: &Path, path: &Path, flags: OFlags) -> Result<File> {
    let always = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let mut file = File::open(top)?;
    let mut names = path.iter().peekable();
    while let Some(name) = names.next() {
        let flags = if names.peek().is_some() { OFlags::DIRECTORY } else { flags };
        file = rustix::fs::openat(&file, name, flags | always, Mode::empty())?.into();
    }
    Ok(file)
}

pub fn read_plain_file(file: File) -> Result<Vec<u8>> {
    let found = file.metadata()?;
    if !found.is_file() || found.len() > MAX_WRITABLE_BYTES {
        bail!("it is no plain file, or too large");
    }
    let mut bytes = Vec::new();
    file.take(MAX_WRITABLE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub struct Inputs<'a> {
    job: &'a Job,
    /// What lies in mounts that the job cannot write.
    unchanging: Mutex<HashMap<PathBuf, Item>>,
    /// For each package of a toolchain, what a compile takes of it.
    toolchains: Mutex<HashMap<PathBuf, Arc<Root>>>,
}

impl<'a> Inputs<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, unchanging: Mutex::default(), toolchains: Mutex::default() }
    }

    /// All that the compile needs, where the sandbox has it.
    pub fn root_for(&self, compile: &Compile) -> Result<Root> {
        let mut root = Root::new();
        let system =
            self.job.system.as_ref().context(|| "only a Linux machine can send compiles")?;
        root.insert("/lib64".into(), Item::Link(system.join("system")));
        for path in compile.toolchain().map(Path::new).chain([system.as_path()]) {
            let package = self.mount_of(path).filter(|mount| !mount.writable);
            let package = package.context(|| format!("`{}` is in no package", path.display()))?;
            root.extend(Root::clone(&*self.toolchain(package)?));
        }
        self.add(&mut root, &compile.folder)?;
        for input in compile.words.iter().take(1).chain(&compile.inputs) {
            self.add(&mut root, &compile.folder.join(input))?;
        }
        Ok(root)
    }

    /// Adds `path` and all on the way to it, and returns it with no link in it.
    pub fn add(&self, root: &mut Root, path: &Path) -> Result<PathBuf> {
        let mut pending = Vec::from_iter(path.iter().rev().map(PathBuf::from));
        let (mut here, mut links) = (PathBuf::new(), 0);
        while let Some(name) = pending.pop() {
            match name.components().next() {
                Some(Component::ParentDir) => drop(here.pop()),
                Some(Component::RootDir) => here = "/".into(),
                Some(Component::Normal(_)) => {
                    here.push(name);
                    if !root.contains_key(&here) {
                        let item = self.item(&here).context(|| format!("`{}`", here.display()))?;
                        root.insert(here.clone(), item);
                    }
                    if let Item::Link(target) = &root[&here] {
                        links += 1;
                        if links > MAX_LINKS {
                            bail!("`{}` leads through too many links", path.display());
                        }
                        pending.extend(target.iter().rev().map(PathBuf::from));
                        here.pop();
                    }
                }
                _ => {}
            }
        }
        Ok(here)
    }

    fn mount_of(&self, path: &Path) -> Option<&'a Mount> {
        self.job.mounts.iter().rev().find(|mount| path.starts_with(&mount.target))
    }

    fn item(&self, path: &Path) -> Result<Item> {
        let Some(mount) = self.mount_of(path) else {
            if !self.job.mounts.iter().any(|mount| mount.target.starts_with(path)) {
                bail!("it lies outside the build's folders");
            }
            return Ok(Item::Folder);
        };
        if let Some(item) = locked(&self.unchanging).get(path) {
            return Ok(item.clone());
        }
        let rest = path.strip_prefix(&mount.target)?;
        let folder = rest.parent().unwrap_or(rest);
        let folder = open_beneath(&mount.source, folder, OFlags::DIRECTORY)?;
        let name = rest.file_name().unwrap_or(".".as_ref());
        let item = match rustix::fs::readlinkat(&folder, name, Vec::new()) {
            Ok(target) => Item::Link(target.into_string()?.into()),
            Err(_) => read_item(open_beneath(&mount.source, rest, OFlags::RDONLY)?, mount)?,
        };
        if !mount.writable {
            locked(&self.unchanging).insert(path.into(), item.clone());
        }
        Ok(item)
    }

    /// Clang loads libraries and reads settings that it does not list. So this is all of the
    /// package but headers, which are listed, and what only a linker or another program needs.
    fn toolchain(&self, package: &Mount) -> Result<Arc<Root>> {
        let mut known = locked(&self.toolchains);
        if let Some(root) = known.get(&package.target) {
            return Ok(root.clone());
        }
        let is_base = self.job.system.as_ref() == Some(&package.target);
        let is_wanted = |item: &walkdir::DirEntry| {
            let name = files::name(item.path());
            let is_unused = ["include", "Headers", "bin", "tools", "lib64", "Frameworks"]
                .contains(&name)
                || [".a", ".tbd", ".h"].iter().any(|ending| name.ends_with(ending));
            let is_loaded = SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start));
            !is_unused && (!is_base || if item.depth() == 1 { name == "system" } else { is_loaded })
        };
        let mut root = Root::new();
        let walk = walkdir::WalkDir::new(&package.source).min_depth(1).into_iter();
        for item in walk.filter_entry(is_wanted) {
            let path = package.target.join(item?.path().strip_prefix(&package.source)?);
            // A link may lead to what the package has left out.
            let _ = self.add(&mut root, &path);
        }
        Ok(known.entry(package.target.clone()).or_insert(root.into()).clone())
    }
}

fn read_item(file: File, mount: &Mount) -> Result<Item> {
    let found = file.metadata()?;
    if found.is_dir() {
        return Ok(Item::Folder);
    }
    let content = if !mount.writable && found.is_file() && found.len() > MAX_COPIED_BYTES {
        // SAFETY: the files of a view do not change while a build holds it.
        let bytes = Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?);
        Content { digest: Digest::of(&bytes), bytes }
    } else {
        read_plain_file(file)?.into()
    };
    Ok(Item::File { content, is_executable: found.permissions().mode() & 0o100 != 0 })
}

#[test]
fn a_link_leads_only_to_what_the_sandbox_would_see() {
    let top = tempfile::tempdir().unwrap();
    let [work, secret] = ["work", "secret"].map(|name| top.path().join(name));
    files::create_folder(&work.join("real")).unwrap();
    std::fs::write(work.join("real/a.h"), "a").unwrap();
    std::fs::write(&secret, "secret").unwrap();
    let links = [("near", "/w/real"), ("up", "../secret"), ("loop", "loop")];
    for (name, target) in links.into_iter().chain([("far", secret.to_str().unwrap())]) {
        std::os::unix::fs::symlink(target, work.join(name)).unwrap();
    }
    let mut job = Job::empty(crate::sandbox::Backend::Namespaces);
    job.mounts.push(Mount { source: work, target: "/w".into(), writable: true });
    let (inputs, mut root) = (Inputs::new(&job), Root::new());
    assert_eq!(
        inputs.add(&mut root, "/w/near/../near/a.h".as_ref()).unwrap(),
        Path::new("/w/real/a.h")
    );
    assert_eq!(Vec::from_iter(root.keys()), ["/w", "/w/near", "/w/real", "/w/real/a.h"]);
    for path in ["/w/up", "/w/far", "/w/loop", "/w/../secret", secret.to_str().unwrap()] {
        assert!(inputs.add(&mut root, path.as_ref()).is_err(), "{path}");
    }
}
