//! Where an image goes or comes from, and what it is called.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::error::{Error, Result, bail};
use crate::net::registry;
use crate::settings::Settings;

pub const DEFAULT_TAG: &str = "latest";

#[derive(Clone)]
pub enum Place {
    Path(PathBuf),
    Registry(registry::Address),
}

impl Place {
    pub fn parse(text: &std::ffi::OsStr, settings: &Settings) -> Result<Self> {
        let shown = text.to_string_lossy();
        let is_scheme = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let is_host = |word: &str| word.contains('.') && !Path::new(word).is_dir();
        if shown.starts_with(registry::SCHEME) {
            let address: registry::Address = shown.parse()?;
            if settings.offline {
                bail!(
                    "`{address}` is on the network, and mlstore is offline";
                    "leave out `--offline` and `MLSTORE_OFFLINE`"
                );
            }
            return Ok(Self::Registry(address));
        } else if let Some((scheme, _)) = shown.split_once(':').filter(|it| is_scheme(it.0)) {
            bail!(
                "an image cannot be at an address that starts with `{scheme}:`";
                "write `oci://HOST/REPOSITORY:TAG` for a registry, or start a file's name with `./`"
            );
        } else if shown.split_once('/').is_some_and(|it| is_host(it.0)) && !shown.ends_with(".tar")
        {
            bail!(
                "`{shown}` could be a file or an image in a registry";
                "start it with `oci://` for a registry, or with `./` for a file"
            );
        }
        Ok(Self::Path(text.into()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Registry(address) => address.fmt(f),
        }
    }
}

/// `NAME[:TAG]`, as `docker build --tag` takes it.
#[derive(Clone)]
pub struct ImageName {
    name: String,
    pub tag: String,
    /// With the registry that Docker takes it to be of.
    pub whole: String,
}

impl FromStr for ImageName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let reference = text.parse::<oci_client::Reference>().ok();
        let Some(reference) = reference.filter(|it| it.digest().is_none()) else {
            bail!("an image's name is `NAME[:TAG]`, with NAME in lower case");
        };
        let tag = reference.tag().unwrap_or(DEFAULT_TAG);
        let name = text.strip_suffix(&format!(":{tag}")).unwrap_or(text);
        Ok(Self { name: name.into(), tag: tag.into(), whole: reference.whole() })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.tag)
    }
}
