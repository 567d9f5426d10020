//! The indexes that pip's files and variables name, read as `pip install` reads them.

use std::path::{Path, PathBuf};

use super::listing::Index;
use super::user_indexes::UserIndexes;
use crate::error::{Result, WithContext, bail};
use crate::ini::{Values, parse};
use crate::report::Reporter;
use crate::settings;
use crate::text::Text;

pub fn main_in_variables() -> bool {
    settings::variable("PIP_INDEX_URL").is_some()
}

/// Gives a setting by its key.
fn settings() -> Result<impl Fn(&str) -> Option<String>> {
    let mut values = Values::new();
    for path in files() {
        if let Some(text) = Text::read_if_any(&path)? {
            values.extend(parse(&text.content).context(|| format!("cannot read `{}`", text.name))?);
        }
    }
    Ok(move |key: &str| {
        let in_section = |section: &str| {
            values.get(&(section.into(), key.into())).filter(|value| !value.is_empty()).cloned()
        };
        settings::variable(&format!("PIP_{}", key.to_uppercase().replace('-', "_")))
            .or_else(|| in_section("install"))
            .or_else(|| in_section("global"))
    })
}

/// The file or folder of certificate authorities that `cert` names. `read` reports any fault.
pub fn authorities() -> Option<PathBuf> {
    Some(settings::with_home_expanded(&settings().ok()?("cert")?))
}

pub fn read(reporter: &dyn Reporter) -> Result<UserIndexes> {
    let get = settings()?;
    if let Some(path) = authorities().filter(|path| !path.exists()) {
        reporter.warn(&format!("pip's `cert` names `{}`, which does not exist", path.display()));
    }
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
    let mut folders: Vec<_> = settings::system_config_folders().map(|it| it.join("pip")).collect();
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
