//! The Python package indexes that the user's pip and uv go by.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::settings;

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
