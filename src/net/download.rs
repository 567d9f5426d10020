//! Verified downloads, kept under their hash.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use mlstore_store::{Digest, Lock, files};
use reqwest::{Method, header};
use url::Url;

use super::http::{self, Failure, Http, TRIES};
use super::shared_folder;
use super::transfer::{FILE_MODE, MAX_BYTES, Transfer};
use crate::error::{Error, Result, WithContext};
use crate::model::Download;
use crate::parallel::{self, Slots};
use crate::report::{Reporter, Task};
use crate::settings::Settings;
use crate::words;

pub const CONNECTIONS: usize = 8;

/// A place that may have a file whose own addresses fail.
pub trait Fallback: Send + Sync {
    fn open(&self, sha256: &Digest) -> Option<Box<dyn Read>>;
}

/// Somewhere to ask for a file.
pub trait Place: Display {
    fn is_local(&self) -> bool;

    /// Finding it out may take a request.
    fn url(&self, downloader: &Downloader) -> Result<Url>;

    /// Adds advice to a failure to get the file from here.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

pub type Places = Vec<Box<dyn Place>>;

/// Knows the addresses of one kind of registry, and gives `None` for any other.
pub type Locator = fn(&Downloader, &str) -> Result<Option<Places>>;

pub struct Downloader<'a> {
    fallback: Arc<dyn Fallback + 'a>,
    pub settings: &'a Settings,
    pub reporter: &'a dyn Reporter,
    pub http: Http,
    /// Where the paths in the addresses of a project's lock start from.
    pub project: Option<PathBuf>,
    connections: Slots,
    pub(super) locators: &'static [Locator],
}

impl<'a> Downloader<'a> {
    pub fn new(
        settings: &'a Settings,
        reporter: &'a dyn Reporter,
        fallback: Arc<dyn Fallback + 'a>,
        locators: &'static [Locator],
    ) -> Self {
        Self {
            fallback,
            settings,
            reporter,
            http: Http::new(settings.timeout),
            project: None,
            connections: Slots::new(CONNECTIONS),
            locators,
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
    pub fn task(&self, label: &str, downloads: &[Download]) -> Option<Box<dyn Task + '_>> {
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
        let mut transfer = Transfer::new(&self.http, download, task);
        let mut failures = Vec::new();
        for address in &download.addresses {
            if address.starts_with("git+") {
                match self.adopt_commit(address) {
                    Ok(sha256) if sha256 == download.sha256 => return Ok(path),
                    Ok(sha256) => {
                        failures.push(Error::new(format!("git gave other files: {sha256}")))
                    }
                    Err(error) => failures.push(error),
                }
                continue;
            }
            for place in self.places(address)? {
                tracing::debug!("asking {place} for `{}`", download.name);
                let save = |url| transfer.save(&url, &path).map_err(|error| place.explain(error));
                match self.url(&*place).and_then(save) {
                    Ok(()) => return Ok(path),
                    Err(error) if error.is_local() => return Err(error),
                    Err(error) => failures.push(error.context(place)),
                }
            }
        }
        if let Some(copy) = self.fallback.open(&download.sha256)
            && self.take_in(copy, Some(download.sha256)).is_ok()
        {
            self.reporter.note(&format!("took `{}` from a cache", download.name));
            return Ok(path);
        }
        let lines: String = failures.iter().map(|failure| format!("\n  {failure}")).collect();
        let mut hints: Vec<_> = failures.iter().flat_map(Error::hints).collect();
        hints.dedup();
        if download.addresses.iter().any(|address| address.starts_with("mirror://debian/")) {
            hints.push(
                "if the file has left Debian's pool, add Debian's archive or a snapshot \
                 to `debian` under `[mirrors]` in `config.toml`",
            );
        }
        hints.push("`mlstore fetch SPEC --from DIR` takes a copy that you got another way");
        let error = Error::new(format!("cannot get `{}`{lines}", download.name));
        Err(hints.iter().fold(error, Error::hint))
    }

    /// Takes in a local file, and gives its hash.
    pub fn adopt(&self, file: &Path) -> Result<Digest> {
        self.take_in(fs_err::File::open(file)?, None)
    }

    /// Takes in the file at an address of any form that `fetch` takes, and gives its hash.
    pub fn adopt_from(&self, address: &str, expected: Option<Digest>) -> Result<Digest> {
        if address.starts_with("git+") {
            return self.adopt_commit(address);
        }
        let mut first_failure = None;
        for place in self.places(address)? {
            let adopt = |url| self.adopt_address(&url, expected).map_err(|it| place.explain(it));
            match self.url(&*place).and_then(adopt) {
                Ok(sha256) => return Ok(sha256),
                Err(error) => first_failure = first_failure.or(Some(error.context(place))),
            }
        }
        let name = Download::name_in(address);
        Err(first_failure.unwrap_or_default().context(format!("cannot get `{name}`")))
    }

    /// Takes in a file that is not pinned yet, and gives its hash.
    fn adopt_address(&self, url: &Url, expected: Option<Digest>) -> Result<Digest> {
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
                let body = http::successful(http::send(request)?)?.take(MAX_BYTES);
                self.take_in(body, expected).map_err(Failure::passing_if_cut)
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
        files::set_mode(copy.path(), FILE_MODE)?;
        copy.persist(self.path(&sha256)).map_err(|failure| failure.error)?;
        Ok(sha256)
    }

    fn lock(&self, sha256: &Digest) -> Result<Lock> {
        // Beside the downloads, because several homes may share them.
        let folder = self.settings.downloads.join(".locks");
        files::create_folder(&self.settings.downloads)?;
        shared_folder::create_subfolder(&folder)?;
        if !shared_folder::is_another_users(&folder) {
            // The downloads may have been opened to others since this folder was made.
            shared_folder::inherit(&folder, &self.settings.downloads, 0o2777)?;
        }
        let path = folder.join(sha256.to_string());
        shared_folder::create_lock_file(&path)
            .context(|| format!("cannot make a lock in `{}`", folder.display()))?;
        let mut waiting = None;
        let label = "waiting for another download of the same file";
        Ok(Lock::exclusive(&path, || waiting = Some(self.reporter.start(label, None)))?)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    use crate::testing::{LINUX, Silent};

    struct Nothing;

    impl Fallback for Nothing {
        fn open(&self, _: &Digest) -> Option<Box<dyn Read>> {
            None
        }
    }

    #[test]
    fn a_file_that_is_not_pinned_yet_is_asked_for_again_after_a_cut() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = Url::parse(&format!("http://{}/a", listener.local_addr().unwrap())).unwrap();
        std::thread::spawn(move || {
            for body in ["wh", "whole"] {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n{body}").unwrap();
            }
        });
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::with_home(folder.path().into(), LINUX);
        let downloader = Downloader::new(&settings, &Silent, Arc::new(Nothing), &[]);
        assert_eq!(downloader.adopt_address(&url, None).unwrap(), Digest::of("whole"));
    }
}
