//! What a file from conda-forge or PyPI says about itself.

use mlstore_store::{RelPath, Store};

use super::Fetcher;
use super::archive::Unpacker;
use crate::error::Result;
use crate::manifest::{Distribution, Download};

pub struct Label {
    /// Its package URL.
    pub purl: String,
    pub licence: Option<String>,
}

impl Label {
    /// `None` for a file from elsewhere.
    pub fn of(file: &Download, fetcher: &Fetcher, store: &Store) -> Result<Option<Self>> {
        let is_from = |mirror: &str| {
            file.addresses.iter().any(|address| address.starts_with(&format!("mirror://{mirror}/")))
        };
        if !is_from("conda") && !is_from("pypi") {
            return Ok(None);
        }
        let describes = |path: &RelPath| match path.as_str().split_once('/') {
            Some((top, rest)) if is_from("pypi") => {
                rest == "PKG-INFO" || rest == "METADATA" && top.ends_with(".dist-info")
            }
            _ => path.as_str() == "info/index.json",
        };
        let staging = store.stage()?;
        let tree =
            Unpacker::unpack(&fetcher.fetch(file, None)?, &file.name, &staging, 0, &describes)?
                .unwrap_or_default();
        let Some((_, blob)) = tree.files().next() else { return Ok(None) };
        let text = String::from_utf8_lossy(&staging.read(blob)?).into_owned();
        Ok(if is_from("conda") { Self::of_conda(&text) } else { Self::of_python(&text) })
    }

    fn of_conda(text: &str) -> Option<Self> {
        let index: serde_json::Value = serde_json::from_str(text).ok()?;
        let [name, version, build, licence] =
            ["name", "version", "build", "license"].map(|key| index[key].as_str());
        Some(Self {
            purl: format!(
                "pkg:conda/{}@{}?build={}&channel=conda-forge",
                name?,
                encoded(version?),
                build?
            ),
            licence: licence.map(String::from),
        })
    }

    fn of_python(text: &str) -> Option<Self> {
        let head = || text.lines().take_while(|line| !line.is_empty());
        let field = |start: &str| {
            head()
                .find_map(|line| line.strip_prefix(start))
                .map(str::trim)
                .filter(|value| !matches!(*value, "" | "UNKNOWN"))
        };
        // `License` often holds the whole text.
        let licence = field("License-Expression:")
            .or(field("Classifier: License ::").and_then(|path| path.rsplit(":: ").next()))
            .or(field("License:"));
        let purl = format!(
            "pkg:pypi/{}@{}",
            field("Name:")?.parse::<Distribution>().ok()?,
            encoded(field("Version:")?)
        );
        Some(Self { purl, licence: licence.map(String::from) })
    }
}

fn encoded(version: &str) -> String {
    version.replace('+', "%2B").replace('!', "%21")
}
