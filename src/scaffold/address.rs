//! What `new` was given: an archive or a git repository, at an address that a manifest may hold.

use std::path::{Path, PathBuf};

use url::Url;

use crate::error::{Result, WithContext, bail};
use crate::net::Redacted;
use crate::net::redacted::without_secrets;

const FORMS: &str = "give an archive (`https:`, `file:`, `mirror://debian/pool/…` or a path), or \
                     a repository (`URL.git` or `git+URL@REF`)";

pub enum Address {
    Archive(Url),
    /// A folder of this machine that is no repository.
    Folder(PathBuf),
    /// `reference` is a branch, a tag or a commit.
    Git {
        url: Url,
        reference: Option<String>,
    },
}

impl Address {
    /// A relative path starts from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let is_marked = text.starts_with("git+");
        let text = text.strip_prefix("git+").unwrap_or(text);
        let mut url = to_url(text, folder)?;
        url.set_fragment(None);
        let is_git = is_marked || matches!(url.scheme(), "ssh" | "git") || is_repository(&url);
        let reference = take_reference(&mut url, is_git);
        check_has_no_login(&url)?;
        if is_git || reference.is_some() {
            Ok(Self::Git { url, reference })
        } else if url.scheme() == "file"
            && let Some(path) = url.to_file_path().ok().filter(|path| path.is_dir())
        {
            Ok(Self::Folder(path))
        } else {
            Ok(Self::Archive(url))
        }
    }
}

fn to_url(text: &str, folder: &Path) -> Result<Url> {
    let of_path = |path: &str| Url::from_file_path(folder.join(path).canonicalize().ok()?).ok();
    let of_path_at_reference = || {
        let (path, reference) = text.rsplit_once('@')?;
        let url = of_path(path).filter(is_repository)?;
        Url::parse(&format!("{url}@{reference}")).ok()
    };
    let is_known =
        |url: &Url| matches!(url.scheme(), "https" | "http" | "file" | "mirror" | "ssh" | "git");
    let found = match Url::parse(text) {
        Ok(url) if is_known(&url) => Some(url),
        _ if text.is_empty() => None,
        _ => of_path(text).or_else(of_path_at_reference).or_else(|| of_scp_form(text)),
    };
    found
        .context(|| format!("`{}` is neither a known address nor a file", Redacted::new(text)))
        .map_err(|error| error.hint(FORMS))
}

/// `git@HOST:PATH`, as the sites that host repositories show it.
fn of_scp_form(text: &str) -> Option<Url> {
    let (host, path) = text.split_once(':')?;
    let is_host = host.contains('@') && !host.contains('/');
    Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok().filter(|_| is_host)
}

fn is_repository(url: &Url) -> bool {
    let is_checkout = || url.to_file_path().is_ok_and(|path| path.join(".git").exists());
    url.path().trim_end_matches('/').ends_with(".git") || url.scheme() == "file" && is_checkout()
}

/// Takes `@REF` off the end of a repository's address.
fn take_reference(url: &mut Url, is_git: bool) -> Option<String> {
    let (path, reference) = url.path().rsplit_once('@')?;
    let mut shorter = url.clone();
    shorter.set_path(path);
    // In `https://me:12/34@host/path`, what looks like a port and a path is a password.
    let may_be_password = url.port().is_some() && reference.contains('/');
    let is_reference = is_repository(&shorter) || is_git && !may_be_password;
    if !is_reference || path.ends_with('/') && !is_repository(&shorter) {
        return None;
    }
    let reference = percent_encoding::percent_decode_str(reference).decode_utf8_lossy().into();
    *url = shorter;
    Some(reference)
}

/// A login is refused and not dropped, since the manifest's address must work without it.
fn check_has_no_login(url: &Url) -> Result<()> {
    let shown = Redacted::new(url.as_str());
    let mut public = without_secrets(url.clone());
    if url.scheme() == "ssh" {
        // An ssh user is no secret. This fails only where there is none.
        let _ = public.set_username(url.username());
    }
    if url.query().is_some() {
        bail!(
            "`{shown}` came with a query, which may hold a token, and a manifest is shared";
            "leave out `?` and what follows; or run `mlstore new FILE` on a downloaded copy, and \
             edit its `url`"
        );
    } else if public != *url || shown.checked_url().is_err() {
        bail!(
            "`{shown}` came with a login, and a manifest is shared";
            "leave it out, and put it in `~/.netrc` or in git's credential helper"
        );
    }
    Ok(())
}
