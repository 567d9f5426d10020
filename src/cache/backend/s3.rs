//! A cache in an S3 bucket.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

use super::aws;
use super::contract::{Answer, Backend, Content, Object, ObjectKind, Query};
use super::s3_errors::{Connector, Refusal};
use crate::cache::retry::FIRST_ANSWER_TIME;
use crate::error::{Error, Result};
use crate::net::http::{self, Failure};
use crate::net::stream::{StreamReader, within};

const UPLOAD_TIME: Duration = Duration::from_secs(3600);

pub struct S3 {
    url: Url,
    timeout: Duration,
    /// Whether the user's credentials stay at home.
    is_anonymous: bool,
    client: OnceLock<Result<(Arc<Runtime>, AmazonS3)>>,
}

impl S3 {
    pub fn new(url: Url, timeout: Duration) -> Self {
        Self { url, timeout, is_anonymous: false, client: OnceLock::new() }
    }

    pub fn anonymous(url: Url, timeout: Duration) -> Self {
        Self { is_anonymous: true, ..Self::new(url, timeout) }
    }

    fn client(&self) -> Result<&(Arc<Runtime>, AmazonS3)> {
        let connect = || {
            http::install_tls();
            let options = ClientOptions::new()
                .with_allow_http(true)
                .with_timeout_disabled()
                .with_connect_timeout(FIRST_ANSWER_TIME);
            let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
            let bucket = aws::configure(&self.url, self.is_anonymous)?
                // Google Cloud Storage has no `DeleteObjects`, and files go one by one anyway.
                .with_disable_bulk_delete(true)
                .with_http_connector(Connector)
                .with_client_options(options)
                .with_retry(retry)
                .build()?;
            Ok((Arc::new(Runtime::new()?), bucket))
        };
        self.client.get_or_init(connect).as_ref().map_err(Clone::clone)
    }

    fn path(&self, kind: ObjectKind, name: &str) -> Result<Path> {
        Ok(Path::from_url_path(format!(
            "{}/{}",
            self.url.path().trim_matches('/'),
            kind.path(name)
        ))?)
    }
}

fn explained(error: object_store::Error) -> Error {
    let error = Error::from(error);
    let hint = match error.find() {
        Some(Refusal::NoSuchBucket) => "create the bucket first",
        _ => {
            "check `AWS_ENDPOINT_URL`, the region, and the credentials: \
             `AWS_ACCESS_KEY_ID` or a profile"
        }
    };
    error.hint(hint)
}

fn failed_read(error: object_store::Error) -> Result<Answer<Content>, Failure> {
    match error {
        object_store::Error::NotFound { .. } => Ok(Answer::Missing),
        object_store::Error::PermissionDenied { .. } => Ok(Answer::Forbidden(explained(error))),
        object_store::Error::Generic { .. } => {
            let error = explained(error);
            match error.find() {
                Some(Refusal::InvalidRange) => Ok(Answer::Missing),
                None | Some(Refusal::Busy(_)) if !error.is_refused() => {
                    Err(Failure::passing(error))
                }
                _ => Err(error.into()),
            }
        }
        _ => Err(explained(error).into()),
    }
}

impl Backend for S3 {
    fn read(&self, query: &Query) -> Result<Answer<Content>, Failure> {
        let (runtime, bucket) = self.client()?;
        let path = self.path(query.kind, query.name)?;
        let timeout = query.time_limit.unwrap_or(self.timeout);
        let range = query.range.clone().map(Into::into);
        let request = bucket.get_opts(&path, GetOptions { range, ..GetOptions::default() });
        let stream = match within(runtime, timeout, request).map_err(Failure::passing)? {
            Ok(response) => response.into_stream(),
            Err(error) => return failed_read(error),
        };
        let body =
            StreamReader::new(runtime.clone(), stream.map_err(io::Error::other).boxed(), timeout);
        Ok(Answer::Found(Content { bytes: Box::new(body), ignores_range: false }))
    }

    fn write(&self, kind: ObjectKind, name: &str, bytes: Bytes) -> Result<bool> {
        let (runtime, bucket) = self.client()?;
        let path = self.path(kind, name)?;
        let mode = if kind == ObjectKind::Records { PutMode::Create } else { PutMode::Overwrite };
        let time = if kind == ObjectKind::Leases { self.timeout } else { UPLOAD_TIME };
        match within(runtime, time, bucket.put_opts(&path, bytes.into(), mode.into()))? {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            outcome => outcome.map(|_| true).map_err(explained),
        }
    }

    fn list(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        let (runtime, bucket) = self.client()?;
        let folder = self.path(kind, "")?;
        let listing =
            within(runtime, self.timeout * 10, bucket.list_with_delimiter(Some(&folder)))?;
        let objects = listing.map_err(explained)?.objects.into_iter().map(|object| Object {
            name: object.location.filename().unwrap_or_default().into(),
            size: object.size,
            modified: object.last_modified.timestamp().unsigned_abs(),
        });
        Ok(objects.filter(|object| kind.accepts(&object.name)).collect())
    }

    fn delete(&self, kind: ObjectKind, name: &str) -> Result<()> {
        let (runtime, bucket) = self.client()?;
        match within(runtime, self.timeout, bucket.delete(&self.path(kind, name)?))? {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(explained),
        }
    }
}
