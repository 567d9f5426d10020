//! HTTP as real servers speak it, with credentials kept out of messages.

use std::io::{ErrorKind, Read};
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::login::Login;
use super::netrc;
use super::redacted::Redacted;
use crate::error::{Error, Result};

pub const USER_AGENT: &str = concat!("mlstore/", env!("CARGO_PKG_VERSION"));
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

/// Calls `attempt` up to `tries` times, with growing pauses.
pub fn retrying<T>(tries: u32, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut done = 0;
    loop {
        done += 1;
        match attempt() {
            Err(Failure { retry_after: Some(pause), error }) if done < tries => {
                let shortest = Duration::from_millis(100 << done.min(6));
                let pause = pause.clamp(shortest, LONGEST_PAUSE);
                tracing::debug!("try {done} of {tries} failed, the next is in {pause:?}: {error}");
                std::thread::sleep(pause);
            }
            outcome => return outcome.map_err(|failure| failure.error),
        }
    }
}

#[allow(deprecated, reason = "ring is linked in for hashing, and a second provider is large")]
pub fn install_tls() {
    // It fails only when it was done before.
    let _ = rustls::crypto::ring::default_provider().install_default();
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
            let builder =
                Client::builder().user_agent(USER_AGENT).referer(false).no_gzip().no_zstd();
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
        retrying(4, || {
            let request = self.request(Method::GET, url, None)?.header(header::ACCEPT, accept);
            let response = successful(send(request)?)?;
            let reached = response.url().clone();
            let mut body = Vec::new();
            response.take(256 << 20).read_to_end(&mut body).map_err(Failure::passing)?;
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
        _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
            Err(Failure { error, retry_after: Some(retry_after(&response).unwrap_or_default()) })
        }
        _ => Err(error.into()),
    }
}

pub fn header_text(response: &Response, name: header::HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = header_text(response, header::RETRY_AFTER)?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        time.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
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
