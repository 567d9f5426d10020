//! Types for the answers of S3 that `object_store` reports in words only.

use std::fmt;

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use reqwest::StatusCode;

use crate::net::http;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NoSuchBucket,
    /// The file ends before the range that was asked for.
    InvalidRange,
    /// It has said "try again" too often.
    Busy(StatusCode),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy(status) => write!(f, "the server answered {status}"),
            _ => write!(f, "the server answered {self:?}"),
        }
    }
}

impl std::error::Error for Refusal {}

/// Makes clients whose errors have a `Refusal` among their causes.
#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Service(HttpClient);

impl HttpService for Service {
    fn call<'service: 'future, 'future>(
        &'service self,
        request: HttpRequest,
    ) -> BoxFuture<'future, Result<HttpResponse, HttpError>> {
        let refuse = |refusal| Err(HttpError::new(HttpErrorKind::Unknown, refusal));
        Box::pin(async move {
            let patience =
                |answer: &HttpResponse| http::patience(answer.status(), answer.headers());
            let response =
                http::retrying_async(|| self.0.execute(request.clone()), patience).await?;
            match response.status() {
                // As an answer, `object_store` would try it all again by rules of its own.
                status if patience(&response).is_some() => refuse(Refusal::Busy(status)),
                StatusCode::RANGE_NOT_SATISFIABLE => refuse(Refusal::InvalidRange),
                StatusCode::NOT_FOUND => {
                    // Only the protocol's error code tells a missing bucket from a missing key.
                    let (head, body) = response.into_parts();
                    let body = body.bytes().await?;
                    if memchr::memmem::find(&body, b"<Code>NoSuchBucket</Code>").is_some() {
                        return refuse(Refusal::NoSuchBucket);
                    }
                    Ok(HttpResponse::from_parts(head, body.into()))
                }
                _ => Ok(response),
            }
        })
    }
}
