//! Which files below a folder are the user's own code. Keys, builds, the stamp, locking, push and
//! pack all go by this.
//!
//! What git tracks always counts, and what it ignores never does. An untracked file counts too, so
//! that new code runs before it is added, unless it is data beside the code.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::Inspector;
use mlstore_store::{Blob, Entry, RelPath, Staging, Tree, files};
use rayon::prelude::*;

use super::file_kinds as kinds;
use super::open::{FILE_NAME, LOCK_NAME};
use super::repository::Repository;
use crate::error::{Result, WithContext, bail};
use crate::model::LockFile;
use crate::paths::without_dots;
use crate::words;

/// Where a project's environments have their stable places.
pub const PLACES_FOLDER: &str = ".mlstore";
/// It leads nowhere else, and tells the links that mlstore makes among a project's files.
pub const LINK_MARK: &str = "/././";
/// Tools make these in any folder.
const NEVER_SOURCES: [&str; 5] = [".git", PLACES_FOLDER, LOCK_NAME, "__pycache__", ".DS_Store"];
/// A folder with one of these is worked in, so it may have data too. Any other was named as a
/// source.
const WORKED_IN: [&str; 4] = [".git", FILE_NAME, "pyproject.toml", "setup.py"];
/// With no word from git, a folder that has more files than this, and is no package, is a data set.
const MOST_LOOSE_FILES: usize = 1000;
/// How many folders with no sources are watched for the first one.
const WATCHED_FOLDERS: usize = 64;

/// All paths here are absolute.
#[derive(Default)]
pub struct Sources {
    /// A folder, or the one file.
    pub top: PathBuf,
    pub files: BTreeSet<PathBuf>,
    /// Those of `files` that a clone would lack.
    pub untracked: Vec<PathBuf>,
    /// The submodules in its Python packages that are not checked out.
    lacking: Vec<PathBuf>,
    /// What is neither among `files` nor ignored.
    pub data: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    pub repository: Option<Repository>,
}

pub type AddFile<'a> = dyn Fn(&Path, bool) -> Result<Blob> + Sync + 'a;

impl Sources {
    /// Those at `path`, from the project's folder.
    pub fn in_project(project: &Path, path: &str) -> Result<Self> {
        Self::at(&locate(project, path)?)
    }

    pub fn at(top: &Path) -> Result<Self> {
        let top = without_dots(top);
        if !fs_err::metadata(&top)?.is_dir() {
            return Ok(Self { files: [top.clone()].into(), top, ..Self::default() });
        }
        let top = fs_err::canonicalize(top)?;
        let mut repository = Repository::around(&top);
        let tracked = repository.as_ref().map(|it| it.tracked(&top)).transpose()?;
        let mut files = tracked.unwrap_or_default();
        // A repository that ignores it all, as one of a home's settings may, has no say.
        repository.take_if(|it| files.is_empty() && it.top != top && it.ignores(&top));
        let empty_submodules =
            Vec::from_iter(files.iter().filter(|it| it.is_dir() && !it.is_symlink()).cloned());
        let is_there = |path: &Path| path.symlink_metadata().is_ok_and(|found| !found.is_dir());
        files.retain(|path| is_there(path) && !is_generated(path.strip_prefix(&top).ok(), path));
        let (folders, mut others) = walk(&top, repository.is_some())?;
        others.retain(|path| !files.contains(path));
        let is_worked_in = WORKED_IN.iter().any(|name| top.join(name).exists());
        let layout = Layout::of(&top, &files, &others);
        let (lacking, aside): (Vec<_>, Vec<_>) =
            empty_submodules.into_iter().partition(|it| layout.is_in_package(it));
        let (mut untracked, mut data): (Vec<_>, Vec<_>) =
            others.iter().cloned().partition(|path| !is_worked_in || layout.counts(path));
        data.extend(aside);
        files.extend(untracked.iter().cloned());
        untracked.retain(|_| repository.is_some());
        Ok(Self { top, files, untracked, lacking, data, folders, repository })
    }

    /// The files that `is_wanted` picks, by their paths from the top. It has no empty folder, since
    /// a fresh checkout has none.
    pub fn tree(&self, is_wanted: impl Fn(&Path) -> bool + Sync, add: &AddFile) -> Result<Tree> {
        let entry = |path: &PathBuf| -> Result<(RelPath, Entry)> {
            let is_top = *path == self.top;
            let found = if is_top { path.metadata() } else { path.symlink_metadata() }?;
            let entry = match found.file_type() {
                kind if kind.is_symlink() => {
                    Entry::Link(fs_err::read_link(path)?.display().to_string())
                }
                kind if kind.is_file() => {
                    Entry::File(add(path, found.permissions().mode() & 0o100 != 0)?)
                }
                _ => return Err(mlstore_store::Error::SpecialFile(path.clone()).into()),
            };
            let name = if is_top { files::name(path).as_ref() } else { self.inner(path) };
            Ok((RelPath::from_path(name)?, entry))
        };
        let wanted = self.files.par_iter().filter(|path| is_wanted(path));
        let mut tree = Tree::default();
        for (path, entry) in wanted.map(entry).collect::<Result<Vec<_>>>()? {
            tree.insert(path, entry)?;
        }
        Ok(tree)
    }

    pub fn hash(&self, is_wanted: impl Fn(&Path) -> bool + Sync) -> Result<Tree> {
        self.tree(is_wanted, &|path, executable| Ok(Inspector::of_file(path, executable)?))
    }

    pub fn stage(&self, staging: &Staging) -> Result<Tree> {
        self.tree(|_| true, &|path, executable| {
            Ok(staging.add(fs_err::File::open(path)?, executable)?)
        })
    }

    pub fn inner<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.top).unwrap_or(path)
    }

    /// The outermost of what git ignores here, but for what tools make.
    pub fn ignored(&self) -> Result<Vec<PathBuf>> {
        let seen =
            HashSet::<_>::from_iter(self.files.iter().chain(&self.data).chain(&self.folders));
        let mut found = Vec::new();
        for folder in &self.folders {
            found.extend(files::list(folder)?.into_iter().filter(|path| !seen.contains(path)));
        }
        found.retain(|path| !is_generated(path.file_name().map(Path::new), path));
        Ok(found)
    }

    /// What changes whenever the list of files does.
    pub fn listed_from(&self) -> Vec<PathBuf> {
        let with_files = self.files.iter().flat_map(|path| path.ancestors().skip(1));
        let mut paths = BTreeSet::from_iter(with_files.filter(|it| it.starts_with(&self.top)));
        let mut others = Vec::from_iter(self.folders.iter().filter(|it| !paths.contains(&***it)));
        others.sort_by_key(|folder| folder.components().count());
        paths.extend(others.into_iter().take(WATCHED_FOLDERS).map(PathBuf::as_path));
        let rules = self.files.iter().chain(&self.data).filter(|path| path.ends_with(".gitignore"));
        let of_git = self.repository.iter().flat_map(Repository::state_files);
        paths.into_iter().map(PathBuf::from).chain(rules.cloned()).chain(of_git).collect()
    }

    /// The first few of `paths`, for a message.
    pub fn names(&self, paths: &[PathBuf]) -> String {
        let first = words::quoted(paths.iter().take(5).map(|path| self.inner(path).display()));
        if paths.len() > 5 { format!("{first} and {} more", paths.len() - 5) } else { first }
    }

    /// Before they leave this machine.
    pub fn refuse_untracked(&self) -> Result<()> {
        if !self.untracked.is_empty() {
            bail!(
                "git does not track {} in `{}`, and only what a teammate's clone would have may \
                 leave this machine", self.names(&self.untracked), self.top.display();
                "`git add` what belongs to the project, and list the rest in `.gitignore`"
            );
        } else if !self.lacking.is_empty() {
            bail!(
                "the submodule {} is not checked out", self.names(&self.lacking);
                "run `git submodule update --init --recursive`"
            );
        }
        Ok(())
    }
}

/// What tells a new part of the code from data beside it.
struct Layout<'a> {
    top: &'a Path,
    has_tracked: bool,
    packages: HashSet<&'a Path>,
    with_native_code: HashSet<&'a Path>,
    /// How many untracked files lie in each folder at the top.
    sizes: HashMap<&'a Path, usize>,
}

impl<'a> Layout<'a> {
    fn of(top: &'a Path, tracked: &'a BTreeSet<PathBuf>, others: &'a [PathBuf]) -> Self {
        let folders_of = |is_mark: fn(&Path) -> bool| {
            let marks = tracked.iter().chain(others).filter(|path| is_mark(path));
            marks.filter_map(|path| path.parent()).filter(|folder| *folder != top).collect()
        };
        let mut sizes = HashMap::new();
        others.iter().for_each(|path| *sizes.entry(outermost(top, path)).or_default() += 1);
        Self {
            top,
            has_tracked: !tracked.is_empty(),
            packages: folders_of(|path| path.ends_with("__init__.py")),
            with_native_code: folders_of(kinds::is_compiled),
            sizes,
        }
    }

    fn is_in_package(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.packages.contains(above))
    }

    /// For a file that git neither tracks nor ignores.
    fn counts(&self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        if path.strip_prefix(self.top).ok().and_then(Path::to_str).is_none() {
            false
        } else if kinds::is_code(path) {
            true
        } else if kinds::is_secret(path) || kinds::is_data(path) {
            false
        } else if self.with_native_code.contains(folder) || self.is_in_package(path) {
            true
        } else if self.has_tracked {
            folder == self.top && kinds::is_description(path)
        } else {
            self.sizes[outermost(self.top, path)] <= MOST_LOOSE_FILES
        }
    }
}

fn outermost<'a>(top: &Path, path: &'a Path) -> &'a Path {
    path.ancestors().find(|above| above.parent() == Some(top)).unwrap_or(path)
}

/// The folders, and the files and links, that git does not ignore. The user's own rules count
/// here, as they do for `git status`, so a checkout that looks clean has only tracked files.
fn walk(top: &Path, is_in_repository: bool) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let is_wanted = |item: &ignore::DirEntry| {
        let path = item.path();
        // A virtual environment and a tool's cache say what they are.
        let has = |mark| path.join(mark).exists();
        let is_made = item.file_type().is_some_and(|kind| match kind.is_dir() {
            true => has("pyvenv.cfg") || has("CACHEDIR.TAG") || has("CMakeCache.txt"),
            false if kind.is_symlink() => is_link_to_build(path),
            false => !kind.is_file(),
        });
        !is_made && !is_generated(path.file_name().map(Path::new), path)
    };
    let items = ignore::WalkBuilder::new(top)
        .hidden(false)
        .ignore(false)
        .require_git(is_in_repository)
        .parents(is_in_repository)
        .git_global(is_in_repository)
        .filter_entry(is_wanted)
        .build();
    let (mut folders, mut others) = (Vec::new(), Vec::new());
    for item in items {
        let item = match item {
            // Such as a database's, which a container has written.
            Err(error) if error.io_error().is_some() && error.depth() > Some(0) => continue,
            item => item?,
        };
        let is_folder = item.file_type().is_some_and(|kind| kind.is_dir());
        if is_folder { &mut folders } else { &mut others }.push(item.into_path());
    }
    others.sort();
    Ok((folders, others))
}

/// `inner` is the end of `path` whose names count.
fn is_generated(inner: Option<&Path>, path: &Path) -> bool {
    let mut names = inner.into_iter().flatten().filter_map(|name| name.to_str());
    names.any(|name| NEVER_SOURCES.contains(&name) || name.ends_with(".egg-info"))
        || is_manifest_lock(path)
}

/// Whether it is the `VERSION.lock` beside a manifest. That records keys, so it cannot be in one.
fn is_manifest_lock(path: &Path) -> bool {
    // By its content, since `Cargo.lock` lies beside a `Cargo.toml` too.
    path.extension().is_some_and(|ending| ending == "lock")
        && path.with_extension("toml").is_file()
        && path.is_file()
        && std::fs::read(path).is_ok_and(|bytes| bytes.starts_with(LockFile::HEADER.as_bytes()))
}

/// Whether it is a link with which mlstore shows a built file in an editable package's folder.
pub fn is_link_to_build(path: &Path) -> bool {
    std::fs::read_link(path).is_ok_and(|target| target.to_string_lossy().contains(LINK_MARK))
}

/// The folder or file that `path`, as a source has it, names.
pub fn locate(project: &Path, path: &str) -> Result<PathBuf> {
    let place = without_dots(&project.join(path));
    let real =
        fs_err::canonicalize(&place).ok().context(|| format!("the project has no `{path}`"))?;
    // Otherwise a project could take any of the user's files into a package that is then pushed.
    let is_distribution = real.extension().is_some_and(|ending| ending == "whl")
        || [".git", "pyproject.toml", "setup.py"].iter().any(|name| real.join(name).exists());
    if !real.starts_with(fs_err::canonicalize(project)?) && !is_distribution {
        bail!("`{path}` leads outside the project"; "copy it into the project");
    }
    Ok(place)
}

#[test]
fn untracked_code_counts_and_data_beside_it_does_not() {
    let top = Path::new("/p");
    let counted = |tracked: &[&str], others: &[&str]| {
        let tracked = tracked.iter().map(|name| top.join(name)).collect();
        let paths = Vec::from_iter(others.iter().map(|name| top.join(name)));
        let layout = Layout::of(top, &tracked, &paths);
        Vec::from_iter(others.iter().copied().filter(|it| layout.counts(&top.join(it)))).join(" ")
    };
    let new = ["a/page.html", "a/run.log", "c/table.txt", "data/x.jpg", "new.c", "notes", ".env"];
    assert_eq!(counted(&["a/__init__.py", "c/a.c"], &new), "a/page.html c/table.txt new.c");
    assert_eq!(counted(&[], &new), "a/page.html c/table.txt data/x.jpg new.c notes");
    assert_eq!(counted(&[], &["data/x.jpg"; MOST_LOOSE_FILES + 1]), "");
}
