//! The base addresses behind `mirror://NAME/…`. Pins name no host, so these come from the user.

use std::path::Path;

use mlstore_store::files;

use super::redacted::Redacted;
use crate::error::{Result, bail};
use crate::settings::Settings;

/// For machines without apt.
const PUBLIC_DEBIAN_MIRROR: &str = "https://mirrors.kernel.org/debian";

/// For any name but `conda` and `pypi`, which go by those tools' settings too.
pub fn bases(name: &str, settings: &Settings) -> Result<Vec<Redacted>> {
    let bases = match (settings.mirrors.get(name), name) {
        (Some(configured), _) if !configured.is_empty() => configured.clone(),
        (_, "debian") => apt_sources().into_iter().chain([PUBLIC_DEBIAN_MIRROR.into()]).collect(),
        _ => bail!(
            "no address is known for `mirror://{name}`";
            "add `{name} = [\"https://…\"]` under `[mirrors]` in `config.toml`"
        ),
    };
    Ok(bases.iter().map(|base| Redacted::new(base.trim_end_matches('/'))).collect())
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
