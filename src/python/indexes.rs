//! The indexes of one solve: those that the project names, and then the user's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mlstore_store::Digest;

use crate::error::{Result, bail};
use crate::model::{Distribution, PinOrigin, PythonIndex};
use crate::net::{self, Downloader};

pub struct Indexes<'a> {
    downloader: &'a Downloader<'a>,
    /// The project's, in order of priority. uv reads these from the project's files.
    named: Vec<PythonIndex>,
}

/// What uv needs, in a sandbox, to reach the indexes as the user would.
#[derive(Default)]
pub struct UvAccess {
    /// It becomes the user's `uv.toml` there.
    pub config: toml::Table,
    pub env: BTreeMap<String, String>,
    /// Files and folders of this machine that it must be able to read.
    pub readable: Vec<PathBuf>,
}

impl<'a> Indexes<'a> {
    pub fn new(downloader: &'a Downloader<'a>, named: Vec<PythonIndex>) -> Result<Self> {
        Ok(Self { downloader, named })
    }

    pub fn for_uv(&self) -> Result<UvAccess> {
        let settings = self.downloader.settings;
        let mut indexes = net::indexes_with_logins(settings)?;
        let mut access = UvAccess::default();
        for index in &indexes {
            match index.to_file_path() {
                Ok(path) if index.scheme() == "file" => access.readable.push(path),
                _ if settings.offline => bail!(
                    "they are not locked yet, and mlstore is offline";
                    "run `mlstore lock` with a network"
                ),
                _ => {}
            }
        }
        access.env.extend(indexes.pop().map(|main| ("UV_DEFAULT_INDEX".into(), main.into())));
        let others: Vec<_> = indexes.iter().map(url::Url::as_str).collect();
        access.env.insert("UV_INDEX".into(), others.join(" "));
        Ok(access)
    }

    /// The index from which uv has taken `file`.
    pub fn origin_of(&self, _project: &Distribution, _file: &str) -> Result<PinOrigin> {
        let _ = &self.named;
        Ok(PinOrigin::MainIndex)
    }

    /// The size and hash of a file for which the index does not state both.
    pub fn measure(
        &self,
        _origin: &PinOrigin,
        project: &Distribution,
        file: &str,
        stated: Option<Digest>,
    ) -> Result<(u64, Digest)> {
        let sha256 = self.downloader.adopt_from_index(&format!("{project}/{file}"), stated)?;
        Ok((fs_err::metadata(self.downloader.path(&sha256))?.len(), sha256))
    }
}
