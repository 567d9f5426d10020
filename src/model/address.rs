//! An address that may be stored: in a manifest, a project or a lock.

use std::ops::Deref;

use url::Url;

use crate::error::{Result, bail};
use crate::words;

/// It has no login. Errors about one never repeat it, and carry their advice in the message, since
/// the TOML reader drops hints.
#[derive(Debug)]
pub struct Address(Url);

impl Address {
    /// `None` if `text` is no address at all, such as a path or a name.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Ok(url) = Url::parse(text) else { return Ok(None) };
        // An ssh user is no secret. Any other may be a token.
        let has_user = !url.username().is_empty() && !url.scheme().ends_with("ssh");
        if has_user || url.password().is_some() || url.query().is_some_and(words::has_token) {
            bail!(
                "an address is copied into locks and caches, and this one holds a login; put that \
                 in `~/.netrc` or in git's credential helper"
            );
        }
        Ok(Some(Self(url)))
    }

    /// As `parse`, for a repository, an index or a channel. A token may lie in its query or path.
    pub fn of_server(text: &str) -> Result<Option<Self>> {
        let address = Self::parse(text)?;
        let has_token = |url: &&Self| {
            url.has_host() && (url.query().is_some() || url.path().starts_with("/t/"))
        };
        if address.as_ref().filter(has_token).is_some() {
            bail!(
                "an address is copied into locks and caches, and this one may hold a login after \
                 its `?` or `/t/`; put that in `~/.netrc`, or in your own settings"
            );
        }
        Ok(address)
    }

    /// `text` with the login taken out of each web address in it.
    pub fn strip_logins(text: &str) -> String {
        let mut parts = text.split("://");
        let mut stripped = parts.next().unwrap_or_default().to_string();
        for part in parts {
            let end = part.find(['/', '"', ' ', '\n']).unwrap_or(part.len());
            let login = part[..end].rfind('@').filter(|_| !stripped.ends_with("ssh"));
            let part = &part[login.map_or(0, |at| at + 1)..];
            let end = part.find(['"', '\'', ' ', '\n', '#']).unwrap_or(part.len());
            let query = part[..end].split_once('?').filter(|(_, it)| words::has_token(it));
            stripped.extend(["://", query.map_or(&part[..end], |(place, _)| place), &part[end..]]);
        }
        stripped
    }
}

impl Deref for Address {
    type Target = Url;

    fn deref(&self) -> &Url {
        &self.0
    }
}

#[test]
fn no_form_of_a_login_gets_past() {
    for text in ["https://secret@host/a", "git+https://me:secret@host/a@v1"] {
        assert!(!Address::parse(text).unwrap_err().to_string().contains("secret"));
        assert_eq!(Address::strip_logins(text), text.replace("me:", "").replace("secret@", ""));
    }
    for text in ["https://host/a?secret", "https://host/t/secret/a"] {
        assert!(Address::of_server(text).is_err());
    }
    for text in ["https://host/a?b=c&private_token=secret", "https://host/a?X-Amz-Signature=secret"]
    {
        assert!(Address::parse(text).is_err());
        assert_eq!(Address::strip_logins(&format!("'{text}' d")), "'https://host/a' d");
    }
    assert!(Address::parse("https://host/a?download=1").is_ok());
    let public = "git+ssh://git@host/a@v1";
    assert!(Address::of_server(public).is_ok() && Address::strip_logins(public) == public);
}
