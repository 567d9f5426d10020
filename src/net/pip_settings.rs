//! The indexes that pip's files and variables name, read as `pip install` reads them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::client_files;
use super::python_index::Index;
use super::user_indexes::UserIndexes;
use crate::error::{Context, Result, bail};
use crate::report::Reporter;
use crate::settings;

/// (section, key) → value.
type Values = BTreeMap<(String, String), String>;

pub fn main_in_variables() -> bool {
    settings::variable("PIP_INDEX_URL").is_some()
}

pub fn read(reporter: &dyn Reporter) -> Result<UserIndexes> {
    let mut values = Values::new();
    for path in files() {
        if let Some(text) = client_files::read(&path)? {
            values.extend(parse(&text.content).context(|| format!("cannot read `{}`", text.name))?);
        }
    }
    let get = |key: &str| {
        let in_section = |section: &str| {
            values.get(&(section.into(), key.into())).filter(|value| !value.is_empty()).cloned()
        };
        settings::variable(&format!("PIP_{}", key.to_uppercase().replace('-', "_")))
            .or_else(|| in_section("install"))
            .or_else(|| in_section("global"))
    };
    if get("proxy").is_some() {
        reporter.warn("pip's setting `proxy` is not used; mlstore goes by `HTTPS_PROXY`");
    }
    if get("client-cert").is_some() {
        reporter.warn("pip's setting `client-cert` is not supported");
    }
    let index = |address: &str| Index::new("", address, Path::new("."));
    let list = |key| -> Result<Vec<Index>> {
        get(key).unwrap_or_default().split_whitespace().map(index).collect()
    };
    let no_index = match get("no-index").unwrap_or_default().to_lowercase().as_str() {
        "y" | "yes" | "t" | "true" | "on" | "1" => true,
        "" | "n" | "no" | "f" | "false" | "off" | "0" => false,
        other => bail!("pip's setting `no-index` is `{other}`"; "set it to `true` or `false`"),
    };
    Ok(UserIndexes {
        main: get("index-url").as_deref().map(index).into_iter().collect::<Result<_>>()?,
        extra: list("extra-index-url")?,
        find_links: list("find-links")?.into_iter().map(Index::flat).collect(),
        no_index,
        ..UserIndexes::default()
    })
}

/// A later one overrides an earlier one.
fn files() -> Vec<PathBuf> {
    let named = settings::path("PIP_CONFIG_FILE");
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    let mut folders: Vec<_> = client_files::system_folders().map(|it| it.join("pip")).collect();
    folders.extend(["/etc".into(), "/Library/Application Support/pip".into()]);
    if !named.as_deref().is_some_and(Path::exists) {
        let home = settings::user_home();
        folders.extend(home.iter().map(|home| home.join(".pip")));
        folders.extend(settings::config_folder().map(|folder| folder.join("pip")));
        folders.extend(home.map(|home| home.join("Library/Application Support/pip")));
    }
    folders.extend(settings::path("VIRTUAL_ENV").or_else(|| settings::path("CONDA_PREFIX")));
    folders.into_iter().map(|folder| folder.join("pip.conf")).chain(named).collect()
}

/// As Python's `configparser` does it: a line continues a value only if it is indented further
/// than that value's key. `rust-ini` takes every indented line for a continuation.
fn parse(text: &str) -> Result<Values> {
    let mut sections: BTreeMap<&str, BTreeMap<String, String>> = BTreeMap::new();
    let mut section = None;
    // The last key, and its indentation.
    let mut open: Option<(String, usize)> = None;
    for (number, whole) in (1..).zip(text.lines()) {
        let line = whole.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let indentation = whole.chars().take_while(|c| c.is_whitespace()).count();
        let continued = open.as_ref().filter(|(_, depth)| indentation > *depth);
        let header = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'));
        if let (Some((name, _)), None) = (header, continued) {
            sections.entry(name).or_default();
            section = Some(name);
            open = None;
            continue;
        }
        let name = section.context(|| format!("line {number} comes before any `[section]`"))?;
        let values = sections.entry(name).or_default();
        if let Some((key, _)) = continued {
            values.entry(key.clone()).or_default().extend(["\n", line]);
            continue;
        }
        let (key, value) =
            line.split_once(['=', ':']).context(|| format!("line {number} has no `=`"))?;
        let key = key.trim().to_lowercase().replace('_', "-").trim_start_matches("--").to_string();
        values.insert(key.clone(), value.trim().into());
        open = Some((key, indentation));
    }
    let defaults = sections.remove("DEFAULT").unwrap_or_default();
    let mut all = Values::new();
    for (name, values) in sections {
        for (key, value) in defaults.clone().into_iter().chain(values) {
            all.insert((name.into(), key), value.trim().into());
        }
    }
    Ok(all)
}

#[test]
fn pip_conf_is_read_as_pip_reads_it() {
    let text = "[global]\n  # a note\n  timeout = 1\n  Index_URL: https://me:a#b;c@main/simple\n\
                ; index-url = https://old\n\n\
                [install]\nextra-index-url =\n  https://one\n\n\thttps://two?a=b\nx = y";
    let values = parse(text).unwrap();
    let get = |section: &str, key: &str| &values[&(section.into(), key.into())];
    assert_eq!(get("global", "index-url"), "https://me:a#b;c@main/simple");
    assert_eq!(get("install", "extra-index-url"), "https://one\nhttps://two?a=b");
    crate::testing::fuzz_text(&[text], |text| drop(parse(text)));
}
