//! Who may read from the server, and who may write to it.

use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use mlstore_store::Digest;

use crate::cache::keys::PublicKey;

pub struct Access {
    /// Without it, nobody can write.
    pub write_token: Option<String>,
    /// Without it, anybody can read.
    pub read_token: Option<String>,
    /// If there are any, a record must be signed by one of them.
    pub signers: Vec<PublicKey>,
}

impl Access {
    pub(super) fn may_write(&self, headers: &HeaderMap) -> bool {
        has_token(headers, self.write_token.as_deref())
    }

    pub(super) fn may_read(&self, headers: &HeaderMap) -> bool {
        self.read_token.is_none()
            || has_token(headers, self.read_token.as_deref())
            || self.may_write(headers)
    }
}

fn has_token(headers: &HeaderMap, token: Option<&str>) -> bool {
    // Comparing hashes takes a time that says nothing about the token.
    let is_same = |(token, given)| Digest::of(token) == Digest::of(given);
    token.zip(given_token(headers)).is_some_and(is_same)
}

/// A browser, or `~/.netrc`, gives the token as the password of any user.
fn given_token(headers: &HeaderMap) -> Option<String> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, value) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.into());
    }
    let login = String::from_utf8(STANDARD.decode(value).ok()?).ok()?;
    let (_user, password) = login.split_once(':')?;
    Some(password.into())
}
