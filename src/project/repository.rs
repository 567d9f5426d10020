//! The git repository that a project lies in.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mlstore_store::files;

use crate::error::{Result, WithContext};
use crate::git::Git;

pub struct Repository {
    pub top: PathBuf,
}

impl Repository {
    pub fn around(path: &Path) -> Option<Self> {
        let is_top = |top: &&Path| top.join(".git/HEAD").exists() || top.join(".git").is_file();
        Some(Self { top: path.ancestors().find(is_top)?.into() })
    }

    fn git(&self) -> Git {
        Git::plain(&self.top.join(".git")).with("GIT_WORK_TREE", &self.top)
    }

    /// The files in git's index that lie below `folder`, those of submodules too.
    pub fn tracked(&self, folder: &Path) -> Result<BTreeSet<PathBuf>> {
        let listing = self.git().feed(&["ls-files", "-z", "--recurse-submodules"], &[]);
        let listing = listing
            .context(|| format!("cannot ask git for the files of `{}`", self.top.display()))?;
        let names = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        let paths = names.map(|name| self.top.join(OsStr::from_bytes(name)));
        Ok(paths.filter(|path| path.starts_with(folder)).collect())
    }

    fn own_files(&self, names: &[&str]) -> Vec<PathBuf> {
        let flags = names.iter().flat_map(|name| ["--git-path", name]);
        let found = self.git().run(&Vec::from_iter(["rev-parse"].into_iter().chain(flags)));
        found.unwrap_or_default().lines().map(|path| self.top.join(path)).collect()
    }

    /// What changes with each `git add`, commit or tag.
    pub fn state_files(&self) -> Vec<PathBuf> {
        self.own_files(&["index", "HEAD", "logs/HEAD", "refs/tags", "packed-refs", "info/exclude"])
    }

    /// The last tag and the commit, or the tag alone. `None` before the first commit.
    pub fn describe(&self, only_tag: bool) -> Option<String> {
        let head = self.git().run(&["rev-parse", "--verify", "HEAD"]).ok()?;
        let tag = self.git().run(&["describe", "--tags", "--abbrev=0"]).unwrap_or_default();
        Some(if only_tag { tag } else { format!("{tag} {head}") })
    }

    /// Makes `folder/.git`, with the present commit, the messages of those before it, and their
    /// tags. That is all from which a build can take a version, and it has no address or login.
    pub fn copy_history(&self, folder: &Path) -> Result<()> {
        let ask = |arguments: &[&str]| self.git().run(arguments).map(|text| text + "\n");
        let Ok(head) = ask(&["rev-parse", "--verify", "HEAD"]) else { return Ok(()) };
        let tags = ask(&["tag", "--merged=HEAD", "--format=%(objectname) %(refname)"])?;
        let present = ask(&["rev-list", "--objects", "--missing=allow-any", "--no-walk", "HEAD"])?;
        // To list only the tagged commits, git compares the first one with an empty folder.
        let first =
            "rev-list --objects --missing=allow-any --filter=blob:none --max-parents=0 HEAD";
        let first = ask(&Vec::from_iter(first.split(' ')))?;
        let objects = [ask(&["rev-list", "HEAD"])?, present, first, tags.clone()].concat();
        let copy = folder.join(".git");
        files::create_folder(&copy.join("objects/pack"))?;
        let pack = self.git().feed(&["pack-objects", "--stdout"], objects.trim().as_bytes())?;
        let git = || Git::plain(&copy).with("GIT_WORK_TREE", folder);
        let format = format!("--object-format={}", ask(&["rev-parse", "--show-object-format"])?);
        Git::plain(&copy).run(&["init", "--quiet", format.trim()])?;
        git().feed(&["index-pack", "--stdin"], &pack)?;
        files::write_unflushed(&copy.join("HEAD"), head.as_bytes())?;
        files::write_unflushed(&copy.join("packed-refs"), tags.trim_start().as_bytes())?;
        for shallow in self.own_files(&["shallow"]).iter().filter(|path| path.exists()) {
            fs_err::copy(shallow, copy.join("shallow"))?;
        }
        git().run(&["read-tree", "HEAD"]).map(drop)
    }

    pub fn ignores(&self, path: &Path) -> bool {
        self.git().run(&["check-ignore", "--", &path.to_string_lossy()]).is_ok()
    }

    /// Keeps a file that mlstore has made out of `git status`, in this clone only.
    pub fn exclude(&self, path: &Path) -> Result<()> {
        let inner = path.strip_prefix(&self.top)?.to_string_lossy();
        if self.ignores(path) {
            return Ok(());
        }
        let escape = |c: char| if "*?[\\ ".contains(c) { format!("\\{c}") } else { c.into() };
        for list in self.own_files(&["info/exclude"]) {
            files::create_folder(&list.with_file_name(""))?;
            let mut list = fs_err::OpenOptions::new().create(true).append(true).open(list)?;
            writeln!(list, "\n/{}", String::from_iter(inner.chars().map(escape)))?;
        }
        Ok(())
    }
}

#[test]
fn a_copy_of_the_history_can_list_its_tagged_commits() {
    let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let git = |folder: &Path, line: &str| {
        let words = format!("-c user.name=a -c user.email=a@example.org {line}");
        Git::plain(&folder.join(".git"))
            .with("GIT_WORK_TREE", folder)
            .run(&Vec::from_iter(words.split(' ')))
    };
    files::create_folder(&original.path().join(".git")).unwrap();
    git(original.path(), "init").unwrap();
    for version in ["1", "2"] {
        files::write_unflushed(&original.path().join("a/b"), version.as_bytes()).unwrap();
        ["add :/", "commit -m text"]
            .iter()
            .for_each(|line| drop(git(original.path(), line).unwrap()));
    }
    git(original.path(), "tag v2").unwrap();
    Repository::around(original.path()).unwrap().copy_history(copy.path()).unwrap();
    assert!(git(copy.path(), "log --simplify-by-decoration --format=%d").unwrap().contains("v2"));
}
