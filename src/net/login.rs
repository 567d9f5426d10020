//! A user name and password, and their form inside an address.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::header::HeaderValue;
use url::Url;

use super::netrc;

/// Both parts are as the server gets them, with no `%` escapes.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    pub fn in_address(url: &Url) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        (!url.username().is_empty() || url.password().is_some()).then(|| Self {
            user: decode(url.username()),
            password: decode(url.password().unwrap_or_default()),
        })
    }

    /// The one in the address, else that of its host in `~/.netrc`.
    pub fn for_address(url: &Url) -> Option<Self> {
        Self::in_address(url).or_else(|| {
            let (user, password) = netrc::credentials(url.host_str()?)?;
            Some(Self { user, password })
        })
    }

    /// Of the `bases` on the server of `url`, the one that it lies under, else one with a login.
    pub fn closest<'a>(bases: &'a [Url], url: &Url) -> Option<&'a Url> {
        bases.iter().filter(|base| base.origin() == url.origin()).max_by_key(|base| {
            let length = url.path().starts_with(base.path()).then_some(base.path().len());
            (length, Self::in_address(base).is_some())
        })
    }

    pub fn header(&self) -> Option<HeaderValue> {
        let encoded = BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub fn put_in(&self, url: &mut Url) {
        // `Url` leaves a `%` as it is, which would later be taken for an escape.
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        // These fail only for an address that cannot have a login.
        let _ = url.set_username(&encode(&self.user));
        let _ = url.set_password(Some(&encode(&self.password)));
    }

    pub fn remove_from(mut url: Url) -> Url {
        let _ = url.set_username("");
        let _ = url.set_password(None);
        url
    }
}
