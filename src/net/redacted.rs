//! Keeping logins out of messages, also when an address cannot be parsed.
//!
//! `rattler_redaction` takes only parsed addresses, and shows user names and most of a query.

use std::fmt;

use clap::error::ContextValue;
use url::Url;

use crate::error::{Result, bail};

const MASK: &str = "***";

/// An address that prints without its login, query or channel token.
#[derive(Clone, PartialEq, Eq)]
pub struct Redacted(String);

impl Redacted {
    pub fn new(address: impl Into<String>) -> Self {
        Self(address.into())
    }

    /// The address with its login, for making a request.
    pub fn url(&self) -> Result<Url, url::ParseError> {
        Url::parse(&self.0)
    }

    /// As `url`, for an address from a user's settings, whose login must be told from the rest.
    pub fn checked_url(&self) -> Result<Url> {
        match self.url() {
            Ok(url) if url.scheme() == "file" => Ok(url),
            Ok(url) if url.has_host() && !has_stray_login(&self.0) => Ok(url),
            _ => bail!(
                "it is not a valid address";
                "start it with `https://`, and write any `/`, `?` or `#` in a password as `%2F`, \
                 `%3F` or `%23`"
            ),
        }
    }

    pub fn join(&self, rest: &str) -> Self {
        Self(format!("{}{rest}", self.0))
    }

    pub fn is_file(&self) -> bool {
        self.0.starts_with("file:")
    }

    /// For text from a library that spells addresses out.
    pub fn hide_in(&self, text: &str) -> String {
        text.replace(&self.0, self.to_string().trim_end_matches('/'))
    }
}

impl fmt::Display for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = split_scheme(&self.0);
        match self.url() {
            Ok(url) if url.scheme() == "file" || url.has_host() && !has_stray_login(&self.0) => {
                f.write_str(without_secrets(url).as_str())
            }
            // Nothing tells where the login ends, so all that could belong to it is left out.
            _ => {
                let (mask, place) = match rest.rsplit_once('@') {
                    Some((_, place)) => (format!("{MASK}@"), place),
                    None => (String::new(), rest),
                };
                let place = place.split('?').next().unwrap_or_default();
                write!(f, "{scheme}{mask}{}", without_channel_token(place))
            }
        }
    }
}

impl fmt::Debug for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

/// The scheme comes with its `://`, and is empty if there is none.
fn split_scheme(address: &str) -> (&str, &str) {
    let end = address.find("://").filter(|end| !address[..*end].contains([':', '@']));
    address.split_at(end.map_or(0, |end| end + 3))
}

/// A password such as `12/34` makes a valid address, whose port and path are that password.
fn has_stray_login(address: &str) -> bool {
    let rest = split_scheme(address).1;
    let Some((login, _)) = rest.rsplit_once('@') else { return false };
    login.contains(':') && login.contains(['/', '?', '#', '\\'])
}

fn without_channel_token(place: &str) -> String {
    let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
    match path.strip_prefix("/t/").and_then(|path| path.split_once('/')) {
        Some((_, rest)) => format!("{host}/t/{MASK}/{rest}"),
        None => place.into(),
    }
}

/// For names that are stored. Messages use `Redacted`, which also doubts the parser.
pub fn without_secrets(mut url: Url) -> Url {
    // These fail only for an address that cannot have a login.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.set_path(&without_channel_token(url.path()));
    url
}

/// clap repeats a bad argument, which may be an address with a login.
pub fn hide_in_usage_error(mut error: clap::Error) -> clap::Error {
    let has_login =
        |text: &str| text.rsplit_once('@').is_some_and(|(start, _)| start.contains(':'));
    let hide = |value: &ContextValue| match value {
        ContextValue::String(text) if has_login(text) => {
            Some(ContextValue::String(Redacted::new(text).to_string()))
        }
        // A tip quotes the argument among other words, so it is dropped.
        other if has_login(&other.to_string()) => Some(ContextValue::None),
        _ => None,
    };
    let changes: Vec<_> =
        error.context().filter_map(|(kind, value)| Some((kind, hide(value)?))).collect();
    for (kind, value) in changes {
        error.insert(kind, value);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown_whatever_it_holds() {
        for start in ["http://", "s3://", "ht tp://", "http:/", "http:", ""] {
            for middle in ["", "/", "?", "#", "@", "@x/", " ", "\\", ":", "://", "%", "["] {
                for first in ["hunter", "4711"] {
                    let address = Redacted::new(format!("{start}me:{first}{middle}secret@host/a"));
                    let shown = format!("{address} {address:?}");
                    assert!(!shown.contains(first) && !shown.contains("secret"), "{shown}");
                    assert!(shown.contains("host/a"), "{shown}");
                }
            }
        }
    }

    #[test]
    fn the_rest_of_an_address_is_shown() {
        for (address, shown) in [
            ("https://me:pw@host:8/a?token=1", "https://host:8/a"),
            ("https://host/t/token/a", "https://host/t/***/a"),
            ("https://host:bad/t/token/a?token", "https://host:bad/t/***/a"),
            ("https://host/@scope/a@1", "https://host/@scope/a@1"),
            ("file:///a:b@c", "file:///a:b@c"),
        ] {
            assert_eq!(Redacted::new(address).to_string(), shown);
        }
        let message = crate::words::hide_passwords("`ssh://me:a/b@host` and ssh://me@host for a@1");
        assert_eq!(message, "`ssh://***@host` and ssh://me@host for a@1");
    }

    #[test]
    fn a_usage_error_does_not_repeat_a_password() {
        for argument in ["http://me:hun/ter2@host", "--x=http://me:ter2@host", "--me:ter2@host"] {
            let command = clap::Command::new("x").arg(clap::Arg::new("n").value_parser(["one"]));
            let error = command.try_get_matches_from(["x", argument]).unwrap_err();
            let message = hide_in_usage_error(error).to_string();
            assert!(message.starts_with("error") && !message.contains("ter2"), "{message}");
        }
    }
}
