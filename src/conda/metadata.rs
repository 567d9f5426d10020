//! What a conda package says about itself.

use std::path::Path;

use mlstore_store::{RelPath, Staging};
use rattler_conda_types::package::{IndexJson, PackageFile};

use crate::archive::Unpacker;
use crate::error::Result;
use crate::model::FileMetadata;

/// `None` if the archive at `file`, which was published as `name`, does not say.
pub fn describe_file(file: &Path, name: &str, staging: &Staging) -> Result<Option<FileMetadata>> {
    let is_index = |path: &RelPath| path.as_ref() == IndexJson::package_path();
    let tree = Unpacker::unpack(file, name, staging, 0, &is_index)?.unwrap_or_default();
    let Some((_, blob)) = tree.files().next() else { return Ok(None) };
    let Ok(index) = IndexJson::from_reader(staging.open(blob)?) else { return Ok(None) };
    let purl = FileMetadata::purl("conda", index.name.as_source(), &index.version.as_str());
    let purl = format!("{purl}?build={}&channel=conda-forge", index.build);
    Ok(Some(FileMetadata { purl, licence: index.license }))
}
