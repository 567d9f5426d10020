//! Python package indexes: which ones the user has, and where a file is in them.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use mlstore_store::Digest;
use url::Url;

use super::Fetcher;
use super::http::Http;
use crate::error::{Context, Error, Result};
use crate::settings::{self, Settings};

/// The user's indexes, the main one last.
pub fn indexes() -> Result<Vec<String>> {
    static FOUND: OnceLock<Option<String>> = OnceLock::new();
    let main = FOUND.get_or_init(|| {
        let variables = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"];
        (variables.into_iter().find_map(settings::variable))
            .or_else(|| configured("index-url").pop())
            .or_else(client_default)
    });
    let main = main.clone().ok_or_else(|| {
        Error::new("the address of the Python package index is not known")
            .hint("set `PIP_INDEX_URL`, or `pypi` under `[mirrors]` in `config.toml`")
    })?;
    let extra = ["UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"].map(settings::variable);
    let extra =
        extra.into_iter().flatten().chain(configured("extra-index-url")).collect::<Vec<_>>();
    let words = extra.iter().flat_map(|list| list.split_whitespace());
    let unnamed = words.map(|word| {
        word.split_once("=http").map_or(word.into(), |(_, rest)| format!("http{rest}"))
    });
    Ok(unnamed.chain([main]).collect())
}

/// The values of `key` in pip's and uv's files, the weightiest last.
fn configured(key: &str) -> Vec<String> {
    let folder = settings::config_folder().unwrap_or_default();
    let home = settings::user_home().unwrap_or_default();
    let in_home =
        [".pip/pip.conf", "Library/Application Support/pip/pip.conf"].map(|p| home.join(p));
    let pip = [PathBuf::from("/etc/pip.conf")].into_iter().chain(in_home);
    let pip = pip.chain([folder.join("pip/pip.conf")]).chain(settings::path("PIP_CONFIG_FILE"));
    let mut values = Vec::new();
    for text in pip.filter_map(|path| std::fs::read_to_string(path).ok()) {
        let text = text.replace("\r", "").replace("\n ", " ").replace("\n\t", " ");
        let pairs = text.lines().filter_map(|line| line.split_once(['=', ':']));
        let ours = pairs.filter(|(name, _)| name.trim().replace('_', "-") == key);
        values.extend(ours.map(|(_, value)| value.trim().to_string()));
    }
    let uv = ["/etc/uv/uv.toml".into(), folder.join("uv/uv.toml")]
        .into_iter()
        .chain(settings::path("UV_CONFIG_FILE"));
    for table in
        uv.filter_map(|path| std::fs::read_to_string(path).ok()?.parse::<toml::Table>().ok())
    {
        let plain =
            [table.get(key), table.get("pip").and_then(|pip| pip.get(key))].into_iter().flatten();
        let plain = plain
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        let listed = table.get("index").and_then(|list| list.as_array()).into_iter().flatten();
        let is_set = |index: &toml::Value, flag| {
            index.get(flag).and_then(toml::Value::as_bool) == Some(true)
        };
        let listed = listed.filter(|index| {
            !is_set(index, "explicit") && is_set(index, "default") == (key == "index-url")
        });
        let addresses = plain.chain(listed.filter_map(|index| index.get("url")));
        values.extend(addresses.filter_map(|value| value.as_str().map(String::from)));
    }
    values
}

/// Asks pip, else the catalogue's uv, where it looks by default.
fn client_default() -> Option<String> {
    let ask = |command: &mut Command| {
        let output = command.current_dir("/").stdin(Stdio::null()).output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        text.split_whitespace().find(|word| word.starts_with("https://")).map(String::from)
    };
    let pip = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)";
    let uv = "run uv -- uv pip compile - --emit-index-url --no-header --no-cache --offline -q -o /dev/stdout";
    ask(Command::new("python3").args(["-I", "-c", pip]))
        .or_else(|| ask(Command::new(std::env::current_exe().ok()?).args(uv.split(' '))))
}

/// The address of `project/file` on `index`.
pub fn locate(http: &Http, index: &str, path: &str) -> Result<Url> {
    let (project, file) = path.split_once('/').context(|| "write `mirror://pypi/PROJECT/FILE`")?;
    let page = Url::parse(&format!("{index}/{project}/"))?;
    let (reached, html) = match page.to_file_path() {
        Ok(folder) if page.scheme() == "file" => {
            (page.clone(), fs_err::read_to_string(folder.join("index.html"))?)
        }
        _ => http.get_text(&page, "text/html")?,
    };
    let base = if reached.origin() == page.origin() && reached.path() == page.path() {
        &page
    } else {
        &reached
    };
    let links =
        html.split("href=").skip(1).filter_map(|rest| rest.get(1..)?.split(['"', '\'']).next());
    let mut urls = links.filter_map(|link| base.join(&link.replace("&amp;", "&")).ok());
    let is_ours = |url: &Url| {
        let name = url.path().rsplit('/').next().unwrap_or_default();
        percent_encoding::percent_decode_str(name).decode_utf8_lossy() == file
    };
    urls.find(is_ours).context(|| format!("the index does not list `{file}`"))
}

/// The size and hash of `project/file`, for an index that does not state both.
pub(super) fn measure(
    fetcher: &Fetcher,
    path: &str,
    stated: Option<Digest>,
) -> Result<(u64, Digest)> {
    let mut outcome = Err(Error::new("there is no index"));
    for index in super::mirrors::bases("pypi", fetcher.settings)? {
        outcome =
            locate(&fetcher.http, &index, path).and_then(|url| fetcher.adopt_address(&url, stated));
        if outcome.is_ok() {
            break;
        }
    }
    let sha256 = outcome.context(|| format!("cannot get `{path}`"))?;
    Ok((fs_err::metadata(fetcher.path(&sha256))?.len(), sha256))
}

/// The user's indexes for a client of its own to read, each with its login from `~/.netrc`.
pub fn with_logins(settings: &Settings) -> Result<Vec<Url>> {
    let one = |index: String| {
        let mut url =
            Url::parse(&index).context(|| format!("the index `{}`", super::http::shown(&index)))?;
        if let Some((login, password)) =
            url.host_str().filter(|_| url.username().is_empty()).and_then(super::netrc::credentials)
        {
            let _ = (url.set_username(&login), url.set_password(Some(&password)));
        }
        Ok(url)
    };
    super::mirrors::bases("pypi", settings)?.into_iter().map(one).collect()
}
