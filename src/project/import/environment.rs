//! conda's `environment.yml`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::options::NonFiniteFloatPolicy;

use super::conda_spec::CondaSpec;
use super::imported::{Imported, ItemKind};
use super::place::Folders;
use super::requirements::{Reader, Source, without_comment};
use super::selector;
use crate::error::{Result, WithContext, bail};
use crate::model::{Os, Platform, Variable};

const CONDA_FORGE: &str = "conda-forge";
const KNOWN_KEYS: [&str; 6] =
    ["name", "prefix", "dependencies", "channels", "variables", "platforms"];

#[derive(Deserialize)]
struct File {
    dependencies: Option<Vec<Value>>,
    channels: Option<Vec<String>>,
    variables: Option<BTreeMap<String, Option<String>>>,
    platforms: Option<Vec<String>>,
}

/// An entry of conda's list, and the platforms that its selectors allow.
type Entry<'a> = (CondaSpec<'a>, Vec<Platform>);

pub fn read(imported: &mut Imported, content: &str, path: &Path, folders: &Folders) -> Result<()> {
    let keys: BTreeMap<String, Value> = parse(content)?;
    for key in ["dependencies", "channels", "platforms"] {
        if keys.get(key).is_some_and(|value| !value.is_array() && !value.is_null()) {
            bail!("`{key}` is not a list"; "write each entry on a line of its own, after `- `");
        }
    }
    let file: File = parse(content)?;
    let dependencies = file.dependencies.context(|| "it has no `dependencies`")?;
    let mut list = List::new(content, path, Reader::new(imported, folders));
    for dependency in &dependencies {
        list.dependency(dependency, &Platform::ALL)?;
    }
    let entries = list.finish();

    let listed = file.channels.unwrap_or_default();
    let is_conda_forge = listed.iter().any(|name| name == CONDA_FORGE)
        && listed.iter().all(|name| name == CONDA_FORGE || name == "nodefaults");
    take_channels(imported, &listed, &entries);
    take_packages(imported, &entries, is_conda_forge);
    for (name, value) in file.variables.unwrap_or_default() {
        take_variable(imported, name, &value.unwrap_or_default());
    }
    for name in file.platforms.unwrap_or_default() {
        match Platform::ALL.into_iter().find(|platform| platform.conda_subdir() == name) {
            Some(platform) if imported.platforms.contains(&platform) => {}
            Some(platform) => imported.platforms.push(platform),
            None => imported.leave(format!("the platform `{name}`, which mlstore does not have")),
        }
    }
    for key in keys.keys().filter(|key| !KNOWN_KEYS.contains(&key.as_str())) {
        imported.leave(format!("the key `{key}`, which mlstore does not know"));
    }
    Ok(())
}

fn parse<T: serde::de::DeserializeOwned>(content: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        // A quoted line could hold a channel's token.
        with_snippet: false,
        // `n` and `no` are names here.
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    Ok(serde_saphyr::from_str_with_options(content, options)?)
}

/// Walks `dependencies` beside the file's text, since parsed values keep no lines or comments.
struct List<'a, 'r> {
    path: &'a Path,
    lines: Vec<&'a str>,
    /// How many lines are behind.
    passed: usize,
    /// The selectors that no entry has used yet, by line number.
    selectors: BTreeMap<usize, &'a str>,
    pip: Reader<'r>,
    entries: Vec<Entry<'a>>,
}

impl<'a, 'r> List<'a, 'r> {
    fn new(content: &'a str, path: &'a Path, pip: Reader<'r>) -> Self {
        let lines: Vec<_> = content.lines().collect();
        // A channel further up may have the name of a package.
        let passed = lines.iter().position(|line| line.starts_with("dependencies")).unwrap_or(0);
        let selectors = (1..)
            .zip(&lines)
            .filter_map(|(number, line)| Some((number, selector::in_comment(line)?)))
            .collect();
        Self { path, lines, passed, selectors, pip, entries: Vec::new() }
    }

    fn dependency(&mut self, value: &'a Value, platforms: &[Platform]) -> Result<()> {
        match value {
            Value::Null => {}
            Value::String(text) => {
                let platforms = self.go_to(text, platforms);
                let spec = CondaSpec::new(text);
                if spec.text.contains('/') {
                    let name = spec.name.split('?').next().unwrap_or_default().rsplit('/').next();
                    let name = name.unwrap_or_default();
                    self.pip.imported.leave(format!("`{name}`: name a package, not its address"));
                } else if !platforms.is_empty() {
                    self.entries.push((spec, platforms));
                }
            }
            Value::Object(table) => {
                for (key, value) in table {
                    self.keyed(key, value, platforms)?;
                }
            }
            _ => bail!("`dependencies` has an entry that is neither a package nor a `pip` list"),
        }
        Ok(())
    }

    /// `pip: [...]` or `sel(CONDITION): PACKAGE`.
    fn keyed(&mut self, key: &str, value: &'a Value, platforms: &[Platform]) -> Result<()> {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        if let Some(condition) = key.strip_prefix("sel(").and_then(|rest| rest.strip_suffix(')')) {
            let platforms = self.select(condition, platforms);
            return values.iter().try_for_each(|value| self.dependency(value, &platforms));
        } else if key != "pip" {
            bail!("`dependencies` has a key that is neither `pip` nor `sel(...)`");
        }
        let platforms = self.go_to("pip:", platforms);
        for value in values.iter().filter(|value| !value.is_null()) {
            let text = value.as_str().context(|| "the `pip` list has an entry that is no text")?;
            for line in text.lines().map(without_comment) {
                let platforms = self.go_to(line, &platforms);
                if !platforms.is_empty() {
                    let mut source = Source::new(self.path, &platforms);
                    source.line = self.passed.max(1);
                    self.pip.line(line, source)?;
                }
            }
        }
        Ok(())
    }

    /// Moves on to the line that has `entry`, and narrows `platforms` by that line's selector.
    fn go_to(&mut self, entry: &str, platforms: &[Platform]) -> Vec<Platform> {
        let has_entry = |line: &&str| {
            let value = without_comment(line).trim_start();
            let value = value.strip_prefix("- ").unwrap_or(value).trim();
            let value = match value.strip_prefix("sel(") {
                Some(rest) => rest.split_once(':').map_or(rest, |(_, value)| value.trim()),
                None => value,
            };
            value.trim_matches(['"', '\'']) == entry.trim().trim_matches(['"', '\''])
        };
        let Some(distance) = self.lines.iter().skip(self.passed).position(has_entry) else {
            return platforms.to_vec();
        };
        self.passed += distance + 1;
        match self.selectors.remove(&self.passed) {
            Some(condition) => self.select(condition, platforms),
            None => platforms.to_vec(),
        }
    }

    fn select(&mut self, condition: &str, platforms: &[Platform]) -> Vec<Platform> {
        selector::select(condition, platforms).unwrap_or_else(|| {
            self.leave_selector(condition);
            platforms.to_vec()
        })
    }

    fn leave_selector(&mut self, condition: &str) {
        let line = format!("the selector `{condition}`: its line is taken for every platform");
        self.pip.imported.leave(line);
    }

    fn finish(mut self) -> Vec<Entry<'a>> {
        for condition in std::mem::take(&mut self.selectors).into_values() {
            self.leave_selector(condition);
        }
        self.pip.finish();
        self.entries
    }
}

fn take_channels(imported: &mut Imported, listed: &[String], entries: &[Entry]) {
    let mut channels = Vec::new();
    for channel in listed {
        channels.extend(usable_channel(imported, channel).filter(|new| !channels.contains(new)));
    }
    let mut tied = Vec::new();
    for (spec, _) in entries {
        let Some(channel) = spec.channel.and_then(|name| usable_channel(imported, name)) else {
            continue;
        };
        if !channels.contains(&channel) {
            // conda-forge has nearly everything, so a channel after it would not be asked.
            let at = channels.iter().position(|other| other == CONDA_FORGE);
            channels.insert(at.unwrap_or(channels.len()), channel.clone());
        }
        tied.push((channel, spec.name));
    }
    if !channels.iter().any(|channel| channel == CONDA_FORGE) {
        channels.push(CONDA_FORGE.into());
    }
    tied.retain(|(channel, _)| Some(channel) != channels.first());
    let tied: Vec<_> = tied.iter().map(|(channel, name)| format!("{channel}::{name}")).collect();
    imported.leave_all("the channel in", &tied, "a package comes from the first that has it");
    if channels != [CONDA_FORGE] {
        imported.channels = channels;
    }
}

/// The channel as the project is to name it, or `None` for Anaconda's own.
pub(super) fn usable_channel(imported: &mut Imported, channel: &str) -> Option<String> {
    let public = imported.public_address(channel);
    let mut name = public.trim_end_matches('/');
    for subdir in Platform::ALL.map(Platform::conda_subdir).into_iter().chain(["noarch"]) {
        name = name.strip_suffix(&format!("/{subdir}")).unwrap_or(name);
    }
    let parts_of_defaults = ["pkgs/main", "pkgs/free", "pkgs/r", "pkgs/msys2"];
    if matches!(name, "defaults" | "anaconda" | "main")
        || parts_of_defaults.iter().any(|part| name.ends_with(part))
    {
        imported.leave(format!("the channel `{name}`: conda-forge takes its place"));
        None
    } else if name.contains('$') {
        imported.leave(format!("the channel `{name}`, which has a variable in it"));
        None
    } else {
        (name != "nodefaults").then(|| name.into())
    }
}

fn take_packages(imported: &mut Imported, entries: &[Entry], is_conda_forge: bool) {
    let has = |name| entries.iter().any(|(spec, _)| spec.name == name);
    // `conda env export` pins all that is installed, down to what nobody asks for by name.
    let is_export = entries.iter().all(|(spec, _)| spec.is_pinned())
        && ["ca-certificates", "_libgcc_mutex", "libffi", "vc"].into_iter().any(has);
    let has_builds_for = match (is_conda_forge, is_export) {
        (false, _) => Vec::new(),
        (true, false) => Platform::ALL.to_vec(),
        (true, true) => exported_on(entries),
    };
    let mut low_level = Vec::new();
    let mut loosened = 0;
    for (spec, platforms) in entries {
        if is_export && (spec.is_of_one_system() || !is_conda_forge && spec.is_of_one_channel()) {
            low_level.push(spec.name.to_string());
        } else if spec.has_exact_build() {
            let (exact, loose): (Vec<_>, Vec<_>) =
                platforms.iter().partition(|platform| has_builds_for.contains(platform));
            imported.add(ItemKind::Conda, spec.text, &exact);
            imported.add(ItemKind::Conda, spec.without_build, &loose);
            loosened += usize::from(!loose.is_empty());
        } else {
            imported.add(ItemKind::Conda, spec.text, platforms);
        }
    }
    if loosened > 0 {
        let packages = crate::words::count(loosened, "package");
        let scope = match has_builds_for.as_slice() {
            [] => String::new(),
            kept => format!(", except on {}", crate::words::quoted(kept)),
        };
        imported.leave(format!(
            "the build strings of {packages}{scope}: each fits only one channel and platform"
        ));
    }
    let reason = "they belong to one platform or channel, and the solver adds what is needed";
    imported.leave_all("the low-level packages", &low_level, reason);
}

/// The platforms that an export may have been made on, going by what it has installed.
fn exported_on(entries: &[Entry]) -> Vec<Platform> {
    if entries.iter().any(|(spec, _)| spec.is_of_windows()) {
        return Vec::new();
    }
    // On Linux, Python needs a linker whose package is named after the platform.
    let linker = entries.iter().find_map(|(spec, _)| spec.name.strip_prefix("ld_impl_"));
    let is_linux = entries.iter().any(|(spec, _)| spec.name.starts_with("libgcc"));
    let fits = |platform: &Platform| match linker {
        Some(subdir) => platform.conda_subdir() == subdir,
        None => is_linux == (platform.os == Os::Linux),
    };
    Platform::ALL.into_iter().filter(fits).collect()
}

fn take_variable(imported: &mut Imported, name: String, value: &str) {
    let upper = name.to_uppercase();
    let is_secret = upper.ends_with("_KEY")
        || upper.split('_').any(|word| {
            matches!(word, "TOKEN" | "SECRET" | "PASS" | "PASSWD" | "APIKEY")
                || word.ends_with("PASSWORD")
        });
    if name.parse::<Variable>().is_err() {
        imported.leave(format!("the variable `{name}`, whose name a shell cannot take"));
    } else if is_secret {
        imported.leave(format!(
            "the variable `{name}`, which looks like a secret: set it in your shell, or put the \
             login in `~/.netrc`"
        ));
    } else {
        let words: Vec<_> = value.split(' ').map(|word| imported.public_address(word)).collect();
        imported.env.insert(name, words.join(" "));
    }
}
