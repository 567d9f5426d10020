//! The indexes that uv's variables and `uv.toml` files name.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::listing::Index;
use super::user_indexes::UserIndexes;
use crate::error::{Result, WithContext, bail};
use crate::settings;
use crate::text::Text;

/// The top of a `uv.toml`, or its `[pip]` table.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Options {
    index: Vec<IndexTable>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: bool,
    index_strategy: Option<String>,
    pip: Option<Box<Options>>,
}

#[derive(Deserialize)]
struct IndexTable {
    #[serde(default)]
    name: String,
    url: String,
    #[serde(default)]
    default: bool,
    #[serde(default)]
    explicit: bool,
    format: Option<String>,
    #[serde(flatten)]
    others: toml::Table,
}

pub fn in_variables() -> Result<UserIndexes> {
    let list = |name: &str, separators: &[char]| -> Result<Vec<Index>> {
        let text = settings::variable(name).unwrap_or_default();
        let entries = text.split(separators).filter(|entry| !entry.trim().is_empty());
        entries.map(named_index).collect::<Result<_>>().context(|| format!("`{name}`"))
    };
    let spaces = [' ', '\t', '\n'];
    let mut main = [list("UV_DEFAULT_INDEX", &[])?, list("UV_INDEX_URL", &[])?].concat();
    main.truncate(1);
    Ok(UserIndexes {
        main,
        extra: [list("UV_INDEX", &spaces)?, list("UV_EXTRA_INDEX_URL", &spaces)?].concat(),
        find_links: list("UV_FIND_LINKS", &[','])?.into_iter().map(Index::flat).collect(),
        strategy: settings::variable("UV_INDEX_STRATEGY"),
        ..UserIndexes::default()
    })
}

/// `URL` or `NAME=URL`.
fn named_index(text: &str) -> Result<Index> {
    let named = text.split_once('=').filter(|(name, _)| !name.contains([':', '/']));
    let (name, address) = named.unwrap_or(("", text));
    Index::new(name.trim(), address, Path::new("."))
}

pub fn in_files() -> Result<UserIndexes> {
    let mut all = UserIndexes::default();
    for path in files()? {
        let Some(text) = Text::read_if_any(&path)? else { continue };
        let mut top: Options = match toml::from_str(&text.content) {
            Ok(options) => options,
            // The parser's full report quotes the line, which may hold a password.
            Err(error) => bail!("cannot read `{}`: {}", text.name, error.message().trim()),
        };
        let folder = path.parent().unwrap_or(Path::new("."));
        for options in [top.pip.take().map(|pip| *pip), Some(top)].into_iter().flatten() {
            all = all.before(options.indexes(folder).context(|| format!("`{}`", text.name))?);
        }
    }
    Ok(all)
}

/// An earlier one overrides a later one.
fn files() -> Result<Vec<PathBuf>> {
    if let Some(path) = settings::path("UV_CONFIG_FILE") {
        if !path.exists() {
            bail!("`UV_CONFIG_FILE` names `{}`, which does not exist", path.display());
        }
        return Ok(vec![path]);
    } else if settings::switch("UV_NO_CONFIG")? == Some(true) {
        return Ok(Vec::new());
    }
    let here = std::env::current_dir().unwrap_or_default();
    let nearest = here.ancestors().map(|folder| folder.join("uv.toml")).find(|path| path.is_file());
    let user = settings::config_folder().map(|folder| folder.join("uv/uv.toml"));
    let folders = settings::system_config_folders().chain(["/etc".into()]);
    let system = folders.map(|folder| folder.join("uv/uv.toml")).find(|path| path.is_file());
    Ok([nearest, user, system].into_iter().flatten().collect())
}

impl Options {
    fn indexes(self, folder: &Path) -> Result<UserIndexes> {
        let mut found = UserIndexes {
            no_index: self.no_index,
            strategy: self.index_strategy,
            ..UserIndexes::default()
        };
        for table in self.index {
            let index = Index {
                is_flat: table.format.as_deref() == Some("flat"),
                uv_options: table.others,
                ..Index::new(&table.name, &table.url, folder)?
            };
            match (table.default, table.explicit) {
                (true, _) => found.main.push(index),
                (_, true) => found.explicit.push(index),
                _ => found.extra.push(index),
            }
        }
        for address in &self.extra_index_url {
            found.extra.push(Index::new("", address, folder)?);
        }
        for address in &self.find_links {
            found.find_links.push(Index::new("", address, folder)?.flat());
        }
        if let Some(address) = &self.index_url {
            found.main.push(Index::new("", address, folder)?);
        }
        found.main.truncate(1);
        Ok(found)
    }
}
