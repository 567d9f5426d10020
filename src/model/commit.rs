//! A commit of a git repository as a source.

use super::address::Address;
use crate::error::{Result, bail};

/// The commit alone says what the files are, those of its submodules included.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// Repositories that have it, tried in order.
    pub repositories: Vec<String>,
    /// Its full hash, in lower case.
    pub rev: String,
}

impl Commit {
    /// Starts each `checksums_key`.
    pub const KEY_START: &str = "commit ";

    /// The errors carry their advice in the message, since the TOML reader drops hints.
    pub fn new(repositories: Vec<String>, rev: Option<String>) -> Result<Self> {
        repositories.iter().try_for_each(|address| check_repository(address))?;
        let Some(first) = repositories.first() else { bail!("`git` lists no address") };
        match rev {
            Some(rev) if Self::is_full_hash(&rev) => {
                Ok(Self { repositories, rev: rev.to_ascii_lowercase() })
            }
            _ => bail!(
                "a source with `git` needs a `rev` that is a full commit hash of 40 digits, since \
                 a branch or a tag can move; `git ls-remote {first}` lists them, and in a clone \
                 `git rev-parse NAME` gives one"
            ),
        }
    }

    pub fn is_full_hash(text: &str) -> bool {
        text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// The name under which a lock has the hash of the commit's tar.
    pub fn checksums_key(&self) -> String {
        format!("{}{}", Self::KEY_START, self.rev)
    }
}

/// The errors do not repeat the address, which may hold a login.
fn check_repository(address: &str) -> Result<()> {
    let is_known =
        |url: &Address| matches!(url.scheme(), "https" | "http" | "ssh" | "git" | "file");
    if Address::of_server(address)?.filter(is_known).is_none() {
        bail!(
            "`git` takes an `https:`, `http:`, `ssh:`, `git:` or `file:` address; write \
             `git@HOST:PATH` as `ssh://git@HOST/PATH`"
        );
    }
    Ok(())
}
