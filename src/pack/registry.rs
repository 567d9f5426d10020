//! Sending an image to a registry.

use bytes::Bytes;
use mlstore_store::Digest;

use super::destination::DEFAULT_TAG;
use super::oci::Finished;
use crate::context::Context;
use crate::error::Result;
use crate::net::registry::{Address, Registry};
use crate::{binary, parallel, words};

const UPLOADS: usize = 4;

/// The tag comes last, so that it never names an image that is not whole. Returns the digest.
pub fn push(context: &Context, image: &Finished, address: &Address) -> Result<String> {
    let registry = Registry::new(address, context.settings.timeout, false)?;
    let task = context
        .reporter
        .start(&format!("pushing {address}"), Some(image.layers.iter().map(|it| it.size).sum()));
    let sent = parallel::map(&image.layers, UPLOADS, |layer| {
        let is_new =
            registry.put_blob(&layer.digest, Bytes::from_owner(binary::map(&layer.file)?))?;
        task.advance(layer.size);
        Ok(is_new.then_some(layer.size))
    })?;
    registry.put_blob(&Digest::of(&image.config), image.config.clone().into())?;
    registry.put_manifest(address.version.as_deref().unwrap_or(DEFAULT_TAG), &image.manifest)?;
    drop(task);
    let size = words::size(sent.iter().flatten().sum());
    let (count, all) = (sent.iter().flatten().count(), words::count(sent.len(), "layer"));
    context.reporter.note(&format!("sent {count} of {all} ({size}) to {address}"));
    Ok(format!("sha256:{}", Digest::of(&image.manifest)))
}
