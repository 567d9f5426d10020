//! Taking a base image from a registry.

use std::io::Read;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};
use serde_json::Value;

use super::destination::DEFAULT_TAG;
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::net::http::{self, Failure};
use crate::net::registry::{Address, Registry};

/// An image whose files are downloaded as they are asked for.
pub struct Remote<'a> {
    registry: Registry,
    context: &'a Context<'a>,
    /// What stands for the `index.json` of an archive.
    pub index: Value,
}

impl<'a> Remote<'a> {
    pub fn open(context: &'a Context<'a>, address: &Address) -> Result<Self> {
        let registry = Registry::new(address, context.settings.timeout, false)?;
        let version = address.version.as_deref().unwrap_or(DEFAULT_TAG);
        let top = http::retrying(http::TRIES, || registry.manifest(version, None))?;
        let top = top.context(|| "the registry has no such image")?;
        let digest = Digest::of(&top);
        save(&context.downloader.path(&digest), &digest, &mut &top[..])?;
        let index = serde_json::json!({ "manifests": [{ "digest": format!("sha256:{digest}") }] });
        Ok(Self { registry, context, index })
    }

    /// It lies among the downloads, so the next `pack` need not get it again.
    pub fn file(&self, digest: &Digest, descriptor: &Value) -> Result<PathBuf> {
        let path = self.context.downloader.path(digest);
        let kind = descriptor["mediaType"].as_str().unwrap_or_default();
        let download = || -> Result<(), Failure> {
            let content: Option<Box<dyn Read>> =
                if kind.contains("manifest") || kind.contains("index") {
                    let manifest = self.registry.manifest(&format!("sha256:{digest}"), None)?;
                    manifest.map(|bytes| Box::new(std::io::Cursor::new(bytes)) as _)
                } else {
                    self.registry.blob(digest, None, None)?.map(|body| body.bytes)
                };
            let content = content.context(|| format!("the registry lacks its file {digest}"))?;
            let mut limited = content.take(descriptor["size"].as_u64().unwrap_or_default());
            save(&path, digest, &mut limited).map_err(Failure::passing_if_cut)
        };
        if !Digest::of_file(&path).is_ok_and(|found| found == *digest) {
            let size = descriptor["size"].as_u64().filter(|size| *size > 1 << 20);
            let _task = size.map(|size| {
                self.context.reporter.start("downloading a layer of the base", Some(size))
            });
            http::retrying(http::TRIES, download)?;
        }
        Ok(path)
    }
}

fn save(path: &Path, digest: &Digest, content: &mut dyn Read) -> Result<()> {
    let mut draft = files::draft(path, &[], 0o644)?;
    std::io::copy(content, &mut draft)?;
    if Digest::of_file(draft.path())? != *digest {
        bail!("its file {digest} has another hash");
    }
    files::flush(draft.as_file())?;
    Ok(draft.persist(path).map(drop)?)
}
