//! `cache serve`: a folder cache over HTTP, with tokens, and checks on what is uploaded.

mod auth;
mod page;
mod routes;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use auth::Access;

use crate::error::Result;
use crate::report::Reporter;

const HEADER_TIME: Duration = Duration::from_secs(10);
/// Frees the connection of a client that stopped reading.
const CONNECTION_TIME: Duration = Duration::from_secs(3600);

/// Returns only if it cannot start.
pub fn serve(
    folder: PathBuf,
    listener: TcpListener,
    access: Access,
    reporter: &dyn Reporter,
) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    // With the usual limit, a few hundred idle clients would lock the others out.
    let current = Some(limit.maximum.unwrap_or(10_240).min(65_536));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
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
