//! A cache behind HTTP: any static server to read, `mlstore cache serve` to write as well.

use std::io::Read;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::{Backend, Content, LOOKUP_TIME, Object, Shelf};
use crate::error::{Context, Error, Result, bail};
use crate::fetch::http::{self, Failure, Http};

/// An upload gets the usual time, and more as if it went at this rate.
const SLOWEST_BYTES_A_SECOND: u64 = 10_000;

pub struct Web {
    base: Url,
    token: Option<String>,
    http: Http,
    timeout: Duration,
}

impl Web {
    pub fn new(base: Url, token: Option<String>, timeout: Duration) -> Self {
        Self { base, token, http: Http::new(timeout), timeout }
    }

    /// Gives the response if it is a success, or has one of the `expected` statuses.
    fn send(
        &self,
        method: Method,
        path: &str,
        expected: &[u16],
        dress: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let (mut url, started) = (self.base.clone(), Instant::now());
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        let is_lookup = method == Method::GET && path.starts_with(&Shelf::Records.path(""));
        let attempt = || {
            let mut request =
                dress(self.http.request(method.clone(), &url, self.token.as_deref())?);
            if is_lookup {
                request = request.timeout(LOOKUP_TIME.min(self.timeout));
            }
            match http::send(request)? {
                response if expected.contains(&response.status().as_u16()) => Ok(response),
                response => explain(response, &method),
            }
        };
        http::retrying(3, || {
            attempt().map_err(|failure| {
                let is_in_time = |pause: &Duration| {
                    !is_lookup || started.elapsed() + *pause < LOOKUP_TIME.min(self.timeout)
                };
                Failure { retry_after: failure.retry_after.filter(is_in_time), ..failure }
            })
        })
    }
}

fn explain(response: Response, method: &Method) -> Result<Response, Failure> {
    let status = response.status();
    let error = Error::new(format!("the server answered {status}"));
    match status.as_u16() {
        401 | 403 => Err(error
            .hint("the token in `MLSTORE_CACHE_TOKEN`, or the login in `~/.netrc`, is missing or wrong")
            .into()),
        404 | 405 | 501 if method != Method::GET => Err(error
            .hint("a static web server is for reading: push to the folder that it serves")
            .into()),
        400 | 413 | 422 => {
            let reason = std::io::read_to_string(response.take(500)).unwrap_or_default();
            Err(Error::new(format!("the server answered {status}: {}", reason.trim())).into())
        }
        _ => http::successful(response),
    }
}

impl Backend for Web {
    fn read(&self, shelf: Shelf, name: &str, range: Option<Range<u64>>) -> Result<Option<Content>> {
        let response = self.send(Method::GET, &shelf.path(name), &[404, 410], |request| {
            let request = request.header(header::ACCEPT_ENCODING, "identity");
            range.iter().fold(request, |request, range| {
                request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1))
            })
        })?;
        let ignores_range = range.is_some() && response.status() != StatusCode::PARTIAL_CONTENT;
        if !response.status().is_success() {
            return Ok(None);
        } else if !ignores_range
            && http::body_start(&response) != Some(range.map_or(0, |range| range.start))
        {
            bail!("the server sent another range than was asked for");
        }
        Ok(Some(Content { bytes: Box::new(response), ignores_range }))
    }

    fn write(&self, shelf: Shelf, name: &str, bytes: Bytes) -> Result<bool> {
        let time = self.timeout + Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let response = self.send(Method::PUT, &shelf.path(name), &[409], |request| {
            request.timeout(time).body(bytes.clone())
        })?;
        Ok(response.status().is_success())
    }

    fn list(&self, shelf: Shelf) -> Result<Vec<Object>> {
        let response =
            self.send(Method::GET, shelf.path("").trim_end_matches('/'), &[], |request| request)?;
        serde_json::from_reader(std::io::BufReader::new(response))
            .context(|| "it is no `mlstore cache serve`, so it cannot list its files")
    }

    fn delete(&self, shelf: Shelf, name: &str) -> Result<()> {
        self.send(Method::DELETE, &shelf.path(name), &[], |request| request).map(drop)
    }
}
