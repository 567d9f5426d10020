//! What conda's `activate` would add for a set: its `env_vars.d`, and what its `activate.d` sets.
//!
//! The scripts run once, in the sandbox, and the variables are kept as a package of their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Digest, Entry, Hold, Record, Store, Tree, files};
use serde::{Deserialize, Serialize};

use super::link_flags;
use crate::derived::{Derived, Kind};
use crate::error::{Result, WithContext, bail};
use crate::model::{INHERITED, Variable, Variables};
use crate::sandbox::{self, Backend, Job, Mount};
use crate::settings::{self, Settings};
use crate::text::Text;
use crate::words;

pub const PREFIX_VARIABLE: &str = "CONDA_PREFIX";
const SCRIPT: &str = include_str!("activate.sh");
const FILE: &str = "variables.json";
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
/// The shell's own.
const NOT_EXPORTED: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

#[derive(Default, Serialize, Deserialize)]
struct Activation {
    values: BTreeMap<String, String>,
    /// What a variable becomes if it had a value, for which `INHERITED` stands.
    inheriting: BTreeMap<String, String>,
    /// The folders that the scripts put before and after the `PATH` that they were given.
    path: [Vec<String>; 2],
}

/// A conda set in the store.
pub struct Set<'a> {
    pub record: &'a Record,
    pub store: &'a Store,
}

impl Set<'_> {
    fn prefix(&self) -> PathBuf {
        self.store.prefix(&self.record.prefix)
    }

    fn files(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        let mut paths =
            files::list(&self.prefix().join("etc/conda").join(folder)).unwrap_or_default();
        paths.retain(|path| files::name(path).ends_with(ending));
        paths
    }

    pub fn has_scripts(&self) -> bool {
        !self.files("activate.d", ".sh").is_empty()
    }

    /// Those of `env_vars.d`, where the set's prefix is `seen`.
    fn stated_variables(&self, seen: &str) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for path in self.files("env_vars.d", ".json") {
            let text = Text::read(&path)?;
            let stated: BTreeMap<Variable, String> =
                serde_json::from_str(&text.content).context(|| &text.name)?;
            let own = self.prefix().display().to_string();
            variables.extend(
                stated.into_iter().map(|(name, value)| (name.into(), value.replace(&own, seen))),
            );
        }
        Ok(variables)
    }

    /// Bash that activates the set for a build, which sees its prefix at `seen`.
    pub fn code_for_build(&self, seen: &str) -> Result<String> {
        let mut code = format!("export {PREFIX_VARIABLE}={}; ", shlex::try_quote(seen)?);
        for (name, value) in self.stated_variables(seen)? {
            code += &format!("export {name}={}; ", shlex::try_quote(&value)?);
        }
        for path in self.files("activate.d", ".sh") {
            let script = format!("{seen}/etc/conda/activate.d/{}", files::name(&path));
            code += &format!("source {} || true; ", shlex::try_quote(&script)?);
        }
        Ok(code + "set +u -e; ")
    }

    /// The package with the set's variables and link flags. `None` if it has neither. Its scripts
    /// run only if `runs_scripts`.
    pub fn activate(
        &self,
        runs_scripts: bool,
        settings: &Settings,
    ) -> Result<Option<(Record, Hold)>> {
        let runs_scripts = runs_scripts && self.has_scripts();
        let has_link_flags = self.record.exports.search.contains_key(link_flags::VARIABLE);
        if !runs_scripts && !has_link_flags && self.files("env_vars.d", ".json").is_empty() {
            return Ok(None);
        }
        let (key, tree) = (&self.record.key, self.record.installed());
        let home = settings::user_home().filter(|_| runs_scripts);
        let identity = (Kind::Activation.name(), key, tree, runs_scripts, SCRIPT, &home);
        let derived = Derived {
            kind: Kind::Activation,
            version: "0",
            key: Digest::of(serde_json::to_vec(&identity)?),
            members: vec![self.record],
            search: Some((link_flags::VARIABLE, link_flags::FOLDER)),
        };
        let made = derived.realise(self.store, |_, staging| {
            let values = self.stated_variables(&self.prefix().display().to_string())?;
            let mut activation = Activation { values, ..Activation::default() };
            if runs_scripts {
                self.run_scripts(&mut activation, home.as_deref(), settings)?;
            }
            let text = serde_json::to_string_pretty(&activation)?;
            let text = text.replace(self.store.path(), PLACEHOLDER);
            let mut tree = Tree::default();
            tree.insert(FILE.parse()?, Entry::File(staging.add_bytes(text.as_bytes(), false)?))?;
            link_flags::copy_into(&mut tree, self.record, staging)?;
            Ok(tree)
        });
        made.map(Some)
    }

    /// They see the set and the system's programs, as under conda, and nothing of the user's.
    fn run_scripts(
        &self,
        activation: &mut Activation,
        home: Option<&Path>,
        settings: &Settings,
    ) -> Result<()> {
        let work = self.store.scratch()?;
        let prefix = self.prefix();
        let mut env = activation.values.clone();
        env.insert(PREFIX_VARIABLE.into(), prefix.display().to_string());
        env.insert("PATH".into(), format!("{}/bin:{SYSTEM_PATH}", prefix.display()));
        env.insert("TMPDIR".into(), work.path().display().to_string());
        env.extend(home.map(|home| ("HOME".into(), home.display().to_string())));
        let mount =
            |path: &Path, writable| Mount { source: path.into(), target: path.into(), writable };
        let mut job = Job {
            mounts: vec![mount(&prefix, false), mount(work.path(), true)],
            command: ["/bin/bash", "-c", SCRIPT, "activate", INHERITED].map(String::from).into(),
            env,
            folder: work.path().into(),
            ..Job::empty(Backend::choose(settings, self.store.scratch()?.path())?)
        };
        sandbox::show_host_system(&mut job);
        let mut output = Vec::new();
        job.run(self.store.scratch()?.path(), &mut output, &|_| ())?;
        let output = String::from_utf8_lossy(&output);
        let [Some(before), Some(after), inheriting] =
            ["before", "after", "inheriting"].map(|name| section(&output, name))
        else {
            let said = output.rsplit('\0').next().unwrap_or_default();
            bail!("one of them ended the shell\n  | {}", words::printable(said.trim()));
        };
        for (name, value) in after.into_iter().filter(|(name, _)| !NOT_EXPORTED.contains(name)) {
            if name == "PATH" {
                activation.path = added_folders(before.get(name).unwrap_or(&""), value);
            } else if before.get(name) != Some(&value) && name.parse::<Variable>().is_ok() {
                let second = inheriting.as_ref().and_then(|variables| variables.get(name));
                let template = second.and_then(|text| template_of(name, text));
                activation.inheriting.extend(template.map(|text| (name.into(), text)));
                activation.values.insert(name.into(), value.into());
            }
        }
        Ok(())
    }
}

/// The folders of the search path `new` that come before those of `old`, and its other new ones.
fn added_folders(old: &str, new: &str) -> [Vec<String>; 2] {
    let is_old = |folder: &str| old.split(':').any(|other| other == folder);
    let folders: Vec<_> = new.split(':').filter(|folder| !folder.is_empty()).collect();
    let first_old = folders.iter().position(|folder| is_old(folder)).unwrap_or(folders.len());
    [&folders[..first_old], &folders[first_old..]]
        .map(|part| part.iter().filter(|it| !is_old(it)).map(ToString::to_string).collect())
}

/// `value`, with `INHERITED` for what `name` held before. `None` if that is not in it, or if what
/// another variable held is, since only its own old value can be filled in.
fn template_of(name: &str, value: &str) -> Option<String> {
    let own = format!("{INHERITED}{name}@");
    let count = value.matches(&own).count();
    (count > 0 && count == value.matches(INHERITED).count()).then(|| value.replace(&own, INHERITED))
}

/// The variables that the script has printed under `name`.
fn section<'a>(output: &'a str, name: &str) -> Option<BTreeMap<&'a str, &'a str>> {
    let (_, rest) = output.split_once(&format!("\0--{name}\0"))?;
    let (body, _) = rest.split_once("\0--\0")?;
    Some(body.split('\0').filter_map(|line| line.split_once('=')).collect())
}

/// Adds the variables of the package that `Set::activate` gave. What is set already stays.
pub fn apply(record: &Record, store: &Store, variables: &mut Variables) -> Result<()> {
    let bytes = fs_err::read(store.prefix(&record.prefix).join(FILE))?;
    let Activation { values, mut inheriting, path: [first, last] } =
        serde_json::from_slice(&bytes)?;
    if !variables.values.contains_key("PATH") && first.len() + last.len() > 0 {
        let folders = variables.search.entry("PATH".into()).or_default();
        folders.splice(..0, first);
        folders.extend(last);
    }
    for (name, value) in values {
        if variables.values.contains_key(&name) {
            continue;
        } else if let Some(folders) = variables.search.get_mut(&name) {
            let is_new = |folder: &&str| {
                !folder.is_empty() && !SYSTEM_PATH.split(':').any(|usual| usual == *folder)
            };
            folders.extend(value.split(':').filter(is_new).map(String::from));
        } else {
            variables.inheriting.extend(inheriting.remove_entry(&name));
            variables.values.insert(name, value);
        }
    }
    Ok(())
}
