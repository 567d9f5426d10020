//! `cache serve`: a folder cache over HTTP, with tokens, and checks on what is uploaded.

mod page;
mod routes;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::Engine;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mlstore_store::Digest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::PublicKey;
use crate::error::Result;
use crate::report::Reporter;

const HEADER_TIME: Duration = Duration::from_secs(10);
/// Frees the connection of a client that stopped reading.
const CONNECTION_TIME: Duration = Duration::from_secs(3600);

pub struct Access {
    /// Without it, nobody can write.
    pub write_token: Option<String>,
    /// Without it, anybody can read.
    pub read_token: Option<String>,
    /// If there are any, a record must be signed by one of them.
    pub signers: Vec<PublicKey>,
}

impl Access {
    fn may_write(&self, headers: &HeaderMap) -> bool {
        shows(headers, self.write_token.as_deref())
    }

    fn may_read(&self, headers: &HeaderMap) -> bool {
        self.read_token.is_none()
            || shows(headers, self.read_token.as_deref())
            || self.may_write(headers)
    }
}

/// A browser, or `~/.netrc`, gives the token as the password of any user.
fn shows(headers: &HeaderMap, token: Option<&str>) -> bool {
    let given = || match headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.to_string()),
        (_, login) => {
            let login =
                String::from_utf8(base64::engine::general_purpose::STANDARD.decode(login).ok()?)
                    .ok()?;
            Some(login.split_once(':')?.1.into())
        }
    };
    // Comparing hashes takes a time that says nothing about the token.
    token.zip(given()).is_some_and(|(token, given)| Digest::of(token) == Digest::of(given))
}

/// Returns only if it cannot start.
pub fn serve(
    folder: PathBuf,
    listener: TcpListener,
    access: Access,
    reporter: &dyn Reporter,
) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    // With the usual limit, a few hundred idle clients would lock the others out.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(limit.maximum.unwrap_or(10_240).min(65_536)), ..limit },
    );
    listener.set_nonblocking(true)?;
    let (log, failures) = mpsc::channel();
    let server = routes::Server::new(folder, access, log);
    server.clear_drafts();
    std::thread::scope(|scope| {
        scope.spawn(move || failures.iter().for_each(|message| reporter.warn(&message)));
        accept(listener, routes::router(Arc::new(server)))
    })
}

fn accept(listener: TcpListener, router: axum::Router) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
            let connection = builder
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            tokio::spawn(tokio::time::timeout(CONNECTION_TIME, connection));
        }
    })
}
