//! The HTTP client that rattler asks conda channels with.

use std::time::Duration;

use axum::http::Extensions;
use reqwest::header::AUTHORIZATION;
use reqwest::{Request, Response, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use url::Url;

use crate::error::Result;
use crate::net::Login;
use crate::net::http;

/// It sends the logins in `channels`, and those of `~/.netrc`. So rattler, which writes addresses
/// into its cache and its messages, can be given addresses without them.
pub fn channel_client(channels: Vec<Url>, timeout: Duration) -> Result<ClientWithMiddleware> {
    let client = http::async_client(timeout)?.build()?;
    Ok(ClientBuilder::new(client).with(AddLogin { channels }).build())
}

struct AddLogin {
    channels: Vec<Url>,
}

#[async_trait::async_trait]
impl Middleware for AddLogin {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let channel = Login::closest(&self.channels, request.url()).unwrap_or(request.url());
        if let Some(value) = Login::for_address(channel).and_then(|login| login.header()) {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        // A bucket answers 403 for a file that it lacks. Every channel has this one.
        let may_be_missing = !request.url().path().ends_with("/noarch/repodata.json");
        let attempt = || {
            let (request, next, mut extensions) =
                (request.try_clone(), next.clone(), extensions.clone());
            async move {
                let request = request.ok_or_else(|| std::io::Error::other("a request has a body"));
                next.run(request.map_err(reqwest_middleware::Error::middleware)?, &mut extensions)
                    .await
            }
        };
        let patience = |answer: &Response| http::patience(answer.status(), answer.headers());
        let response = http::retrying_async(attempt, patience).await?;
        if response.status() != StatusCode::FORBIDDEN || !may_be_missing {
            return Ok(response);
        }
        let mut missing = axum::http::Response::new("");
        *missing.status_mut() = StatusCode::NOT_FOUND;
        Ok(missing.into())
    }
}
