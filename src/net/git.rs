//! Git repositories, reached with the user's own `git` and so with their logins.
//!
//! The user's settings count only for fetching. All else runs without them, so that a commit gives
//! everybody the same files.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, Lock, RelPath, files};

use super::download::Downloader;
use super::redacted::Redacted;
use crate::error::{Result, WithContext, bail};
use crate::git::Git;

/// Deeper than any real project, and an end for a repository that includes itself.
const MAX_SUBMODULE_DEPTH: usize = 16;
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/";

fn git(repository: &Path, arguments: &[&str]) -> Result<String> {
    Git::plain(repository).run(arguments)
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str().context(|| format!("`{}` is not UTF-8", path.display()))
}

impl Downloader<'_> {
    fn lock_git_folder(&self, folder: &Path) -> Result<Lock> {
        let locks = self.settings.home.join(Folder::Locks.name());
        Ok(Lock::exclusive(&locks.join(format!("git-{}", files::name(folder))), || ())?)
    }

    /// The home's bare copy of the repository. It is brought up to date unless it has `commit`.
    fn mirror(&self, url: &str, commit: Option<&str>) -> Result<(PathBuf, Lock)> {
        let folder = self.settings.home.join(Folder::Git.name()).join(Digest::of(url).short());
        files::create_folder(&folder)?;
        let lock = self.lock_git_folder(&folder)?;
        // No git runs here now, so any lock of git's own is left from one that was killed.
        let items = walkdir::WalkDir::new(&folder).into_iter().flatten();
        for item in items.filter(|item| files::name(item.path()).ends_with(".lock")) {
            files::remove(item.path())?;
        }
        git(&folder, &["init", "--quiet", "--bare"])?;
        let has = |commit: &str| {
            git(&folder, &["cat-file", "-e", &format!("{commit}^{{commit}}")]).is_ok()
                && git(&folder, &["rev-list", "--quiet", "--objects", "--no-walk", commit]).is_ok()
        };
        if commit.is_some_and(has) {
            return Ok((folder, lock));
        } else if self.settings.offline && !url.starts_with("file:") {
            bail!("it is not fetched yet, and mlstore is offline"; "run this once with a network");
        }
        let shown = Redacted::new(url);
        let _task = self.reporter.start(&format!("fetching {shown}"), None);
        let fetch = |names: &[&str]| {
            let flags = "-c gc.auto=0 -c maintenance.auto=false fetch --quiet --prune \
                         --update-shallow --no-recurse-submodules --";
            let flags = Vec::from_iter(flags.split(' '));
            Git::for_transport(&folder).run(&[&flags[..], &[url], names].concat())
        };
        // One commit is much less than all branches, but not every server hands it out alone.
        if commit.is_none_or(|commit| fetch(&[&format!("{commit}:refs/pinned/{commit}")]).is_err())
        {
            let all =
                ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/default"];
            fetch(&all).context(|| format!("cannot fetch `{shown}`")).map_err(|error| {
                error.hint(format!(
                    "check the address and your login: `git ls-remote {shown}` must work"
                ))
            })?;
        }
        if let Some(commit) = commit.filter(|commit| !has(commit)) {
            bail!("`{shown}` has no commit {commit}"; "check it, and that it has been pushed");
        }
        Ok((folder, lock))
    }

    /// Makes a bare clone at `to`, in which each of the `pinned` names is still at its commit. It
    /// also has the `commits`, which no branch or tag need lead to.
    pub fn clone_repository(
        &self,
        url: &str,
        to: &Path,
        commits: &BTreeSet<String>,
        pinned: &[(&str, &str)],
    ) -> Result<()> {
        // Whoever needs one that is missing will say so.
        commits.iter().for_each(|commit| drop(self.mirror(url, Some(commit))));
        let (mirror, _lock) = self.mirror(url, None)?;
        // Without links, since a script can write to the clone.
        let places = [text_of(&mirror)?, text_of(to)?];
        git(to, &[&["clone", "--quiet", "--mirror", "--no-hardlinks"], &places[..]].concat())?;
        git(to, &["update-ref", "--no-deref", "HEAD", "refs/default"])?;
        for (name, commit) in pinned {
            let full = git(
                to,
                &["rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", name],
            );
            // A commit has no full name, and one that is gone cannot be kept.
            if let Some(full) = full.ok().filter(|full| !full.is_empty()) {
                let _ = git(to, &["update-ref", "--no-deref", "--", &full, commit]);
            }
        }
        Ok(())
    }

    /// The commit that a branch, a tag or `HEAD` of the repository is at.
    pub fn commit_of(&self, url: &str, name: &str) -> Result<String> {
        let (mirror, _lock) = self.mirror(url, None)?;
        let full = format!("{}^{{commit}}", if name == "HEAD" { "refs/default" } else { name });
        let found = git(&mirror, &["rev-parse", "--verify", "--end-of-options", &full]).ok();
        found.context(|| format!("`{}` has no branch, tag or commit `{name}`", Redacted::new(url)))
    }

    /// Takes in the tar that a `Download::git_address` stands for, and gives its hash.
    pub(super) fn adopt_commit(&self, address: &str) -> Result<Digest> {
        let parts = address.strip_prefix("git+").and_then(|rest| rest.strip_suffix(".tar"));
        let (url, commit) = parts.and_then(|rest| rest.rsplit_once('/')).unwrap_or_default();
        if commit.len() < 40 || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            bail!("`{}` names no commit", Redacted::new(address));
        }
        let folder = self.settings.home.join(Folder::Git.name()).join(Digest::of(address).short());
        files::create_folder(&folder)?;
        // The lock keeps others out, and what a killed process left goes here.
        let _lock = self.lock_git_folder(&folder)?;
        let (source, archive) = (folder.join("source"), folder.join("source.tar"));
        files::remove(&source)?;
        self.check_out(url, commit, &source, 0)?;
        write_tar(&source, fs_err::File::create(&archive)?)?;
        let sha256 = self.adopt(&archive)?;
        files::remove(&source).and(files::remove(&archive))?;
        Ok(sha256)
    }

    /// Writes the files of the commit to `folder`, with those of its submodules.
    fn check_out(&self, url: &str, commit: &str, folder: &Path, depth: usize) -> Result<()> {
        let (mirror, lock) = self.mirror(url, Some(commit))?;
        files::create_folder(folder)?;
        files::remove(&mirror.join("index"))?;
        let git =
            |arguments: &[&str]| Git::plain(&mirror).with("GIT_WORK_TREE", folder).run(arguments);
        git(&["read-tree", "--reset", "-u", commit])?;
        for name in git(&["ls-files", "-z", "--", ":(top,attr:filter=lfs)"])?.split_terminator('\0')
        {
            fetch_large_file(&mirror, url, &folder.join(name))
                .context(|| format!("cannot get `{name}` from Git LFS"))?;
        }
        let listing = git(&["ls-tree", "-z", "-r", "--full-tree", commit])?;
        let modules = git(&["config", "-z", "--list", &format!("--blob={commit}:.gitmodules")]);
        drop(lock);
        let modules = modules.unwrap_or_default();
        for entry in listing.split('\0').filter_map(|line| line.strip_prefix("160000 commit ")) {
            let (commit, path) = entry.split_once('\t').unwrap_or_default();
            let Some(address) = submodule_address(&modules, path, url) else { continue };
            if depth >= MAX_SUBMODULE_DEPTH {
                bail!("its submodules lie more than {MAX_SUBMODULE_DEPTH} deep");
            } else if is_local(&address) && !is_local(url) {
                bail!("the submodule `{path}` names a folder of this machine");
            }
            let hint = "check the addresses in `.gitmodules`, and your logins for them";
            self.check_out(&address, commit, &folder.join(path.parse::<RelPath>()?), depth + 1)
                .map_err(|error| {
                    error.context(format!("cannot fetch a submodule, `{path}`")).hint(hint)
                })?;
        }
        Ok(())
    }
}

fn is_local(address: &str) -> bool {
    address.starts_with("file:")
        || address.contains("::") && !address.contains("://[")
        || !address.split('/').next().is_some_and(|start| start.contains(':'))
}

/// `settings` are those of `.gitmodules`, in the repository at `url`. `None` if the submodule at
/// `path` is not to be fetched.
fn submodule_address(settings: &str, path: &str, url: &str) -> Option<String> {
    let pairs = || settings.split('\0').filter_map(|pair| pair.split_once('\n'));
    let name =
        pairs().find_map(|(key, value)| key.strip_suffix("path").filter(|_| value == path))?;
    let get = |key| pairs().find_map(|it| (it.0.strip_prefix(name)? == key).then_some(it.1));
    let address = get("url").filter(|_| get("update") != Some("none"))?;
    if !address.starts_with("./") && !address.starts_with("../") {
        return Some(address.into());
    }
    let base = url::Url::parse(&format!("{}/", url.trim_end_matches('/'))).ok()?;
    Some(base.join(address).ok()?.into())
}

/// If `file` is only a pointer to Git LFS, puts the content in its place.
fn fetch_large_file(mirror: &Path, url: &str, file: &Path) -> Result<()> {
    let is_small = file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < 1024);
    let pointer = is_small.then(|| std::fs::read_to_string(file).ok()).flatten();
    let Some(pointer) = pointer.filter(|text| text.starts_with(LFS_POINTER)) else { return Ok(()) };
    if Git::for_transport(mirror).run(&["lfs", "version"]).is_err() {
        bail!("`git lfs` is not installed"; "install git-lfs, which conda-forge has too");
    }
    let remote = format!("remote.origin.url={url}");
    let git = Git::for_transport(mirror).with("GIT_LFS_SKIP_SMUDGE", "0");
    let content = git.feed(&["-c", &remote, "lfs", "smudge"], pointer.as_bytes())?;
    if !pointer.contains(&format!("sha256:{}", Digest::of(&content))) {
        bail!("the server did not give the file that the commit names");
    }
    Ok(fs_err::write(file, content)?)
}

/// The same files always give the same bytes. A lock has their hash, so that must not change.
fn write_tar(folder: &Path, file: impl Write) -> Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(file));
    let items = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
    for item in items.filter_entry(|item| item.file_name() != ".git") {
        let item = item?;
        let name = Path::new("source").join(item.path().strip_prefix(folder)?);
        let found = item.metadata()?;
        let mut header = tar::Header::new_gnu();
        header.set_mode(if found.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 });
        header.set_size(if found.is_file() { found.len() } else { 0 });
        if found.is_symlink() {
            header.set_entry_type(tar::EntryType::Symlink);
            archive.append_link(&mut header, name, fs_err::read_link(item.path())?)?;
        } else if found.is_file() {
            archive.append_data(&mut header, name, fs_err::File::open(item.path())?)?;
        }
    }
    Ok(archive.into_inner()?.flush()?)
}

#[test]
fn a_submodule_is_found_beside_its_repository() {
    let settings = "submodule.a.b.path\nlib/a\0submodule.a.b.url\n../a.git\0\
                    submodule.c.path\nc\0submodule.c.url\nx\0submodule.c.update\nnone";
    let address = |path| submodule_address(settings, path, "ssh://git@host/team/top");
    assert_eq!(address("lib/a").unwrap(), "ssh://git@host/team/a.git");
    assert_eq!(address("c"), None);
    assert!(is_local("/a") && is_local("ext::sh a") && !is_local("git@host:a"));
}
