//! conda's and mamba's settings that say where channels are.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mlstore_store::files;
use serde::Deserialize;

use crate::error::{Result, WithContext, bail};
use crate::report::Reporter;
use crate::settings;
use crate::text::Text;

/// These change where or how conda connects.
const UNSUPPORTED: [&str; 9] = [
    "allowlist_channels",
    "whitelist_channels",
    "denylist_channels",
    "channel_settings",
    "client_ssl_cert",
    "client_cert",
    "migrated_channel_aliases",
    "migrated_custom_channels",
    "proxy_servers",
];

/// All files as one. The addresses are as written, so each needs `expand`.
#[derive(Default)]
pub struct Condarc {
    pub channel_alias: Option<String>,
    /// A name → the address that it lies under.
    pub custom_channels: BTreeMap<String, String>,
    /// A name → addresses of the channel itself.
    pub mirrored_channels: BTreeMap<String, Vec<String>>,
    /// A name → the channels that it stands for.
    pub multichannels: BTreeMap<String, Vec<String>>,
    pub channels: Vec<String>,
}

/// A key with no value counts as absent.
#[derive(Default, Deserialize)]
struct File {
    channel_alias: Option<String>,
    custom_channels: Option<BTreeMap<String, String>>,
    mirrored_channels: Option<BTreeMap<String, Vec<String>>>,
    custom_multichannels: Option<BTreeMap<String, Vec<String>>>,
    default_channels: Option<Vec<String>>,
    #[serde(alias = "channel")]
    channels: Option<Vec<String>>,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

impl Condarc {
    pub fn read(reporter: &dyn Reporter) -> Result<Self> {
        let mut all = Self::default();
        for path in search_path() {
            let Some(text) = Text::read_if_any(&path)? else { continue };
            let file = parse(&text.content).context(|| format!("cannot read `{}`", text.name))?;
            let is_set = |key: &&str| file.others.get(*key).is_some_and(has_content);
            for key in UNSUPPORTED.into_iter().filter(is_set) {
                reporter.warn(&format!("`{key}` in `{}` is not supported", text.name));
            }
            all.channel_alias = file.channel_alias.or(all.channel_alias);
            all.custom_channels.extend(file.custom_channels.unwrap_or_default());
            all.mirrored_channels.extend(file.mirrored_channels.unwrap_or_default());
            all.multichannels.extend(file.custom_multichannels.unwrap_or_default());
            all.multichannels.extend(file.default_channels.map(|list| ("defaults".into(), list)));
            all.channels.splice(..0, file.channels.unwrap_or_default());
        }
        if let Some(path) = authorities().filter(|path| !path.exists()) {
            let path = path.display();
            reporter.warn(&format!("conda's `ssl_verify` names `{path}`, which does not exist"));
        }
        let variables = ["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"];
        all.channel_alias =
            variables.into_iter().find_map(settings::variable).or(all.channel_alias);
        if let Some(list) = settings::variable("CONDA_CHANNELS") {
            all.channels.splice(..0, list.split(',').map(|entry| entry.trim().into()));
        }
        Ok(all)
    }
}

/// The file or folder of certificate authorities that `ssl_verify` names. Checking is never turned
/// off. `Condarc::read` reports any fault.
pub fn authorities() -> Option<PathBuf> {
    let in_file = |path: PathBuf| {
        let mut others = parse(&Text::read_if_any(&path).ok()??.content).ok()?.others;
        others.remove("ssl_verify").or(others.remove("verify_ssl"))
    };
    let variable =
        ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"].into_iter().find_map(settings::variable);
    let value =
        variable.map(Into::into).or_else(|| search_path().into_iter().rev().find_map(in_file))?;
    let switches = ["", "true", "false", "yes", "no", "on", "off", "0", "1", "truststore"];
    let path = value.as_str().filter(|text| !switches.contains(&&*text.to_lowercase()))?;
    Some(settings::with_home_expanded(&expand(path).ok()?))
}

fn parse(text: &str) -> Result<File> {
    match serde_saphyr::from_str::<Option<File>>(text) {
        Ok(file) => Ok(file.unwrap_or_default()),
        // The parser's own report quotes the lines around it, which may hold a token.
        Err(error) => match error.location() {
            Some(place) => bail!("line {} is not valid YAML, or has the wrong type", place.line()),
            None => bail!("it is not valid YAML"),
        },
    }
}

fn has_content(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Null => false,
        serde_json::Value::Array(list) => !list.is_empty(),
        serde_json::Value::Object(map) => !map.is_empty(),
        _ => true,
    }
}

/// A later file overrides an earlier one.
fn search_path() -> Vec<PathBuf> {
    let home = settings::user_home();
    let in_home = |name| home.as_ref().map(|home| home.join(name));
    let in_config = |name| settings::config_folder().map(|folder| folder.join(name));
    let installed = || Some(settings::path("CONDA_EXE")?.parent()?.parent()?.into());
    let folders = [
        Some("/etc/conda".into()),
        Some("/var/lib/conda".into()),
        settings::path("CONDA_ROOT").or_else(installed),
        settings::path("MAMBA_ROOT_PREFIX"),
        in_config("conda"),
        in_home(".config/conda"),
        in_home(".conda"),
        in_config("mamba"),
        in_home(".mamba"),
    ];
    let names = [".condarc", "condarc", "condarc.d", ".mambarc", "mambarc", "mambarc.d"];
    let in_folder = |folder: PathBuf| names.map(|name| folder.join(name));
    let mut paths: Vec<_> = folders.into_iter().flatten().flat_map(in_folder).collect();
    paths.extend([".condarc", ".mambarc"].into_iter().filter_map(in_home));
    paths.extend(settings::path("CONDA_PREFIX").into_iter().flat_map(in_folder));
    paths.extend(["CONDARC", "MAMBARC"].into_iter().filter_map(settings::path));
    paths.into_iter().flat_map(file_or_folder).collect()
}

/// A folder stands for its YAML files. One that cannot be listed stays, to fail when it is read.
fn file_or_folder(path: PathBuf) -> Vec<PathBuf> {
    let listed = path.is_dir().then(|| files::list(&path).ok()).flatten();
    let Some(mut paths) = listed else { return vec![path] };
    paths.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
    paths.sort();
    paths
}

/// Fills in `${NAME}` and `$NAME`. An unset `$NAME` stays, since it may be part of a password.
pub fn expand(text: &str) -> Result<String> {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_string();
    for part in parts {
        if let Some((name, rest)) = part.strip_prefix('{').and_then(|part| part.split_once('}')) {
            let unset = || format!("conda's settings use `${{{name}}}`, which is not set");
            expanded += &(settings::variable(name).context(unset)? + rest);
            continue;
        }
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, rest) = part.split_at(end.unwrap_or(part.len()));
        expanded += &(settings::variable(name).unwrap_or_else(|| format!("${name}")) + rest);
    }
    Ok(expanded)
}

#[test]
fn a_file_may_be_empty_and_may_have_settings_of_any_type() {
    let seed = "channels:\nssl_verify: no\ncustom_channels: {a: 'https://${B}/$C'} # d\nn: 1.5";
    for text in ["", "# nothing\n", "{}", seed] {
        assert!(parse(text).is_ok(), "{text}");
    }
    crate::testing::fuzz_text(&[seed], |text| drop((parse(text), expand(text))));
}
