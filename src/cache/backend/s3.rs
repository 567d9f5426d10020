//! A cache in an S3 bucket.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

use super::{Backend, Content, LOOKUP_TIME, Object, Shelf, aws};
use crate::error::{Context, Error, Result};
use crate::fetch::http;

const UPLOAD_TIME: Duration = Duration::from_secs(3600);

pub struct S3 {
    url: Url,
    timeout: Duration,
    client: OnceLock<Result<(Arc<Runtime>, AmazonS3)>>,
}

impl S3 {
    pub fn new(url: Url, timeout: Duration) -> Self {
        Self { url, timeout, client: OnceLock::new() }
    }

    fn client(&self) -> Result<&(Arc<Runtime>, AmazonS3)> {
        let connect = || {
            http::install_tls();
            let options = ClientOptions::new()
                .with_allow_http(true)
                .with_timeout_disabled()
                .with_connect_timeout(LOOKUP_TIME);
            let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
            let bucket = aws::configure(&self.url)?
                .with_client_options(options)
                .with_retry(retry)
                .build()?;
            Ok((Arc::new(Runtime::new()?), bucket))
        };
        self.client.get_or_init(connect).as_ref().map_err(Clone::clone)
    }

    fn path(&self, shelf: Shelf, name: &str) -> Result<Path> {
        Ok(Path::from_url_path(format!(
            "{}/{}",
            self.url.path().trim_matches('/'),
            shelf.path(name)
        ))?)
    }
}

fn within<T>(runtime: &Runtime, time: Duration, work: impl Future<Output = T>) -> Result<T> {
    runtime
        .block_on(async { tokio::time::timeout(time, work).await })
        .ok()
        .context(|| "the request timed out")
}

fn explained(error: object_store::Error) -> Error {
    let text = error.to_string();
    let hint = match text.contains("NoSuchBucket") {
        true => "create the bucket first",
        false => {
            "check `AWS_ENDPOINT_URL`, the region, and the credentials: `AWS_ACCESS_KEY_ID` or a profile"
        }
    };
    Error::new(text.lines().collect::<String>()).hint(hint)
}

impl Backend for S3 {
    fn read(&self, shelf: Shelf, name: &str, range: Option<Range<u64>>) -> Result<Option<Content>> {
        let ((runtime, bucket), path) = (self.client()?, self.path(shelf, name)?);
        let time =
            if shelf == Shelf::Records { LOOKUP_TIME.min(self.timeout) } else { self.timeout };
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let stream = match within(runtime, time, bucket.get_opts(&path, options))? {
            Err(error @ object_store::Error::NotFound { .. })
                if !error.to_string().contains("NoSuchBucket") =>
            {
                return Ok(None);
            }
            outcome => outcome.map_err(explained)?.into_stream(),
        };
        let body =
            Body { runtime: runtime.clone(), stream, chunk: Bytes::new(), timeout: self.timeout };
        Ok(Some(Content { bytes: Box::new(body), ignores_range: false }))
    }

    fn write(&self, shelf: Shelf, name: &str, bytes: Bytes) -> Result<bool> {
        let ((runtime, bucket), path) = (self.client()?, self.path(shelf, name)?);
        let mode = if shelf == Shelf::Records { PutMode::Create } else { PutMode::Overwrite };
        let time = if shelf == Shelf::Leases { self.timeout } else { UPLOAD_TIME };
        match within(runtime, time, bucket.put_opts(&path, bytes.into(), mode.into()))? {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            outcome => outcome.map(|_| true).map_err(explained),
        }
    }

    fn list(&self, shelf: Shelf) -> Result<Vec<Object>> {
        let (runtime, bucket) = self.client()?;
        let objects = bucket.list(Some(&self.path(shelf, "")?)).map_ok(|object| {
            let (name, modified) = (
                object.location.filename().unwrap_or_default().into(),
                object.last_modified.timestamp(),
            );
            Object { name, size: object.size, modified: modified.unsigned_abs() }
        });
        within(runtime, self.timeout * 10, objects.try_collect())?.map_err(explained)
    }

    fn delete(&self, shelf: Shelf, name: &str) -> Result<()> {
        let (runtime, bucket) = self.client()?;
        within(runtime, self.timeout, bucket.delete(&self.path(shelf, name)?))?.map_err(explained)
    }
}

struct Body {
    runtime: Arc<Runtime>,
    stream: futures::stream::BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
    timeout: Duration,
}

impl io::Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match within(&self.runtime, self.timeout, self.stream.next())
                .map_err(io::Error::other)?
            {
                Some(chunk) => self.chunk = chunk.map_err(io::Error::other)?,
                None => return Ok(0),
            }
        }
        let part = self.chunk.split_to(buffer.len().min(self.chunk.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
