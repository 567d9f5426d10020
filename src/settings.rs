//! The environment variables and the user's configuration file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Result, WithContext, bail};
use crate::model::Platform;
use crate::text::Text;
use crate::units;

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const DEFAULT_COMPILE_CACHE_BYTES: u64 = 10_000_000_000;

/// `config.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    home: Option<PathBuf>,
    downloads: Option<PathBuf>,
    manifests: Vec<PathBuf>,
    safe_projects: Vec<PathBuf>,
    offline: bool,
    sandbox: Option<String>,
    jobs: Option<u64>,
    timeout: Option<u64>,
    mirrors: BTreeMap<String, Vec<String>>,
    cache: Vec<CacheEntry>,
    push_to: Option<String>,
    push_landlock: bool,
    secret_key_file: Option<PathBuf>,
    builder: Option<String>,
    executor: Option<String>,
    compile_cache_size: Option<String>,
}

/// A `[[cache]]` of `config.toml`, which trusts its keys, or of a project, which proposes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct CacheEntry {
    pub url: String,
    #[serde(default)]
    pub public_keys: Vec<String>,
}

#[derive(Clone)]
pub struct Settings {
    /// The platform of the machine that mlstore runs on.
    pub machine: Platform,
    pub home: PathBuf,
    pub downloads: PathBuf,
    pub manifests: Vec<PathBuf>,
    /// Projects in or under these folders are used whoever owns them.
    pub safe_projects: Vec<PathBuf>,
    /// The one of the project's environments that commands mean, unless that is the default.
    pub environment: Option<String>,
    /// A script whose block stands in for the project.
    pub script: Option<PathBuf>,
    /// Its lock lies beside it, even if there is none yet.
    pub locks_script: bool,
    pub offline: bool,
    pub sandbox: Option<String>,
    pub jobs: Option<u64>,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// The name in `mirror://NAME/…` → base addresses.
    pub mirrors: BTreeMap<String, Vec<String>>,
    /// Those of `--cache` or `MLSTORE_CACHES`, which replace all others.
    pub caches: Option<Vec<String>>,
    pub configured_caches: Vec<CacheEntry>,
    pub trusted_keys: Vec<String>,
    pub cache_token: Option<String>,
    /// Where `build` pushes what it has made.
    pub push_to: Option<String>,
    pub push_landlock: bool,
    pub secret_key_file: Option<PathBuf>,
    pub builder: Option<String>,
    /// The addresses of servers that compile, with commas between them.
    pub executor: Option<String>,
    pub compile_cache_bytes: u64,
}

impl Settings {
    pub fn load(machine: Platform) -> Result<Self> {
        let file = config_folder().map(|folder| folder.join("mlstore/config.toml"));
        let file = file.filter(|file| file.exists());
        let config: Config =
            file.as_ref().map_or(Ok(Config::default()), |f| Text::read(f)?.toml())?;
        let configured = |path: PathBuf| match (path.strip_prefix("~"), user_home(), &file) {
            (Ok(rest), Some(home), _) => home.join(rest),
            (_, _, Some(file)) => file.with_file_name("").join(path),
            _ => path,
        };
        let cache_address = |text: String| {
            if text.contains(':') { text } else { configured(text.into()).display().to_string() }
        };
        let list =
            |name| variable(name).map(|value| value.split_whitespace().map(String::from).collect());
        let home = path("MLSTORE_HOME")
            .or(config.home.map(configured))
            .or_else(|| Some(xdg("XDG_DATA_HOME", ".local/share")?.join("mlstore")))
            .context(|| "neither `MLSTORE_HOME` nor `HOME` is set; set one")?;
        let downloads = path("MLSTORE_DOWNLOADS").or(config.downloads.map(configured));
        let folders = |name: &str, in_config: Vec<PathBuf>| match path(name) {
            Some(list) => std::env::split_paths(&list).filter(|path| path != "").collect(),
            None => in_config.into_iter().map(configured).collect(),
        };
        Ok(Self {
            machine,
            downloads: std::path::absolute(downloads.unwrap_or_else(|| home.join("downloads")))?,
            home,
            manifests: folders("MLSTORE_MANIFESTS", config.manifests),
            safe_projects: folders("MLSTORE_SAFE_PROJECTS", config.safe_projects),
            environment: variable("MLSTORE_ENVIRONMENT"),
            script: None,
            locks_script: false,
            offline: switch("MLSTORE_OFFLINE")?.unwrap_or(config.offline),
            sandbox: variable("MLSTORE_SANDBOX").or(config.sandbox),
            jobs: number("MLSTORE_JOBS")?.or(config.jobs),
            timeout: Duration::from_secs(
                number("MLSTORE_TIMEOUT")?.or(config.timeout).unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            ),
            mirrors: config.mirrors,
            caches: list("MLSTORE_CACHES"),
            configured_caches: config
                .cache
                .into_iter()
                .map(|cache| CacheEntry { url: cache_address(cache.url), ..cache })
                .collect(),
            trusted_keys: list("MLSTORE_TRUSTED_KEYS").unwrap_or_default(),
            cache_token: variable("MLSTORE_CACHE_TOKEN"),
            push_to: variable("MLSTORE_PUSH_TO").or(config.push_to.map(cache_address)),
            push_landlock: switch("MLSTORE_PUSH_LANDLOCK")?.unwrap_or(config.push_landlock),
            secret_key_file: config.secret_key_file.map(configured),
            builder: variable("MLSTORE_BUILDER").or(config.builder),
            executor: variable("MLSTORE_EXECUTOR").or(config.executor),
            compile_cache_bytes: variable("MLSTORE_COMPILE_CACHE_SIZE")
                .or(config.compile_cache_size)
                .map_or(Ok(DEFAULT_COMPILE_CACHE_BYTES), |text| units::parse_size(&text))
                .context(|| "the size of the compile cache is wrong")?,
        })
    }
}

#[cfg(test)]
impl Settings {
    /// The defaults, whatever this process's variables say.
    pub fn with_home(home: PathBuf, machine: Platform) -> Self {
        Self {
            machine,
            downloads: home.join("downloads"),
            home,
            manifests: Vec::new(),
            safe_projects: Vec::new(),
            environment: None,
            script: None,
            locks_script: false,
            offline: false,
            sandbox: None,
            jobs: None,
            timeout: Duration::from_secs(DEFAULT_TIMEOUT_SECONDS),
            mirrors: BTreeMap::new(),
            caches: None,
            configured_caches: Vec::new(),
            trusted_keys: Vec::new(),
            cache_token: None,
            push_to: None,
            push_landlock: false,
            secret_key_file: None,
            builder: None,
            executor: None,
            compile_cache_bytes: DEFAULT_COMPILE_CACHE_BYTES,
        }
    }
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn with_home_expanded(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), user_home()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub fn user_home() -> Option<PathBuf> {
    path("HOME")
}

pub fn system_config_folders() -> impl Iterator<Item = PathBuf> {
    let list = variable("XDG_CONFIG_DIRS").unwrap_or_else(|| "/etc/xdg".into());
    Vec::from_iter(std::env::split_paths(&list)).into_iter()
}

pub fn config_folder() -> Option<PathBuf> {
    xdg("XDG_CONFIG_HOME", ".config")
}

fn xdg(name: &str, default: &str) -> Option<PathBuf> {
    path(name).filter(|path| path.is_absolute()).or_else(|| Some(user_home()?.join(default)))
}

pub fn switch(name: &str) -> Result<Option<bool>> {
    match variable(name).map(|value| value.to_lowercase()).as_deref() {
        None => Ok(None),
        Some("1" | "true" | "yes") => Ok(Some(true)),
        Some("0" | "false" | "no") => Ok(Some(false)),
        Some(other) => bail!("`{name}` is `{other}`"; "set it to `1` or `0`"),
    }
}

fn number(name: &str) -> Result<Option<u64>> {
    match variable(name).map(|value| (value.parse(), value)) {
        None => Ok(None),
        Some((Ok(number @ 1..), _)) => Ok(Some(number)),
        Some((_, value)) => bail!("`{name}` is `{value}`"; "set it to a whole number above 0"),
    }
}

pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
