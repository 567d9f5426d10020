//! Getting one pinned file from one address, however often the connection breaks.

use std::io::{self, Read, Seek, Write};
use std::path::Path;

use mlstore_store::{Digest, files};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::http::{self, Failure, Http, TRIES};
use super::shared_folder;
use crate::error::{Error, Result};
use crate::model::Download;
use crate::report::Task;

/// Whoever may enter the downloads folder may read its files, whatever the umask was.
pub const FILE_MODE: u32 = 0o644;
/// Stops a server that never ends, when no size is pinned.
pub const MAX_BYTES: u64 = 64 << 30;

pub struct Transfer<'a> {
    http: &'a Http,
    download: &'a Download,
    task: Option<&'a dyn Task>,
    /// How far into the file the progress bar has counted.
    counted: u64,
    has_total: bool,
}

impl<'a> Transfer<'a> {
    pub fn new(http: &'a Http, download: &'a Download, task: Option<&'a dyn Task>) -> Self {
        Self { http, download, task, counted: 0, has_total: download.size.is_some() }
    }

    /// The file appears at `path` only once it has its hash.
    pub fn save(&mut self, url: &Url, path: &Path) -> Result<()> {
        let part = path.with_extension("part");
        if shared_folder::is_another_users(&part) {
            // The caller holds the lock, so it was given up. A sticky folder keeps it all the same.
            let _ = files::remove(&part);
        }
        let part = shared_folder::own_name(part);
        let outcome = self.fill(url, &part).and_then(|()| Ok(fs_err::rename(&part, path)?));
        if std::fs::metadata(&part).is_ok_and(|found| found.len() == 0) {
            files::remove(&part)?;
        }
        outcome
    }

    /// What arrived before a connection broke stays in `part`. Wrong bytes do not.
    fn fill(&mut self, url: &Url, part: &Path) -> Result<()> {
        let mut file = files::writable().open(part)?;
        files::set_mode(part, FILE_MODE)?;
        let mut is_resumed = file.metadata()?.len() > 0;
        let mut started_over = false;
        loop {
            let before = file.metadata()?.len();
            let mut attempts = 0;
            let outcome = http::retrying(TRIES, || {
                attempts += 1;
                self.append(url, &mut file)
            });
            is_resumed |= attempts > 1;
            match outcome {
                // A connection that keeps breaking still gets there.
                Err(error)
                    if !error.is_local()
                        && attempts == TRIES
                        && file.metadata()?.len() > before =>
                {
                    continue;
                }
                outcome => outcome?,
            }
            let found = Digest::of_file(part)?;
            if found == self.download.sha256 {
                return Ok(());
            }
            let error = self.mismatch(&found, &mut file);
            file.set_len(0)?;
            // The fault may come from resuming, so the file gets one more try from its start.
            if !is_resumed || std::mem::replace(&mut started_over, true) {
                return Err(error);
            }
        }
    }

    fn mismatch(&self, found: &Digest, file: &mut fs_err::File) -> Error {
        let mut start = Vec::new();
        let _ = file.rewind().and_then(|()| file.take(512).read_to_end(&mut start));
        let is_page = String::from_utf8_lossy(&start).to_lowercase().contains("<html");
        let expected = self.download.sha256;
        Error::new(format!("wrong SHA-256\n    expected {expected}\n    got      {found}")).hint(
            match is_page {
                true => "the server sent a web page, perhaps a login, in place of the file",
                false => "if the file was meant to change, put the new hash in the manifest",
            },
        )
    }

    fn append(&mut self, url: &Url, file: &mut fs_err::File) -> Result<(), Failure> {
        let have = file.metadata()?.len();
        let (mut body, start): (Box<dyn Read>, _) = if url.scheme() == "file" {
            let path = url.to_file_path().map_err(|()| Error::new("it is not a local path"))?;
            (Box::new(fs_err::File::open(path).map_err(Error::new)?), 0)
        } else {
            let mut request = self.http.request(Method::GET, url, None)?;
            if have > 0 {
                request = request.header(header::RANGE, format!("bytes={have}-"));
            }
            let response = http::send(request.header(header::ACCEPT_ENCODING, "identity"))?;
            if have > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
                return Ok(());
            }
            let response = http::successful(response)?;
            let Some(start) = http::body_start(&response).filter(|start| *start <= have) else {
                file.set_len(0)?;
                return Err(Failure::passing(Error::new(
                    "the server sent another range than was asked for",
                )));
            };
            if let (Some(task), Some(length), false) =
                (self.task, response.content_length(), self.has_total)
            {
                task.grow(start + length);
                self.has_total = true;
            }
            (Box::new(response), start)
        };
        // Without ranges the file starts over; its length still shows how far any attempt got.
        let mut position = file.seek(io::SeekFrom::Start(start))?;
        let mut buffer = vec![0; 1 << 17];
        while position <= self.download.size.unwrap_or(MAX_BYTES) {
            let read = body.read(&mut buffer).map_err(Failure::passing)?;
            if read == 0 {
                break;
            }
            file.write_all(&buffer[..read])?;
            position += read as u64;
            self.task.inspect(|task| task.advance(position.saturating_sub(self.counted)));
            self.counted = self.counted.max(position);
        }
        Ok(file.set_len(position)?)
    }
}
