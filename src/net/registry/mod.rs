//! A repository in a container registry. `oci-client` speaks the protocol; this adds the user's
//! logins and authorities, time limits, and the two requests that it lacks.

mod address;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use mlstore_store::Digest;
use oci_client::client::{
    BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol,
};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use reqwest::{Method, StatusCode, header};
use tokio::runtime::Runtime;

pub use self::address::{Address, SCHEME};
use super::http::{self, Failure};
use super::roots;
use super::stream::{StreamReader, within};
use crate::error::{Error, Result, bail};

const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
/// Registries that hand out identity tokens take them as the password of this user.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";
/// An upload gets the usual time limit for each part of this size.
const BYTES_PER_TIMEOUT: usize = 4 << 20;

pub struct Registry {
    address: Address,
    client: Client,
    auth: RegistryAuth,
    /// Why there is no login, if Docker's settings should have had one.
    lack_of_login: Option<String>,
    runtime: Arc<Runtime>,
    timeout: Duration,
}

pub struct Body {
    pub bytes: Box<dyn Read>,
    /// All of the blob comes, though a range was asked for.
    pub ignores_range: bool,
}

impl Registry {
    /// It opens no connection yet.
    pub fn new(address: &Address, timeout: Duration, is_anonymous: bool) -> Result<Self> {
        http::install_tls();
        let root =
            |der: &_| Certificate { encoding: CertificateEncoding::Der, data: <[u8]>::to_vec(der) };
        let client = Client::try_from(ClientConfig {
            protocol: if address.is_loopback() {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            use_monolithic_push: true,
            extra_root_certificates: roots::further().iter().map(|it| root(it)).collect(),
            connect_timeout: Some(timeout),
            ..ClientConfig::default()
        })?;
        let login =
            if is_anonymous { Ok(RegistryAuth::Anonymous) } else { login_for(&address.host) };
        let lack_of_login = login.as_ref().err().cloned();
        let auth = login.unwrap_or(RegistryAuth::Anonymous);
        let runtime = Arc::new(http::runtime()?);
        runtime.block_on(
            client.store_auth_if_needed(address.reference("-").resolve_registry(), &auth),
        );
        Ok(Self { address: address.clone(), client, auth, lack_of_login, runtime, timeout })
    }

    /// One attempt. `None` if the registry has no such thing.
    fn ask<T>(
        &self,
        time: Option<Duration>,
        request: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<Option<T>, Failure> {
        let error = match within(&self.runtime, time.unwrap_or(self.timeout), request)
            .map_err(Failure::passing)?
        {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) => error,
        };
        let status = status_of(&error);
        let error = Error::from(error);
        match status {
            Some(404 | 416) => Ok(None),
            Some(401 | 403) => {
                let login = format!("check that `docker login {}` has been run", self.address.host);
                Err(self.lack_of_login.iter().fold(error.hint(login), Error::hint).into())
            }
            Some(408 | 429 | 500..) | None if !error.is_refused() => Err(Failure::passing(error)),
            _ => Err(error.into()),
        }
    }

    fn send<T, F>(&self, time: Option<Duration>, request: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<T, OciDistributionError>>,
    {
        if http::retrying(http::TRIES, || self.ask(time, request()))?.is_none() {
            bail!(
                "`{}` has no repository `{}`", self.address.host, self.address.repository;
                "create it first"
            );
        }
        Ok(())
    }

    pub fn manifest(
        &self,
        version: &str,
        time: Option<Duration>,
    ) -> Result<Option<Bytes>, Failure> {
        let reference = self.address.reference(version);
        let answer =
            self.ask(time, self.client.pull_manifest_raw(&reference, &self.auth, &MANIFEST_TYPES))?;
        Ok(answer.map(|(bytes, _)| bytes))
    }

    pub fn blob(
        &self,
        digest: &Digest,
        range: Option<Range<u64>>,
        time: Option<Duration>,
    ) -> Result<Option<Body>, Failure> {
        let (reference, name) = (self.address.reference("-"), format!("sha256:{digest}"));
        let (start, length) =
            range.as_ref().map_or((0, None), |it| (it.start, Some(it.end - it.start)));
        let answer = self.ask(
            time,
            self.client.pull_blob_stream_partial(&reference, name.as_str(), start, length),
        )?;
        Ok(answer.map(|answer| {
            let ignores_range = range.is_some() && matches!(answer, BlobResponse::Full(_));
            let (BlobResponse::Full(body) | BlobResponse::Partial(body)) = answer;
            let reader = StreamReader::new(self.runtime.clone(), body.stream, self.timeout);
            Body { bytes: Box::new(reader), ignores_range }
        }))
    }

    /// Sends it unless the registry has it, and says whether it did.
    pub fn put_blob(&self, digest: &Digest, bytes: Bytes) -> Result<bool> {
        let (reference, name) = (self.address.reference("-"), format!("sha256:{digest}"));
        let has_it = || self.ask(None, self.client.blob_exists(&reference, &name));
        if http::retrying(http::TRIES, has_it)? == Some(true) {
            return Ok(false);
        }
        let time = self.timeout * (1 + bytes.len() / BYTES_PER_TIMEOUT) as u32;
        self.send(Some(time), || self.client.push_blob(&reference, bytes.clone(), &name))?;
        Ok(true)
    }

    /// The registry must have all that it names.
    pub fn put_manifest(&self, tag: &str, manifest: &str) -> Result<()> {
        let (reference, kind) =
            (self.address.reference(tag), header::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE));
        self.send(None, || {
            self.client.push_manifest_raw(&reference, manifest.to_string(), kind.clone())
        })
    }

    pub fn tags(&self) -> Result<Vec<String>> {
        let reference = self.address.reference("-");
        let mut tags = Vec::<String>::new();
        // A registry may give fewer than it has, and only says so in a header.
        loop {
            let page = || {
                self.ask(
                    None,
                    self.client.list_tags(
                        &reference,
                        &self.auth,
                        None,
                        tags.last().map(|it| &**it),
                    ),
                )
            };
            let page = http::retrying(http::TRIES, page)?.map(|page| page.tags).unwrap_or_default();
            if page.last().is_none_or(|last| tags.contains(last)) {
                return Ok(tags);
            }
            tags.extend(page);
        }
    }

    /// False if the registry deletes nothing, or not for this user.
    pub fn delete_manifest(&self, digest: &Digest) -> Result<bool> {
        let path = format!("{}/manifests/sha256:{digest}", self.address.repository);
        match self.plain_request(Method::DELETE, &path)?.status() {
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(true),
            status if status.is_client_error() => Ok(false),
            status => bail!("`{}` answered {status}", self.address),
        }
    }

    /// Seconds since 1970 by the registry's clock, if it tells.
    pub fn time(&self) -> Result<Option<u64>> {
        let answer = self.plain_request(Method::GET, "")?;
        let date = answer.headers().get(header::DATE).and_then(|date| date.to_str().ok());
        let time = date.and_then(|date| jiff::fmt::rfc2822::parse(date).ok());
        Ok(time.map(|time| time.timestamp().as_second().unsigned_abs()))
    }

    fn plain_request(&self, method: Method, path: &str) -> Result<reqwest::Response> {
        let reference = self.address.reference("-");
        let scheme = if self.address.is_loopback() { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{path}", reference.resolve_registry());
        http::retrying(http::TRIES, || {
            let token =
                self.ask(None, self.client.auth(&reference, &self.auth, RegistryOperation::Push))?;
            let request = http::async_client(self.timeout)?.build()?.request(method.clone(), &url);
            let request = match (token.flatten(), &self.auth) {
                (Some(token), _) => request.bearer_auth(token),
                (_, RegistryAuth::Basic(user, password)) => {
                    request.basic_auth(user, Some(password))
                }
                _ => request,
            };
            let answer = within(&self.runtime, self.timeout, async { request.send().await });
            let answer =
                answer.and_then(|it| it.map_err(io::Error::other)).map_err(Failure::passing)?;
            match http::patience(answer.status(), answer.headers()) {
                None => Ok(answer),
                retry_after => Err(Failure {
                    error: Error::new(format!("it answered {}", answer.status())),
                    retry_after,
                }),
            }
        })
    }
}

/// Fails with the reason, if Docker's settings should have one and cannot give it.
fn login_for(host: &str) -> Result<RegistryAuth, String> {
    use CredentialRetrievalError::{ConfigNotFound, HelperFailure, NoCredentialConfigured};
    match docker_credential::get_credential(host) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic(TOKEN_USER.into(), token))
        }
        Err(ConfigNotFound | NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        // What a helper prints may hold a secret.
        Err(HelperFailure { helper, .. }) => Err(format!("`{helper}` gave no login")),
        Err(error) => Err(format!("Docker's `config.json` gave no login: {error}")),
    }
}

/// `None` if no answer came.
fn status_of(error: &OciDistributionError) -> Option<u16> {
    use OciErrorCode::{
        BlobUnknown, Denied, ManifestUnknown, NameUnknown, NotFound, Toomanyrequests, Unauthorized,
    };
    Some(match error {
        OciDistributionError::RequestError(error) => error.status()?.as_u16(),
        OciDistributionError::ServerError { code, .. } => *code,
        OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::AuthenticationFailure(_) => 401,
        OciDistributionError::ImageManifestNotFoundError(_) => 404,
        OciDistributionError::RegistryError { envelope, .. } => {
            match envelope.errors.first().map(|it| &it.code) {
                Some(BlobUnknown | ManifestUnknown | NameUnknown | NotFound) => 404,
                Some(Denied | Unauthorized) => 403,
                Some(Toomanyrequests) => 429,
                _ => 400,
            }
        }
        _ => 400,
    })
}
