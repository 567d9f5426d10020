//! A cache behind HTTP: any static server to read, `mlstore cache serve` to write as well.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::contract::{Answer, Backend, Content, Object, ObjectKind, Query};
use crate::error::{Error, Result, WithContext};
use crate::net::http::{self, Failure, Http};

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

    /// Sends neither a token nor a login from `~/.netrc`.
    pub fn anonymous(base: Url, timeout: Duration) -> Self {
        Self { base, token: None, http: Http::anonymous(timeout), timeout }
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        self.http.request(method, &url, self.token.as_deref())
    }

    /// Gives the response if it is a success, or has one of the `expected` statuses.
    fn send(
        &self,
        method: Method,
        path: &str,
        expected: &[u16],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        http::retrying(3, || match http::send(complete(self.request(method.clone(), path)?))? {
            response if expected.contains(&response.status().as_u16()) => Ok(response),
            response => explain(response, &method),
        })
    }
}

fn bad_login(status: StatusCode) -> Error {
    Error::new(format!("the server answered {status}"))
        .hint("the token in `MLSTORE_CACHE_TOKEN`, or the login in `~/.netrc`, is missing or wrong")
}

fn explain(response: Response, method: &Method) -> Result<Response, Failure> {
    let status = response.status();
    let error = Error::new(format!("the server answered {status}"));
    match status.as_u16() {
        401 | 403 => Err(bad_login(status).into()),
        507 => Err(error
            .hint("the cache's disk is full: free some space with `mlstore cache gc URL`")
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
    fn read(&self, query: &Query) -> Result<Answer<Content>, Failure> {
        let mut request = self
            .request(Method::GET, &query.kind.path(query.name))?
            .header(header::ACCEPT_ENCODING, "identity");
        if let Some(range) = &query.range {
            request =
                request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        if let Some(time) = query.time_limit {
            request = request.timeout(time);
        }
        let response = http::send(request)?;
        let response = match response.status().as_u16() {
            404 | 410 | 416 => return Ok(Answer::Missing),
            403 => return Ok(Answer::Forbidden(bad_login(response.status()))),
            _ => explain(response, &Method::GET)?,
        };
        let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let ignores_range = query.range.is_some() && !is_partial;
        let start = query.range.as_ref().map_or(0, |range| range.start);
        if !ignores_range && http::body_start(&response) != Some(start) {
            return Err(Error::new("the server sent another range than was asked for").into());
        }
        Ok(Answer::Found(Content { bytes: Box::new(response), ignores_range }))
    }

    fn write(&self, kind: ObjectKind, name: &str, bytes: Bytes) -> Result<bool> {
        let time = self.timeout + Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_A_SECOND);
        let response = self.send(Method::PUT, &kind.path(name), &[409], |request| {
            request.timeout(time).body(bytes.clone())
        })?;
        Ok(response.status().is_success())
    }

    fn list(&self, kind: ObjectKind) -> Result<Vec<Object>> {
        let response =
            self.send(Method::GET, kind.path("").trim_end_matches('/'), &[], |request| request)?;
        serde_json::from_reader(std::io::BufReader::new(response))
            .context(|| "it is not mlstore's cache server, so it cannot list its files")
    }

    fn delete(&self, kind: ObjectKind, name: &str) -> Result<()> {
        self.send(Method::DELETE, &kind.path(name), &[], |request| request).map(drop)
    }
}
