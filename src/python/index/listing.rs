//! One Python package index: its address, its login, and the files that it has.

use std::path::{Path, PathBuf};

use reqwest::StatusCode;
use url::Url;

use super::page::{self, Link};
use crate::error::{Error, Result, WithContext, bail};
use crate::net::http::{self, Http};
use crate::net::redacted::{Redacted, without_secrets};
use crate::net::{Downloader, Login};
use crate::settings;

const ACCEPT: &str = "text/html, application/vnd.pypi.simple.v1+html, \
                      application/vnd.pypi.simple.v1+json;q=0.5";

#[derive(Clone)]
pub struct Index {
    /// It picks the variables that hold the login, and may be empty.
    pub name: String,
    /// It may have a login.
    pub url: Url,
    /// One page or folder lists the files of all projects.
    pub is_flat: bool,
    /// Further keys of its table in a `uv.toml`, which matter to uv alone.
    pub uv_options: toml::Table,
}

impl Index {
    /// `address` may be a path, which starts from `folder` if it is relative.
    pub fn new(name: &str, address: &str, folder: &Path) -> Result<Self> {
        let url = parse(address.trim(), folder)
            .context(|| format!("the index `{}`", Redacted::new(address)))?;
        Ok(Self { name: name.into(), url, is_flat: false, uv_options: toml::Table::new() })
    }

    /// One that a pin names. A path starts from the project's folder.
    pub fn of_pin(name: &str, address: &str, downloader: &Downloader) -> Result<Self> {
        Self::new(name, address, downloader.project.as_deref().unwrap_or(".".as_ref()))
    }

    pub fn flat(self) -> Self {
        Self { is_flat: true, ..self }
    }

    /// The address without any secret, for locks and for comparing.
    pub fn public_address(&self) -> String {
        let mut url = without_secrets(self.url.clone());
        url.set_fragment(None);
        // The links of a flat page start from its address, so there a last slash matters.
        match self.is_flat {
            true => url.into(),
            false => url.as_str().trim_end_matches('/').into(),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.is_at(&other.public_address())
    }

    pub fn is_at(&self, address: &str) -> bool {
        self.public_address().trim_end_matches('/') == address.trim_end_matches('/')
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        local_path(&self.url)
    }

    /// The variables from which uv takes the user name and password of the index `name`.
    pub fn login_variables(name: &str) -> [String; 2] {
        let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        ["USERNAME", "PASSWORD"].map(|part| format!("UV_INDEX_{name}_{part}"))
    }

    /// From its variables, else its address, else `~/.netrc`.
    pub fn login(&self) -> Option<Login> {
        let [user, password] = Self::login_variables(&self.name).map(|it| settings::variable(&it));
        if self.name.is_empty() || (user.is_none() && password.is_none()) {
            return Login::for_address(&self.url);
        }
        let written = Login::in_address(&self.url).map(|login| login.user);
        let user = user.or(written).unwrap_or_default();
        Some(Login { user, password: password.unwrap_or_default() })
    }

    /// Gives `url` the login and any token in the query, if it is on the index's own origin.
    pub fn with_login(&self, mut url: Url) -> Url {
        if url.origin() == self.url.origin() {
            self.login().inspect(|login| login.put_in(&mut url));
            if url.query().is_none() && url.path().starts_with(self.url.path()) {
                url.set_query(self.url.query());
            }
        }
        url
    }

    /// Adds the ways to give a login, if the server has asked for one.
    pub fn explain(&self, error: Error) -> Error {
        if !matches!(http::status(&error), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) {
            return error;
        }
        let settings = "its address in pip's or uv's settings";
        error.hint(match Self::login_variables(&self.name) {
            _ if self.name.is_empty() => format!("an index's login may also be in {settings}"),
            [user, password] => {
                format!(
                    "this index's login may also be in `{user}` and `{password}`, or {settings}"
                )
            }
        })
    }

    /// What it lists for `project`. A flat one lists the files of other projects too.
    pub fn ask(&self, downloader: &Downloader, project: &str) -> Result<Vec<Link>> {
        if downloader.settings.offline && self.local_path().is_none() {
            bail!("mlstore is offline"; "run this once with a network");
        }
        let links = self.links(&downloader.http, project);
        links.context(|| format!("cannot ask `{}` for `{project}`", self.public_address()))
    }

    /// What it lists for `project`: nothing if it lacks that name, and all if it is flat.
    fn links(&self, http: &Http, project: &str) -> Result<Vec<Link>> {
        let mut page = self.url.clone();
        if !self.is_flat {
            page.set_path(&format!("{}/{project}/", self.url.path().trim_end_matches('/')));
        }
        if let Some(path) = local_path(&page) {
            return self.local_links(&page, &path);
        }
        match http.get_text(&self.with_login(page), ACCEPT) {
            Ok((reached, text)) => page::links(&reached, &text),
            Err(error) if http::status(&error) == Some(StatusCode::NOT_FOUND) => Ok(Vec::new()),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn local_links(&self, page: &Url, path: &Path) -> Result<Vec<Link>> {
        if !path.try_exists()? {
            return Ok(Vec::new());
        } else if !self.is_flat {
            return page::links(
                page,
                &crate::text::decode(&fs_err::read(path.join("index.html"))?),
            );
        } else if !path.is_dir() {
            return page::links(page, &crate::text::decode(&fs_err::read(path)?));
        }
        let link = |path: PathBuf| {
            let file = path.file_name()?.to_str()?.into();
            Some(Link { file, url: Url::from_file_path(&path).ok()?, sha256: None })
        };
        Ok(mlstore_store::files::list(path)?.into_iter().filter_map(link).collect())
    }

    /// The address from which to get `file`.
    pub(super) fn locate(&self, http: &Http, project: &str, file: &str) -> Result<Url> {
        let link = self.links(http, project)?.into_iter().find(|link| link.file == file);
        Ok(self.with_login(link.context(|| format!("the index does not list `{file}`"))?.url))
    }
}

fn local_path(url: &Url) -> Option<PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")
}

fn parse(address: &str, folder: &Path) -> Result<Url> {
    // With a colon it is an address, perhaps a mistyped one with a password.
    if address.contains(':') && !address.starts_with('/') {
        return Redacted::new(address).checked_url();
    }
    let path = std::path::absolute(folder.join(settings::with_home_expanded(address)))?;
    let url = Url::from_file_path(path).ok().context(|| "it is no address or path")?;
    // Parsing resolves each `..`.
    Ok(Url::parse(url.as_str())?)
}
