//! What a conda package says about itself.

use std::path::Path;

use mlstore_store::{RelPath, Staging};
use rattler_conda_types::package::{IndexJson, PackageFile};

use crate::archive::Unpacker;
use crate::error::Result;
use crate::model::{CondaPin, FileMetadata};

fn index_of(file: &Path, name: &str, staging: &Staging) -> Result<Option<IndexJson>> {
    let is_index = |path: &RelPath| path.as_ref() == IndexJson::package_path();
    let tree = Unpacker::unpack(file, name, staging, 0, &is_index)?.unwrap_or_default();
    let Some((_, blob)) = tree.files().next() else { return Ok(None) };
    Ok(IndexJson::from_reader(staging.open(blob)?).ok())
}

/// The names of the packages that the archive at `file` needs.
pub fn dependencies_of(file: &Path, name: &str, staging: &Staging) -> Result<Vec<String>> {
    let specs = index_of(file, name, staging)?.map(|index| index.depends).unwrap_or_default();
    Ok(specs.iter().map(|spec| CondaPin::name_in(spec).into()).collect())
}

/// `None` if the archive at `file`, which was published as `name`, does not say.
pub fn describe_file(
    file: &Path,
    name: &str,
    channel: &str,
    staging: &Staging,
) -> Result<Option<FileMetadata>> {
    let Some(index) = index_of(file, name, staging)? else { return Ok(None) };
    let purl = FileMetadata::purl("conda", index.name.as_source(), &index.version.as_str());
    let channel = String::from_iter(url::form_urlencoded::byte_serialize(channel.as_bytes()));
    let purl = format!("{purl}?build={}&channel={channel}", index.build);
    Ok(Some(FileMetadata { purl, licence: index.license }))
}
