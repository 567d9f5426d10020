use std::collections::HashMap;
use std::io::SeekFrom;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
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

use super::{Access, page};
use crate::cache::Cache;
use crate::cache::backend::{Backend, Folder, Shelf};
use crate::cache::signed::Signed;
use crate::error::{Error, Result, bail};

/// How long an upload may stay silent.
const BODY_TIME: Duration = Duration::from_secs(30);
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'";

pub struct Server {
    folder: Folder,
    cache: Cache,
    access: Access,
}

impl Server {
    pub fn new(folder: PathBuf, access: Access) -> Self {
        Self { cache: Cache::in_folder(&folder), folder: Folder(folder), access }
    }

    fn check_record(&self, bytes: &[u8], key: &Digest) -> Result<()> {
        let signed = Signed::decode(bytes, key)?;
        if !self.access.signers.is_empty() && !self.access.signers.contains(&signed.signer) {
            bail!("this cache takes no records signed by {}", signed.signer);
        } else if let Some(pack) = self
            .cache
            .index(&signed)?
            .packs
            .iter()
            .find(|pack| !self.folder.path(Shelf::Packs, &pack.to_string()).exists())
        {
            bail!("the pack {pack} must be uploaded first");
        }
        Ok(())
    }
}

type Shared = State<Arc<Server>>;
type Answer = Result<Response, Refusal>;

struct Refusal(StatusCode, String);

impl<E: Into<Error>> From<E> for Refusal {
    /// The cause would show the server's paths.
    fn from(error: E) -> Self {
        let kind = error.into().io_kind().unwrap_or(std::io::ErrorKind::Other);
        let status = if kind == std::io::ErrorKind::NotFound {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self(status, kind.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/", get(front))
        .route("/v1/{shelf}", get(list))
        .route("/v1/{shelf}/{name}", get(read).put(write).delete(delete))
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .route("/health", get(health))
        .with_state(server)
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let (access, headers) = (&server.access, request.headers());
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
    if server.folder.0.is_dir() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the folder is gone\n")
    }
}

async fn front(State(server): Shared, Query(query): Query<HashMap<String, String>>) -> Answer {
    let html =
        block_in_place(|| page::render(&server.cache, query.get("q").map_or("", String::as_str)))?;
    Ok(([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(html)).into_response())
}

async fn list(State(server): Shared, Path(shelf): Path<Shelf>) -> Answer {
    let mut objects = block_in_place(|| server.folder.list(shelf))?;
    objects.retain(|object| shelf.accepts(&object.name));
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(&objects)?)
        .into_response())
}

fn checked(shelf: Shelf, name: &str) -> Result<(), Refusal> {
    shelf
        .accepts(name)
        .then_some(())
        .ok_or(Refusal(StatusCode::BAD_REQUEST, "no file of a cache has such a name".into()))
}

async fn read(
    State(server): Shared,
    Path((shelf, name)): Path<(Shelf, String)>,
    headers: HeaderMap,
) -> Answer {
    checked(shelf, &name)?;
    let mut file = tokio::fs::File::open(server.folder.path(shelf, &name)).await?;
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
            return Err(Refusal(StatusCode::RANGE_NOT_SATISFIABLE, "the file is shorter".into()));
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
    Path((shelf, name)): Path<(Shelf, String)>,
    body: Body,
) -> Answer {
    checked(shelf, &name)?;
    let too_large = || {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("such a file has {} bytes at most", shelf.max_bytes()),
        )
    };
    if axum::body::HttpBody::size_hint(&body).lower() > shelf.max_bytes() {
        return Err(too_large());
    }
    let draft = block_in_place(|| server.folder.draft(shelf))?;
    let (mut file, mut chunks) =
        (tokio::fs::File::from_std(draft.reopen()?), body.into_data_stream());
    let (mut hasher, mut size) = (Hasher::default(), 0);
    let stalled = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the upload stalled".into());
    while let Some(chunk) =
        tokio::time::timeout(BODY_TIME, chunks.next()).await.map_err(stalled)?.transpose()?
    {
        size += chunk.len() as u64;
        if size > shelf.max_bytes() {
            return Err(too_large());
        }
        hasher.update(&chunk);
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    block_in_place(|| {
        let wrong = |reason: String| Refusal(StatusCode::UNPROCESSABLE_ENTITY, reason);
        if shelf.is_hashed() && hasher.finish().to_string() != name {
            return Err(wrong("the file's hash is not its name".into()));
        } else if shelf == Shelf::Records {
            server
                .check_record(&fs_err::read(draft.path())?, &name.parse()?)
                .map_err(|error| wrong(error.to_string()))?;
        }
        Ok(if server.folder.publish(shelf, &name, draft)? {
            StatusCode::CREATED
        } else {
            StatusCode::CONFLICT
        }
        .into_response())
    })
}

async fn delete(State(server): Shared, Path((shelf, name)): Path<(Shelf, String)>) -> Answer {
    checked(shelf, &name)?;
    block_in_place(|| server.folder.delete(shelf, &name))?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
