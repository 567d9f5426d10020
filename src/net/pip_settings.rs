//! The Python package indexes that the user's pip and uv go by.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use ini::{Ini, ParseOption};

use crate::error::{Context, Error, Result};
use crate::settings;
use crate::text::Text;

/// The user's indexes, the main one last.
pub fn indexes() -> Result<Vec<String>> {
    static FOUND: OnceLock<Result<Option<String>>> = OnceLock::new();
    let main = FOUND.get_or_init(|| {
        let variables = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"];
        match variables.into_iter().find_map(settings::variable) {
            Some(index) => Ok(Some(index)),
            None => Ok(configured("index-url")?.pop().or_else(client_default)),
        }
    });
    let main = main.clone()?.ok_or_else(|| {
        Error::new("the address of the Python package index is not known")
            .hint("set `PIP_INDEX_URL`, or `pypi` under `[mirrors]` in `config.toml`")
    })?;
    let variables = ["UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL"];
    let mut lists: Vec<_> = variables.into_iter().filter_map(settings::variable).collect();
    lists.extend(configured("extra-index-url")?);
    let extra = lists.iter().flat_map(|list| list.split_whitespace()).map(without_name);
    Ok(extra.chain([main]).collect())
}

/// uv lets an index be written as `name=address`.
fn without_name(index: &str) -> String {
    index.split_once("=http").map_or(index.into(), |(_, rest)| format!("http{rest}"))
}

/// The values of `key` in pip's and uv's files. A later one overrides an earlier one.
fn configured(key: &str) -> Result<Vec<String>> {
    let folder = settings::config_folder().unwrap_or_default();
    let home = settings::user_home().unwrap_or_default();
    let mut pip_files = vec![
        "/etc/pip.conf".into(),
        home.join(".pip/pip.conf"),
        home.join("Library/Application Support/pip/pip.conf"),
        folder.join("pip/pip.conf"),
    ];
    pip_files.extend(settings::path("PIP_CONFIG_FILE"));
    let mut uv_files = vec!["/etc/uv/uv.toml".into(), folder.join("uv/uv.toml")];
    uv_files.extend(settings::path("UV_CONFIG_FILE"));

    let read = |path: PathBuf| Text::read(&path).ok();
    let mut values = Vec::new();
    for text in pip_files.into_iter().filter_map(read) {
        // Going on without it would ask the public index for the team's private packages.
        values.extend(
            pip_values(&text.content, key).context(|| format!("cannot read `{}`", text.name))?,
        );
    }
    values.extend(
        uv_files.into_iter().filter_map(read).flat_map(|text| uv_values(&text.content, key)),
    );
    Ok(values)
}

/// The values of `key` in every section of a `pip.conf`.
fn pip_values(text: &str, key: &str) -> Result<Vec<String>> {
    // pip allows a comment to be indented, and the INI library does not.
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let text = lines.collect::<Vec<_>>().join("\n");
    let as_pip_reads = ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..ParseOption::default()
    };
    let file = Ini::load_from_str_opt(&text, as_pip_reads)?;
    let pairs = file.iter().flat_map(|(_, section)| section.iter());
    let ours = pairs.filter(|(name, _)| name.replace('_', "-") == key);
    Ok(ours.map(|(_, value)| value.trim().into()).collect())
}

/// The values of `key` in a `uv.toml`, and then the `[[index]]` tables that mean the same.
fn uv_values(text: &str, key: &str) -> Vec<String> {
    let Ok(table) = text.parse::<toml::Table>() else { return Vec::new() };
    let under_pip = table.get("pip").and_then(|pip| pip.get(key));
    let mut values = Vec::new();
    for value in [table.get(key), under_pip].into_iter().flatten() {
        values.extend(value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    }
    for index in table.get("index").and_then(toml::Value::as_array).into_iter().flatten() {
        let is_set = |flag| index.get(flag).and_then(toml::Value::as_bool) == Some(true);
        if !is_set("explicit") && is_set("default") == (key == "index-url") {
            values.extend(index.get("url"));
        }
    }
    values.into_iter().filter_map(toml::Value::as_str).map(String::from).collect()
}

/// Asks pip, else the catalogue's uv, where it looks by default.
fn client_default() -> Option<String> {
    let ask = |command: &mut Command| {
        let output = command.current_dir("/").stdin(Stdio::null()).output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        text.split_whitespace().find(|word| word.starts_with("https://")).map(String::from)
    };
    let pip = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)";
    let uv = "run uv -- uv pip compile - --emit-index-url --no-header --no-cache --offline \
              -q -o /dev/stdout";
    ask(Command::new("python3").args(["-I", "-c", pip]))
        .or_else(|| ask(Command::new(std::env::current_exe().ok()?).args(uv.split(' '))))
}

#[test]
fn pip_conf_is_read_as_pip_reads_it() {
    let text = "[global]\r\n  # a note\r\nindex_url: https://me:a#b;c@main/simple\r\n\
                ; index-url = https://old\r\n\r\n\
                [install]\r\nextra-index-url =\r\n  https://one\r\n\thttps://two?a=b\r\nx = y";
    assert_eq!(pip_values(text, "index-url").unwrap(), ["https://me:a#b;c@main/simple"]);
    assert_eq!(pip_values(text, "extra-index-url").unwrap(), ["https://one\nhttps://two?a=b"]);
}
