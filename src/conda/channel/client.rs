//! The HTTP client that rattler asks conda channels with.

use std::time::Duration;

use axum::http::Extensions;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use url::Url;

use crate::error::Result;
use crate::net::Login;
use crate::net::http;

/// It sends the logins in `channels`, and those of `~/.netrc`. So rattler, which writes addresses
/// into its cache and its messages, can be given addresses without them.
pub fn channel_client(channels: Vec<Url>, timeout: Duration) -> Result<ClientWithMiddleware> {
    http::install_tls();
    let client = reqwest::Client::builder().user_agent(http::USER_AGENT).no_gzip().no_zstd();
    let client = client.referer(false).connect_timeout(timeout).read_timeout(timeout).build()?;
    Ok(ClientBuilder::new(client).with(AddLogin { channels }).build())
}

struct AddLogin {
    channels: Vec<Url>,
}

impl AddLogin {
    fn header(&self, url: &Url) -> Option<HeaderValue> {
        // Channels on one server may have different logins.
        let on_server = self.channels.iter().filter(|channel| channel.origin() == url.origin());
        let closest = on_server.max_by_key(|channel| {
            url.path().starts_with(channel.path()).then_some(channel.path().len())
        });
        let Login { user, password } = Login::for_address(closest.unwrap_or(url))?;
        let text = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let mut value = HeaderValue::try_from(text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

#[async_trait::async_trait]
impl Middleware for AddLogin {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some(value) = self.header(request.url()) {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        next.run(request, extensions).await
    }
}
