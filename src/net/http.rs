//! HTTP as real servers speak it, with credentials kept out of messages.

use std::io::{ErrorKind, Read};
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::login::Login;
use super::redacted::Redacted;
use super::{netrc, roots};
use crate::error::{Error, Result};

pub const USER_AGENT: &str = concat!("mlstore/", env!("CARGO_PKG_VERSION"));
pub const TRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A failed attempt, and whether another may go better.
pub struct Failure {
    pub error: Error,
    /// The least time to wait first. `None` if trying again is pointless.
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn passing(error: impl Into<Error>) -> Self {
        Self { error: error.into(), retry_after: Some(Duration::ZERO) }
    }

    /// For an error of work that reads a response: worth another try if the connection broke.
    pub fn passing_if_cut(error: Error) -> Self {
        let is_broken =
            |cause: &reqwest::Error| cause.is_timeout() || cause.is_body() || cause.is_decode();
        let kinds = [ErrorKind::TimedOut, ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset];
        let is_cut = error.find().is_some_and(is_broken)
            || error.find::<hyper::Error>().is_some()
            || kinds.into_iter().any(|kind| error.has_io_kind(kind));
        if is_cut { Self::passing(error) } else { error.into() }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), retry_after: None }
    }
}

/// How long to wait after `done` tries, if the server asks for `least`.
fn pause(done: u32, least: Duration) -> Duration {
    least.clamp(Duration::from_millis(100 << done.min(6)), LONGEST_PAUSE)
}

/// For an answer that means "try again", how long the server asks to wait first.
pub fn patience(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = || {
        let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
        text.parse().map(Duration::from_secs).ok().or_else(|| {
            let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            time.duration_since(jiff::Timestamp::now()).try_into().ok()
        })
    };
    let is_passing = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    is_passing.then(|| asked().unwrap_or_default())
}

/// Calls `attempt` up to `tries` times, with growing pauses.
pub fn retrying<T>(tries: u32, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut done = 0;
    loop {
        done += 1;
        match attempt() {
            Err(Failure { retry_after: Some(least), error }) if done < tries => {
                let pause = pause(done, least);
                tracing::debug!("try {done} of {tries} failed, the next is in {pause:?}: {error}");
                std::thread::sleep(pause);
            }
            outcome => return outcome.map_err(|failure| failure.error),
        }
    }
}

/// As `retrying`, for code that runs on tokio. `patience` judges each answer.
pub async fn retrying_async<T, E, Attempt: Future<Output = Result<T, E>>>(
    mut attempt: impl FnMut() -> Attempt,
    patience: impl Fn(&T) -> Option<Duration>,
) -> Result<T, E> {
    for done in 1..TRIES {
        let answer = attempt().await?;
        let Some(least) = patience(&answer) else { return Ok(answer) };
        drop(answer);
        tokio::time::sleep(pause(done, least)).await;
    }
    attempt().await
}

#[allow(deprecated, reason = "ring is linked in for hashing, and a second provider is large")]
pub(super) fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn install_tls() {
    // It fails only when it was done before.
    let _ = tls_provider().install_default();
}

/// tokio panics if it cannot start a thread, so one is tried first.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let _ = std::thread::Builder::new().spawn(|| ()).map_err(crate::parallel::no_thread)?.join();
    Ok(tokio::runtime::Runtime::new()?)
}

/// As `Http`, for code that runs on tokio. It adds no login.
pub fn async_client(timeout: Duration) -> Result<reqwest::ClientBuilder> {
    install_tls();
    let builder = reqwest::Client::builder().user_agent(USER_AGENT).referer(false);
    let builder = builder.no_gzip().no_zstd().no_deflate().tls_certs_merge(roots::for_client()?);
    Ok(builder.connect_timeout(timeout).read_timeout(timeout))
}

/// A client that starts no thread and reads no certificate until its first request.
pub struct Http {
    client: OnceLock<Result<Client>>,
    timeout: Duration,
    uses_netrc: bool,
}

impl Http {
    pub fn new(timeout: Duration) -> Self {
        Self { client: OnceLock::new(), timeout, uses_netrc: true }
    }

    /// A client that sends none of the user's logins.
    pub fn anonymous(timeout: Duration) -> Self {
        Self { uses_netrc: false, ..Self::new(timeout) }
    }

    /// reqwest drops the credentials when a redirect leaves the host.
    pub fn request(
        &self,
        method: Method,
        url: &Url,
        token: Option<&str>,
    ) -> Result<RequestBuilder> {
        let client = self.client.get_or_init(|| {
            install_tls();
            let builder = Client::builder().user_agent(USER_AGENT).referer(false);
            let builder = builder.no_gzip().no_zstd().no_deflate();
            let builder = builder.tls_certs_merge(roots::for_client()?);
            Ok(builder.timeout(self.timeout).connect_timeout(self.timeout).build()?)
        });
        let request = client.as_ref().map_err(Clone::clone)?.request(method, url.clone());
        if let Some(token) = token.filter(|_| url.username().is_empty()) {
            return Ok(request.bearer_auth(token.trim()));
        }
        let host = url.host_str().filter(|_| self.uses_netrc && Login::in_address(url).is_none());
        Ok(match host.and_then(netrc::credentials) {
            Some((login, password)) => request.basic_auth(login, Some(password)),
            None => request,
        })
    }

    pub fn get_text(&self, url: &Url, accept: &str) -> Result<(Url, String)> {
        retrying(TRIES, || {
            let request = self.request(Method::GET, url, None)?.header(header::ACCEPT, accept);
            let response = successful(send(request.header(header::ACCEPT_ENCODING, "gzip"))?)?;
            let reached = response.url().clone();
            // The client leaves downloads as they come, since a `.tar.gz` is often labelled so.
            let page: Box<dyn Read> = match header_text(&response, header::CONTENT_ENCODING) {
                Some("gzip" | "x-gzip") => Box::new(flate2::read::MultiGzDecoder::new(response)),
                _ => Box::new(response),
            };
            let mut body = Vec::new();
            page.take(256 << 20).read_to_end(&mut body).map_err(Failure::passing)?;
            Ok((reached, crate::text::decode(&body)))
        })
    }
}

pub fn send(request: RequestBuilder) -> Result<Response, Failure> {
    request.send().map_err(|cause| {
        let lasting = cause.is_redirect() || cause.is_builder();
        let error = Error::from(cause.without_url());
        if matches!(error.find(), Some(rustls::Error::InvalidCertificate(_))) {
            error
                .hint("if a private CA signs for this server, name its PEM file in `SSL_CERT_FILE`")
                .into()
        } else if lasting || error.is_refused() {
            error.into()
        } else {
            Failure::passing(error)
        }
    })
}

/// A response that is not a success.
#[derive(Debug)]
struct Answered(StatusCode);

impl std::fmt::Display for Answered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the server answered {}", self.0)
    }
}

impl std::error::Error for Answered {}

/// The server's answer, if that is what caused `error`.
pub fn status(error: &Error) -> Option<StatusCode> {
    let ours = error.find::<Answered>().map(|answered| answered.0);
    ours.or_else(|| error.find::<reqwest::Error>()?.status())
}

pub fn successful(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    let error = Error::from(Answered(status));
    match status {
        _ if status.is_success() => Ok(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Err(error.hint("if the server needs a login, put it in `~/.netrc`").into())
        }
        _ => Err(Failure { error, retry_after: patience(status, response.headers()) }),
    }
}

pub fn header_text(response: &Response, name: header::HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where in the file a response's body starts: servers are free to ignore `Range`.
pub fn body_start(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = header_text(response, header::CONTENT_RANGE)?;
    range.trim_start_matches(|c: char| !c.is_ascii_digit()).split('-').next()?.parse().ok()
}

/// An address without its login, query or channel token, for messages and records.
pub fn shown(address: &str) -> String {
    Redacted::new(address).to_string()
}
