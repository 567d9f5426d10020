//! The base addresses behind `mirror://NAME/…`. Pins name no host, so these come from the user.

use std::path::{Path, PathBuf};

use mlstore_store::files;
use rattler_conda_types::ChannelConfig;
use url::Url;

use super::redacted::Redacted;
use super::{netrc, pip_settings};
use crate::error::{Context, Result, bail};
use crate::settings::{self, Settings};

/// For machines without apt.
const PUBLIC_DEBIAN_MIRROR: &str = "https://mirrors.kernel.org/debian";

pub fn bases(name: &str, settings: &Settings) -> Result<Vec<Redacted>> {
    let bases = match (settings.mirrors.get(name), name) {
        (Some(configured), _) if !configured.is_empty() => configured.clone(),
        (_, "conda") => vec![conda_alias()],
        (_, "pypi") => pip_settings::indexes()?,
        (_, "debian") => apt_sources().into_iter().chain([PUBLIC_DEBIAN_MIRROR.into()]).collect(),
        _ => bail!(
            "no address is known for `mirror://{name}`";
            "add `{name} = [\"https://…\"]` under `[mirrors]` in `config.toml`"
        ),
    };
    Ok(bases.iter().map(|base| Redacted::new(base.trim_end_matches('/'))).collect())
}

fn conda_alias() -> String {
    let from_file = |path: PathBuf| {
        let text = std::fs::read_to_string(path).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix("channel_alias:"))?;
        Some(value.split_whitespace().next()?.trim_matches(['"', '\'']).to_string())
    };
    let home = settings::user_home().unwrap_or_default();
    let in_home = [".mambarc", ".condarc", ".conda/condarc", ".config/conda/condarc"];
    let paths = settings::path("CONDARC").into_iter().chain(in_home.map(|name| home.join(name)));
    (["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"].into_iter().find_map(settings::variable))
        .or_else(|| paths.chain(["/etc/conda/.condarc".into()]).find_map(from_file))
        .unwrap_or_else(|| {
            ChannelConfig::default_with_root_dir("/".into()).channel_alias.to_string()
        })
}

/// The machine's apt sources that serve Debian itself.
fn apt_sources() -> Vec<String> {
    let mut paths = files::list(Path::new("/etc/apt/sources.list.d")).unwrap_or_default();
    paths.push("/etc/apt/sources.list".into());
    let mut found = Vec::new();
    for text in paths.iter().filter_map(|path| std::fs::read_to_string(path).ok()) {
        let lines =
            text.lines().filter(|line| line.starts_with("deb") || line.starts_with("URIs:"));
        for word in lines.flat_map(str::split_whitespace).map(|word| word.trim_end_matches('/')) {
            let base = word.strip_suffix("/debian").filter(|base| base.starts_with("http"));
            // Vendors keep their own packages under longer paths that end the same way.
            if base.is_some_and(|base| base.matches('/').count() == 2)
                && !found.iter().any(|known| known == word)
            {
                found.push(word.to_string());
            }
        }
    }
    found
}

/// The Python indexes for a client of its own to read, each with its login from `~/.netrc`.
pub fn indexes_with_logins(settings: &Settings) -> Result<Vec<Url>> {
    let one = |index: Redacted| {
        let mut url = index.url().context(|| format!("the index `{index}`"))?;
        if let Some((login, password)) =
            url.host_str().filter(|_| url.username().is_empty()).and_then(netrc::credentials)
        {
            let _ = (url.set_username(&login), url.set_password(Some(&password)));
        }
        Ok(url)
    };
    bases("pypi", settings)?.into_iter().map(one).collect()
}
