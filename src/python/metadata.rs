//! What a wheel or an sdist says about itself.

use std::path::Path;

use mlstore_store::{RelPath, Staging};

use crate::archive::Unpacker;
use crate::error::Result;
use crate::model::{Distribution, FileMetadata};

/// `None` if the archive at `file`, which was published as `name`, does not say.
pub fn describe_file(file: &Path, name: &str, staging: &Staging) -> Result<Option<FileMetadata>> {
    let is_metadata = |path: &RelPath| match path.as_str().split_once('/') {
        Some((top, rest)) => {
            rest == "PKG-INFO" || rest == "METADATA" && top.ends_with(".dist-info")
        }
        None => false,
    };
    let tree = Unpacker::unpack(file, name, staging, 0, &is_metadata)?.unwrap_or_default();
    let Some((_, blob)) = tree.files().next() else { return Ok(None) };
    Ok(parse(&String::from_utf8_lossy(&staging.read(blob)?)))
}

fn parse(text: &str) -> Option<FileMetadata> {
    let field = |start: &str| {
        let mut headers = text.lines().take_while(|line| !line.is_empty());
        let value = headers.find_map(|line| line.strip_prefix(start))?.trim();
        Some(value).filter(|value| !matches!(*value, "" | "UNKNOWN"))
    };
    let classified = field("Classifier: License ::").and_then(|path| path.rsplit(":: ").next());
    // `License` comes last, because it often holds the whole text.
    let licence = field("License-Expression:").or(classified).or(field("License:"));
    let name: Distribution = field("Name:")?.parse().ok()?;
    Some(FileMetadata {
        purl: FileMetadata::purl("pypi", &name.to_string(), field("Version:")?),
        licence: licence.map(String::from),
    })
}
