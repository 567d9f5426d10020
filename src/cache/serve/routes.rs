//! What the server answers on each route.

use std::collections::HashMap;
use std::io::{ErrorKind, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use futures::StreamExt;
use mlstore_store::{Digest, Hasher};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::task::block_in_place;
use tokio_util::io::ReaderStream;

use super::auth::Access;
use super::page::Page;
use crate::cache::access::Cache;
use crate::cache::backend::{Backend, Folder, ObjectKind};
use crate::cache::lease::Role;
use crate::cache::signed::Signed;
use crate::error::{Error, Result, bail};

/// How long an upload may stay silent.
const BODY_TIME: Duration = Duration::from_secs(30);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'";

pub struct Server {
    folder: Folder,
    cache: Cache,
    access: Access,
    /// Readers queue for it without a thread, so one who leaves costs nothing.
    page: Arc<tokio::sync::Mutex<Page>>,
    /// Takes the failures that the operator should see.
    log: mpsc::Sender<String>,
}

impl Server {
    pub fn new(folder: PathBuf, access: Access, log: mpsc::Sender<String>) -> Self {
        let cache = Cache::in_folder(&folder);
        Self { cache, folder: Folder::new(folder), access, page: Arc::default(), log }
    }

    pub fn clear_drafts(&self) {
        if let Err(error) = self.folder.clear_drafts() {
            self.warn(format!("cannot clear unfinished uploads: {error}"));
        }
    }

    fn warn(&self, message: String) {
        // The receiver lasts as long as the server.
        let _ = self.log.send(message);
    }

    fn check_record(&self, bytes: &[u8], key: &Digest) -> Result<()> {
        let signed = Signed::decode(bytes, key)?;
        if !self.access.signers.is_empty() && !self.access.signers.contains(&signed.signer) {
            bail!("this cache takes no records signed by {}", signed.signer);
        }
        let packs = self.cache.index(&signed)?.packs;
        let path = |pack: &Digest| self.folder.path(ObjectKind::Packs, &pack.to_string());
        if let Some(pack) = packs.iter().find(|pack| !path(pack).exists()) {
            bail!("the pack {pack} must be uploaded first");
        }
        Ok(())
    }
}

type Shared = State<Arc<Server>>;
type Answer = Result<Response, Refusal>;

enum Refusal {
    /// The request is at fault, for this reason.
    Request(StatusCode, String),
    Failure(Error),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = match self {
            Self::Request(status, reason) => return (status, reason + "\n").into_response(),
            Self::Failure(error) => error,
        };
        let kind = error.io_kind().unwrap_or(ErrorKind::Other);
        let status = match kind {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        // The cause would show the server's paths, so only `log_failures` gets it.
        (status, axum::Extension(error), format!("{kind}\n")).into_response()
    }
}

async fn log_failures(State(server): Shared, request: Request, next: Next) -> Response {
    let asked = format!("{} {}", request.method(), request.uri().path());
    let response = next.run(request).await;
    if response.status().is_server_error()
        && let Some(error) = response.extensions().get::<Error>()
    {
        server.warn(format!("{asked}: {error}"));
    }
    response
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/", get(front))
        .route("/v1/{kind}", get(list))
        .route("/v1/{kind}/{name}", get(read).put(write).delete(delete))
        .layer(middleware::from_fn_with_state(server.clone(), log_failures))
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .route("/health", get(health))
        .with_state(server)
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let access = &server.access;
    let headers = request.headers();
    if matches!(*request.method(), Method::GET | Method::HEAD) && access.may_read(headers)
        || access.may_write(headers)
    {
        return next.run(request).await;
    }
    (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, "Basic realm=\"mlstore\"")],
        "this needs a token\n",
    )
        .into_response()
}

async fn health(State(server): Shared) -> (StatusCode, &'static str) {
    if server.folder.top.is_dir() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the folder is gone\n")
    }
}

async fn front(State(server): Shared, Query(query): Query<HashMap<String, String>>) -> Answer {
    let mut page = server.page.clone().lock_owned().await;
    let render = move || page.render(&server.folder, query.get("q").map_or("", String::as_str));
    let html = tokio::task::spawn_blocking(render).await??;
    Ok(([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(html)).into_response())
}

async fn list(State(server): Shared, Path(kind): Path<ObjectKind>) -> Answer {
    let objects = block_in_place(|| server.folder.list(kind))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(&objects)?)
        .into_response())
}

fn checked(kind: ObjectKind, name: &str) -> Result<(), Refusal> {
    kind.accepts(name).then_some(()).ok_or(Refusal::Request(
        StatusCode::BAD_REQUEST,
        "no file of a cache has such a name".into(),
    ))
}

async fn read(
    State(server): Shared,
    Path((kind, name)): Path<(ObjectKind, String)>,
    headers: HeaderMap,
) -> Answer {
    checked(kind, &name)?;
    let mut file = tokio::fs::File::open(server.folder.path(kind, &name)).await?;
    let size = file.metadata().await?.len();
    let asked = || {
        let (first, last) =
            headers.get(header::RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
        Some((
            first.parse::<u64>().ok()?,
            if last.is_empty() {
                size
            } else {
                last.parse::<u64>().ok()?.saturating_add(1).min(size)
            },
        ))
    };
    let response = Response::builder()
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::ACCEPT_RANGES, "bytes");
    let (response, start, end) = match asked() {
        None => (response, 0, size),
        Some((start, end)) if start >= end => {
            return Err(Refusal::Request(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "the file is shorter".into(),
            ));
        }
        Some((start, end)) => {
            let range = format!("bytes {start}-{}/{size}", end - 1);
            (
                response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, range),
                start,
                end,
            )
        }
    };
    file.seek(SeekFrom::Start(start)).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(file.take(end - start), 1 << 17));
    Ok(response.header(header::CONTENT_LENGTH, end - start).body(body)?)
}

async fn write(
    State(server): Shared,
    Path((kind, name)): Path<(ObjectKind, String)>,
    body: Body,
) -> Answer {
    checked(kind, &name)?;
    if axum::body::HttpBody::size_hint(&body).lower() > kind.max_bytes() {
        return Err(too_large(kind));
    }
    let mut chunks = body.into_data_stream();
    let answer = receive(&server, kind, &name, &mut chunks).await;
    if matches!(answer, Err(Refusal::Failure(_))) {
        // A client that is still sending would see a broken connection in place of the reason.
        let rest = async { while let Some(Ok(_)) = chunks.next().await {} };
        let _ = tokio::time::timeout(BODY_TIME, rest).await;
    }
    answer
}

fn too_large(kind: ObjectKind) -> Refusal {
    let reason = format!("such a file has {} bytes at most", kind.max_bytes());
    Refusal::Request(StatusCode::PAYLOAD_TOO_LARGE, reason)
}

async fn receive(
    server: &Server,
    kind: ObjectKind,
    name: &str,
    chunks: &mut BodyDataStream,
) -> Answer {
    let draft = block_in_place(|| server.folder.draft(kind))?;
    let mut file = tokio::fs::File::from_std(draft.as_file().try_clone()?);
    let mut hasher = Hasher::default();
    let mut size = 0;
    let stalled = |_| Refusal::Request(StatusCode::REQUEST_TIMEOUT, "the upload stalled".into());
    while let Some(chunk) =
        tokio::time::timeout(BODY_TIME, chunks.next()).await.map_err(stalled)?.transpose()?
    {
        size += chunk.len() as u64;
        if size > kind.max_bytes() {
            return Err(too_large(kind));
        }
        hasher.update(&chunk);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    block_in_place(|| {
        let wrong = |reason: String| Refusal::Request(StatusCode::UNPROCESSABLE_ENTITY, reason);
        if kind.is_hashed() && hasher.finish().to_string() != name {
            return Err(wrong("the file's hash is not its name".into()));
        } else if kind == ObjectKind::Records {
            server
                .check_record(&fs_err::read(draft.path())?, &name.parse()?)
                .map_err(|error| wrong(error.to_string()))?;
        }
        Ok(if server.folder.publish(kind, name, draft)? {
            StatusCode::CREATED
        } else {
            StatusCode::CONFLICT
        }
        .into_response())
    })
}

async fn delete(State(server): Shared, Path((kind, name)): Path<(ObjectKind, String)>) -> Answer {
    checked(kind, &name)?;
    block_in_place(|| server.folder.delete(kind, &name))?;
    // `cache gc` cannot see drafts from afar, so they are cleared as it gives up its lease.
    if kind == ObjectKind::Leases && name.starts_with(&format!("{:?}", Role::Gc)) {
        block_in_place(|| server.clear_drafts());
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
