//! An address in a recipe or a lock → the places to ask for that file.

use std::fmt;
use std::path::Path;

use url::Url;

use super::download::Downloader;
use super::index_page::Link;
use super::python_index::Index;
use super::redacted::Redacted;
use super::user_indexes::UserIndexes;
use super::{conda_channels, mirrors};
use crate::error::{Context, Error, Result, bail};

pub(super) enum Place {
    Address(Redacted),
    /// The index's page says where the file is.
    InIndex {
        index: Box<Index>,
        project: String,
        file: String,
    },
}

impl Place {
    fn in_index(index: Index, project: &str, file: &str) -> Self {
        Self::InIndex { index: Box::new(index), project: project.into(), file: file.into() }
    }

    /// Adds advice to a failure to get the file from here.
    pub fn explain(&self, error: Error) -> Error {
        match self {
            Self::Address(_) => error,
            Self::InIndex { index, .. } => index.explain(error),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::InIndex { index, .. } if index.is_flat => f.write_str(&index.public_address()),
            Self::InIndex { index, project, file } => {
                write!(f, "{}/{project}/{file}", index.public_address())
            }
        }
    }
}

impl Downloader<'_> {
    pub fn user_indexes(&self) -> Result<&UserIndexes> {
        let read = || UserIndexes::read(self.settings, self.reporter);
        self.user_indexes.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// What `index` lists for `project`. A flat one lists the files of other projects too.
    pub fn links(&self, index: &Index, project: &str) -> Result<Vec<Link>> {
        if self.settings.offline && index.local_path().is_none() {
            bail!("mlstore is offline"; "run `mlstore lock` with a network");
        }
        let links = index.links(&self.http, project);
        links.context(|| format!("cannot ask `{}` for `{project}`", index.public_address()))
    }

    pub(super) fn places(&self, address: &str) -> Result<Vec<Place>> {
        let under = |bases: Vec<Redacted>, rest: &str| {
            bases.iter().map(|base| Place::Address(base.join(rest))).collect()
        };
        if let Some(rest) = address.strip_prefix("index+") {
            return Ok(vec![self.in_named_index(rest, false)?]);
        } else if let Some(rest) = address.strip_prefix("flat+") {
            return Ok(vec![self.in_named_index(rest, true)?]);
        }
        Ok(match address.strip_prefix("mirror://").and_then(|rest| rest.split_once('/')) {
            Some(("pypi", rest)) => {
                let (project, file) =
                    rest.split_once('/').context(|| "write `mirror://pypi/PROJECT/FILE`")?;
                let indexes = self.user_indexes()?.all()?;
                indexes.into_iter().map(|index| Place::in_index(index, project, file)).collect()
            }
            Some(("conda", rest)) => {
                let (channel, rest) = conda_channels::split_file(rest)
                    .context(|| "write `mirror://conda/CHANNEL/SUBDIR/FILE`")?;
                under(self.channel_addresses(channel)?, rest)
            }
            Some((name, rest)) => under(mirrors::bases(name, self.settings)?, &format!("/{rest}")),
            None => match conda_channels::split_file(address) {
                Some((channel, rest)) if conda_channels::is_package(address) => {
                    under(self.channel_addresses(channel)?, rest)
                }
                _ => vec![Place::Address(Redacted::new(address))],
            },
        })
    }

    /// `URL/PROJECT/FILE#NAME`, or for a flat index `URL/FILE#NAME`.
    fn in_named_index(&self, address: &str, is_flat: bool) -> Result<Place> {
        let malformed = || format!("`{}` names no file of an index", Redacted::new(address));
        let (path, name) = address.rsplit_once('#').unwrap_or((address, ""));
        let (page, file) = path.rsplit_once('/').context(malformed)?;
        let (url, project) =
            if is_flat { (page, "") } else { page.rsplit_once('/').context(malformed)? };
        let index = Index { is_flat, ..Index::new(name, url, Path::new("."))? };
        Ok(Place::in_index(self.user_indexes()?.complete(index), project, file))
    }

    pub(super) fn url(&self, place: &Place) -> Result<Url> {
        let is_local = match place {
            Place::Address(address) => address.is_file(),
            Place::InIndex { index, .. } => index.local_path().is_some(),
        };
        if self.settings.offline && !is_local {
            bail!(
                "it is not downloaded yet, and mlstore is offline";
                "run this once without `--offline` or `MLSTORE_OFFLINE`"
            );
        }
        match place {
            Place::Address(address) => Ok(address.url()?),
            Place::InIndex { index, project, file } => index.locate(&self.http, project, file),
        }
    }
}
