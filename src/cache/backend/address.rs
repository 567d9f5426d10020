//! Where a cache is.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{StringValueParser, TypedValueParser, ValueParserFactory};
use url::Url;

use super::aws;
use crate::error::{Error, Result, WithContext, bail};
use crate::net::{Redacted, redacted, registry};

#[derive(Clone)]
pub enum Address {
    Folder(PathBuf),
    Web(Url),
    S3(Url),
    Registry(registry::Address),
}

impl Address {
    /// A relative folder starts from `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        if text.starts_with(registry::SCHEME) {
            let address: registry::Address = text.parse()?;
            if address.version.is_some() {
                bail!("`{address}` has a tag, and a cache is a whole repository"; "leave it out");
            }
            return Ok(Self::Registry(address));
        }
        let shown = Redacted::new(text);
        let has_login = !text.starts_with(['/', '.'])
            && !text.starts_with("file:")
            && text.split_once('@').is_some_and(|(start, _)| start.contains(':'));
        let path = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(Self::Web(url)),
            Ok(url) if url.scheme() == "s3" && url.has_host() => return Ok(Self::S3(url)),
            Ok(url) if text.starts_with("file:/") => {
                url.to_file_path().ok().context(|| format!("`{shown}` is not a local path"))?
            }
            _ if text.is_empty() || text.contains("://") || has_login => {
                bail!(
                    "`{shown}` is no cache: give a folder, or a `file:`, `http:`, `https:`, `s3:` \
                     or `oci:` URL, with `%2F`, `%3F` and `%23` for `/`, `?` and `#` in a password"
                )
            }
            _ if !text.contains('/')
                && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) =>
            {
                bail!(
                    "a cache's address needs its scheme, as in `http://HOST:PORT`; for a folder, \
                     start with `./`"
                )
            }
            _ => base.join(text.strip_prefix("file:").unwrap_or(text)),
        };
        // One folder has one name, also before it exists.
        let path = std::path::absolute(path)?;
        let real = path.ancestors().find_map(|start| {
            Some(std::fs::canonicalize(start).ok()?.join(path.strip_prefix(start).ok()?))
        });
        Ok(Self::Folder(real.unwrap_or(path).components().collect()))
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    /// Its name in `trust.json`: without credentials or options.
    pub(in crate::cache) fn name(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Registry(address) => address.to_string(),
            Self::Web(url) | Self::S3(url) => {
                redacted::without_secrets(url.clone()).as_str().trim_end_matches('/').into()
            }
        }
    }

    /// The server that an `s3:` address names for itself, without credentials.
    pub(in crate::cache) fn endpoint(&self) -> Option<String> {
        let Self::S3(url) = self else { return None };
        let endpoint = Redacted::new(aws::option(url, "endpoint")?);
        Some(endpoint.to_string().trim_end_matches('/').into())
    }

    /// Whether both lead to the same files.
    pub(in crate::cache) fn is_same(&self, other: &Self) -> bool {
        self.name() == other.name() && self.endpoint() == other.endpoint()
    }

    /// As a word of a command that a hint proposes.
    pub(in crate::cache) fn quoted(&self) -> String {
        let shown = self.to_string();
        shlex::try_quote(&shown).map_or_else(|_| shown.clone(), String::from)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, Path::new("."))
    }
}

/// Without credentials.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = match self {
            Self::Folder(path) => return path.display().fmt(f),
            Self::Registry(address) => return address.fmt(f),
            Self::Web(url) | Self::S3(url) => url.clone(),
        };
        if self.endpoint().is_some() {
            // A login in the endpoint would pass for one of the address itself.
            url.set_query(None);
        }
        f.write_str(Redacted::new(url).to_string().trim_end_matches('/'))?;
        self.endpoint().map_or(Ok(()), |endpoint| write!(f, "?endpoint={endpoint}"))
    }
}

/// clap takes this for every argument that is an `Address`. Its errors show no password.
#[derive(Clone)]
pub struct AddressParser;

impl ValueParserFactory for Address {
    type Parser = AddressParser;

    fn value_parser() -> AddressParser {
        AddressParser
    }
}

impl TypedValueParser for AddressParser {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Address, clap::Error> {
        let parser = StringValueParser::new().try_map(|text| text.parse::<Address>());
        parser.parse_ref(command, argument, value).map_err(redacted::hide_in_usage_error)
    }
}
