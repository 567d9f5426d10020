//! A pin's address → the indexes to ask for its file.

use std::fmt;

use url::Url;

use super::listing::Index;
use super::user_indexes::UserIndexes;
use crate::error::{Error, Result, WithContext};
use crate::net::{Downloader, Place, Places, Redacted};

/// The index's page says where the file is.
struct InIndex {
    index: Index,
    project: String,
    file: String,
}

/// Takes `mirror://pypi/PROJECT/FILE`, `index+URL/PROJECT/FILE#NAME` and `flat+URL/FILE#NAME`.
pub fn locate(downloader: &Downloader, address: &str) -> Result<Option<Places>> {
    let (indexes, project, file) = if let Some(rest) = address.strip_prefix("mirror://pypi/") {
        let (project, file) =
            rest.split_once('/').context(|| "write `mirror://pypi/PROJECT/FILE`")?;
        (UserIndexes::get(downloader)?.all()?, project, file)
    } else if let Some((kind @ ("index" | "flat"), rest)) = address.split_once('+') {
        let malformed = || format!("`{}` names no file of an index", Redacted::new(rest));
        let is_flat = kind == "flat";
        let (path, name) = rest.rsplit_once('#').unwrap_or((rest, ""));
        let (page, file) = path.rsplit_once('/').context(malformed)?;
        let (url, project) =
            if is_flat { (page, "") } else { page.rsplit_once('/').context(malformed)? };
        let index = Index { is_flat, ..Index::of_pin(name, url, downloader)? };
        (vec![UserIndexes::get(downloader)?.complete(index)], project, file)
    } else {
        return Ok(None);
    };
    let place =
        |index| Box::new(InIndex { index, project: project.into(), file: file.into() }) as _;
    Ok(Some(indexes.into_iter().map(place).collect()))
}

impl Place for InIndex {
    fn is_local(&self) -> bool {
        self.index.local_path().is_some()
    }

    fn url(&self, downloader: &Downloader) -> Result<Url> {
        self.index.locate(&downloader.http, &self.project, &self.file)
    }

    fn explain(&self, error: Error) -> Error {
        self.index.explain(error)
    }
}

impl fmt::Display for InIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.index.public_address())?;
        if self.index.is_flat { Ok(()) } else { write!(f, "/{}/{}", self.project, self.file) }
    }
}
