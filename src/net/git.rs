//! Git repositories, reached with the user's own `git` and so with their logins.

use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mlstore_store::{Digest, Folder, Lock, files};

use super::download::Downloader;
use super::redacted::Redacted;
use crate::error::{Error, Result, WithContext, bail};
use crate::words;

/// So that a commit gives the same files under anyone's settings.
const SETTINGS: [&str; 5] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.attributesFile=/dev/null",
];

fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    // A hook of another repository may have started mlstore.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_LFS_SKIP_SMUDGE", "1");
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
    let output = command.current_dir(folder).stdin(Stdio::null()).output();
    let output = output
        .map_err(|cause| Error::new(format!("cannot run `git`: {cause}")).hint("install git"))?;
    if !output.status.success() {
        bail!("{}", words::printable(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str().context(|| format!("`{}` is not UTF-8", path.display()))
}

impl Downloader<'_> {
    /// The home's bare copy of the repository. It is brought up to date unless it has `commit`.
    fn mirror(&self, url: &str, commit: Option<&str>) -> Result<(PathBuf, Lock)> {
        let folder = self.settings.home.join(Folder::Git.name()).join(Digest::of(url).short());
        files::create_folder(&folder)?;
        let lock = Lock::exclusive(&folder, || ())?;
        git(&folder, &["init", "--quiet", "--bare"])?;
        let has = |commit: &str| {
            git(&folder, &["cat-file", "-e", &format!("{commit}^{{commit}}")]).is_ok()
        };
        if commit.is_some_and(has) {
            return Ok((folder, lock));
        } else if self.settings.offline && !url.starts_with("file:") {
            bail!(
                "it is not fetched yet, and mlstore is offline";
                "run this once with a network"
            );
        }
        let shown = Redacted::new(url);
        let _task = self.reporter.start(&format!("fetching {shown}"), None);
        let fetch = |names: &[&str]| {
            git(&folder, &[&["fetch", "--quiet", "--prune", "--", url], names].concat())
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

    /// Makes a bare clone at `to`, in which each of the `pinned` names is still at its commit.
    pub fn clone_repository(&self, url: &str, to: &Path, pinned: &[(&str, &str)]) -> Result<()> {
        let (mirror, _lock) = self.mirror(url, None)?;
        // Without links, since a script can write to the clone.
        git(&mirror, &["clone", "--quiet", "--mirror", "--no-hardlinks", ".", text_of(to)?])?;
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
        let (mirror, _lock) = self.mirror(url, Some(commit))?;
        // The lock keeps others out, and what a killed process left goes here.
        let work = mirror.join("checkout");
        files::remove(&work)?;
        git(&mirror, &["clone", "--quiet", "--shared", "--no-checkout", ".", "checkout/source"])?;
        let source = work.join("source");
        git(&source, &["checkout", "--quiet", "--detach", commit])?;
        // The address of a submodule may be relative to this one.
        git(&source, &["remote", "set-url", "--", "origin", url])?;
        let files = format!(
            "protocol.file.allow={}",
            if url.starts_with("file:") { "always" } else { "never" }
        );
        let mut arguments = vec!["-c", &files];
        let mut hint = "check the addresses in `.gitmodules`, and your logins for them";
        if self.settings.offline {
            arguments.extend(["-c", "protocol.allow=never"]);
            hint = "mlstore is offline: run this once with a network";
        }
        arguments.extend(["submodule", "update", "--quiet", "--init", "--recursive"]);
        git(&source, &arguments)
            .map_err(|error| error.context("cannot fetch a submodule").hint(hint))?;
        let archive = work.join("source.tar");
        write_tar(&source, fs_err::File::create(&archive)?)?;
        let sha256 = self.adopt(&archive)?;
        files::remove(&work)?;
        Ok(sha256)
    }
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
