//! What a wheel or an sdist says about itself.

use std::path::Path;

use mlstore_store::{RelPath, Staging};

use crate::archive::Unpacker;
use crate::error::Result;
use crate::model::{Distribution, FileMetadata};

/// A `METADATA` or `PKG-INFO` file.
pub struct Metadata(pub String);

impl Metadata {
    /// `None` if the archive at `file`, which was published as `name`, has none.
    pub fn of_archive(file: &Path, name: &str, staging: &Staging) -> Result<Option<Self>> {
        let is_metadata = |path: &RelPath| match path.as_str().split_once('/') {
            Some((top, rest)) => {
                rest == "PKG-INFO" || rest == "METADATA" && top.ends_with(".dist-info")
            }
            None => false,
        };
        let tree = Unpacker::unpack(file, name, staging, 0, &is_metadata)?.unwrap_or_default();
        let Some((_, blob)) = tree.files().next() else { return Ok(None) };
        Ok(Some(Self(String::from_utf8_lossy(&staging.read(blob)?).into())))
    }

    /// The rest of each header that starts with `start`.
    pub fn fields<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        let headers = self.0.lines().take_while(|line| !line.is_empty());
        let values = headers.filter_map(move |line| Some(line.strip_prefix(start)?.trim()));
        values.filter(|value| !matches!(*value, "" | "UNKNOWN"))
    }

    pub fn name(&self) -> Option<Distribution> {
        self.fields("Name:").next()?.parse().ok()
    }

    pub fn version(&self) -> Option<&str> {
        self.fields("Version:").next()
    }

    /// Each with whether only an extra needs it.
    pub fn requirements(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_of_extra = |marker: &str| marker.replace(' ', "").contains("extra==");
        let lines = self.fields("Requires-Dist:");
        lines.map(move |line| (line, line.split(';').nth(1).is_some_and(is_of_extra)))
    }

    fn describe(&self) -> Option<FileMetadata> {
        let field = |start| self.fields(start).next();
        let classified = field("Classifier: License ::").and_then(|path| path.rsplit(":: ").next());
        // `License` comes last, because it often holds the whole text.
        let licence = field("License-Expression:").or(classified).or(field("License:"));
        Some(FileMetadata {
            purl: FileMetadata::purl("pypi", &self.name()?.to_string(), self.version()?),
            licence: licence.map(String::from),
        })
    }
}

/// `None` if the archive at `file`, which was published as `name`, does not say.
pub fn describe_file(file: &Path, name: &str, staging: &Staging) -> Result<Option<FileMetadata>> {
    Ok(Metadata::of_archive(file, name, staging)?.and_then(|metadata| metadata.describe()))
}
