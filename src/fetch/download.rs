//! Verified downloads, kept under their hash.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use mlstore_store::{Digest, Lock, files};
use reqwest::{Method, StatusCode, header};
use url::Url;

use super::http::{self, Failure, Http};
use super::{mirrors, pypi};
use crate::error::{Error, Result};
use crate::manifest::Download;
use crate::parallel::{self, Slots};
use crate::report::{Reporter, Task};
use crate::settings::Settings;
use crate::words;

pub const CONNECTIONS: usize = 8;
const TRIES: u32 = 5;
/// Stops a server that never ends, when no size is pinned.
const MAX_BYTES: u64 = 64 << 30;

/// A place that may have a file whose own addresses fail.
pub trait Spare: Send + Sync {
    fn open(&self, sha256: &Digest) -> Option<Box<dyn Read>>;
}

pub struct Fetcher<'a> {
    spare: Arc<dyn Spare + 'a>,
    pub settings: &'a Settings,
    pub reporter: &'a dyn Reporter,
    pub(super) http: Http,
    connections: Slots,
    pub(super) unpackers: Slots,
}

impl<'a> Fetcher<'a> {
    pub fn new(
        settings: &'a Settings,
        reporter: &'a dyn Reporter,
        spare: Arc<dyn Spare + 'a>,
    ) -> Self {
        let (connections, unpackers) = (Slots::new(CONNECTIONS), Slots::new(parallel::cores()));
        Self {
            spare,
            settings,
            reporter,
            http: Http::new(settings.timeout),
            connections,
            unpackers,
        }
    }

    pub fn path(&self, sha256: &Digest) -> PathBuf {
        self.settings.downloads.join(sha256.to_string())
    }

    pub fn missing<'d>(&self, downloads: &'d [Download]) -> Vec<&'d Download> {
        downloads.iter().filter(|download| !self.path(&download.sha256).exists()).collect()
    }

    pub fn fetch_all(&self, label: &str, downloads: &[Download]) -> Result<Vec<PathBuf>> {
        let task = self.task(label, downloads);
        parallel::map(downloads, CONNECTIONS, |download| self.fetch(download, task.as_deref()))
    }

    /// A progress bar for those of `downloads` that are not here yet.
    pub(super) fn task(&self, label: &str, downloads: &[Download]) -> Option<Box<dyn Task + '_>> {
        let missing = self.missing(downloads);
        let bytes = missing.iter().filter_map(|download| download.size).sum();
        let label = format!("downloading {} for {label}", words::count(missing.len(), "file"));
        (!missing.is_empty() && !self.settings.offline)
            .then(|| self.reporter.start(&label, Some(bytes)))
    }

    /// The file, hashed just now: downloads that were kept can rot too.
    pub fn fetch(&self, download: &Download, task: Option<&dyn Task>) -> Result<PathBuf> {
        let path = self.path(&download.sha256);
        let is_whole = || Digest::of_file(&path).is_ok_and(|found| found == download.sha256);
        if is_whole() {
            // For `gc`, which goes by the last use. A shared folder may be read-only.
            let _ =
                std::fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(path);
        }
        let _lock = self.lock(&download.sha256)?;
        if is_whole() {
            return Ok(path);
        } else if path.exists() {
            self.reporter.warn(&format!("the kept copy of `{}` was damaged", download.name));
            files::remove(&path)?;
        }
        let _connection = self.connections.take();
        let mut transfer =
            Transfer { fetcher: self, download, task, counted: 0, sized: download.size.is_some() };
        let mut failures = Vec::new();
        for address in &download.addresses {
            for (base, rest) in self.candidates(address)? {
                let is_index = address.starts_with("mirror://pypi/");
                match transfer.try_address(&base, &rest, is_index) {
                    Ok(()) => return Ok(path),
                    Err(error) if error.is_local() => return Err(error),
                    Err(error) => {
                        failures.push(error.context(http::shown(&format!("{base}{rest}"))))
                    }
                }
            }
        }
        if self
            .spare
            .open(&download.sha256)
            .is_some_and(|copy| self.take_in(copy, Some(download.sha256)).is_ok())
        {
            self.reporter.note(&format!("took `{}` from a cache", download.name));
            return Ok(path);
        }
        let lines: String = failures.iter().map(|failure| format!("\n  {failure}")).collect();
        let mut hints: Vec<_> = failures.iter().flat_map(Error::hints).collect();
        hints.dedup();
        hints.push("`mlstore fetch --from DIR` takes a copy that you got another way");
        Err(hints
            .iter()
            .fold(Error::new(format!("cannot get `{}`{lines}", download.name)), Error::hint))
    }

    /// Takes in a local file, and gives its hash.
    pub fn adopt(&self, file: &Path) -> Result<Digest> {
        self.take_in(fs_err::File::open(file)?, None)
    }

    /// Takes in a file that is not pinned yet, and gives its hash.
    pub(super) fn adopt_address(&self, url: &Url, expected: Option<Digest>) -> Result<Digest> {
        match (expected.filter(|sha256| self.path(sha256).exists()), url.to_file_path()) {
            (Some(known), _) => Ok(known),
            (_, Ok(path)) if url.scheme() == "file" => {
                self.take_in(fs_err::File::open(path)?, expected)
            }
            _ => http::retrying(TRIES, || {
                let request = self
                    .http
                    .request(Method::GET, url, None)?
                    .header(header::ACCEPT_ENCODING, "identity");
                Ok(self
                    .take_in(http::successful(http::send(request)?)?.take(MAX_BYTES), expected)?)
            }),
        }
    }

    fn take_in(&self, mut content: impl Read, expected: Option<Digest>) -> Result<Digest> {
        let mut copy = files::draft(&self.settings.downloads.join("new"), &[], 0o644)?;
        io::copy(&mut content, &mut copy)?;
        let sha256 = Digest::of_file(copy.path())?;
        if expected.is_some_and(|expected| expected != sha256) {
            return Err(Error::new("wrong SHA-256"));
        }
        copy.persist(self.path(&sha256)).map_err(|failure| failure.error)?;
        Ok(sha256)
    }

    fn lock(&self, sha256: &Digest) -> Result<Lock> {
        // Beside the downloads, because several homes may share them.
        Ok(Lock::exclusive(&self.settings.downloads.join(format!(".locks/{sha256}")), || ())?)
    }

    fn candidates(&self, address: &str) -> Result<Vec<(String, String)>> {
        Ok(match address.strip_prefix("mirror://").and_then(|rest| rest.split_once('/')) {
            Some((name, rest)) => {
                let bases = mirrors::bases(name, self.settings)?;
                bases.into_iter().map(|base| (base, format!("/{rest}"))).collect()
            }
            None => vec![(address.into(), String::new())],
        })
    }
}

struct Transfer<'a> {
    fetcher: &'a Fetcher<'a>,
    download: &'a Download,
    task: Option<&'a dyn Task>,
    /// How far into the file the progress bar has counted.
    counted: u64,
    sized: bool,
}

impl Transfer<'_> {
    fn try_address(&mut self, base: &str, rest: &str, is_index: bool) -> Result<()> {
        if self.fetcher.settings.offline && !base.starts_with("file:") {
            let error = Error::new("it is not downloaded yet, and mlstore is offline");
            return Err(error.hint("run `mlstore fetch` without `--offline` or `MLSTORE_OFFLINE`"));
        }
        let url = match is_index {
            true => pypi::locate(&self.fetcher.http, base, &rest[1..])?,
            false => Url::parse(&format!("{base}{rest}"))?,
        };
        let path = self.fetcher.path(&self.download.sha256);
        let part = path.with_extension("part");
        let outcome = self.fill(&url, &part).and_then(|()| Ok(fs_err::rename(&part, &path)?));
        if std::fs::metadata(&part).is_ok_and(|found| found.len() == 0) {
            files::remove(&part)?;
        }
        outcome
    }

    /// What arrived before a connection broke stays in `part`. Wrong bytes do not.
    fn fill(&mut self, url: &Url, part: &Path) -> Result<()> {
        let mut file = files::writable().open(part)?;
        let (mut is_pieced, mut started_over) = (file.metadata()?.len() > 0, false);
        loop {
            let (before, mut attempts) = (file.metadata()?.len(), 0);
            let outcome = http::retrying(TRIES, || {
                attempts += 1;
                self.append(url, &mut file)
            });
            is_pieced |= attempts > 1;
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
            // The fault may lie in the joining, so the file gets one run from its start.
            if !is_pieced || std::mem::replace(&mut started_over, true) {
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
            let mut request = self.fetcher.http.request(Method::GET, url, None)?;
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
                (self.task, response.content_length(), self.sized)
            {
                task.grow(start + length);
                self.sized = true;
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
