use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use url::Url;

use crate::error::{Context, Error, Result, bail};
use crate::fetch::http;

#[derive(Clone)]
pub enum Address {
    Folder(PathBuf),
    Web(Url),
    S3(Url),
}

impl Address {
    /// A relative folder starts from `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let path = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(Self::Web(url)),
            Ok(url) if url.scheme() == "s3" && url.has_host() => return Ok(Self::S3(url)),
            Ok(url) if text.starts_with("file:/") => {
                url.to_file_path().ok().context(|| format!("`{text}` is not a local path"))?
            }
            _ if text.is_empty() || text.contains("://") => {
                bail!(
                    "`{}` is no cache: give a folder, or a `file:`, `http:`, `https:` or `s3:` URL",
                    http::shown(text)
                )
            }
            _ if !text.contains('/')
                && text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) =>
            {
                bail!(
                    "a cache's address needs its scheme, as in `http://HOST:PORT`; for a folder, start with `./`"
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
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, Path::new("."))
    }
}

/// Without credentials. Keys are trusted under this name.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Web(url) | Self::S3(url) => {
                f.write_str(http::shown(url.as_str()).trim_end_matches('/'))
            }
        }
    }
}
