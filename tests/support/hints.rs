//! Advice must work: each command that a message suggests runs as printed, and each setting that it
//! names is taken where it says. `Site::sh` holds every script's output to that.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::{Outcome, Site};

/// How the settings of a project, a manifest and `config.toml` start.
const TABLES: [&str; 19] = [
    "audit",
    "build",
    "cache",
    "check",
    "conda",
    "deps",
    "env",
    "environment",
    "export",
    "fetch",
    "host",
    "layout",
    "mirrors",
    "platform",
    "python",
    "source",
    "toolchain",
    "unset",
    "variant",
];
/// A script that has one of these may have run mlstore somewhere else than its site.
const MOVES: [&str; 7] = ["cd ", "HOME=", "MLSTORE_", "export ", "unshare", "ulimit", "strace"];

/// What stands between backticks.
pub fn literals(line: &str) -> impl Iterator<Item = &str> {
    line.split('`').skip(1).step_by(2)
}

fn commands(line: &str) -> impl Iterator<Item = &str> {
    literals(line).filter(|literal| literal.starts_with("mlstore "))
}

fn is_new(advice: &str) -> bool {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    SEEN.lock().unwrap().insert(advice.into())
}

impl Site {
    #[track_caller]
    pub(super) fn check_hints(&self, outcome: &Outcome) {
        let all = outcome.stderr.lines().chain(outcome.stdout.lines());
        let is_advice = |line: &&str| {
            let starts = ["hint: ", "what to do: ", "warning: ", "next: "];
            starts.iter().any(|start| line.trim_start().starts_with(start))
        };
        let advice = Vec::from_iter(all.filter(is_advice));
        let faults = advice.iter().flat_map(|line| faults_in_advice(line));
        let mut faults = Vec::from_iter(faults);

        // Only after the last message is the site still as that message found it.
        let has_moved = MOVES.iter().any(|sign| outcome.script.contains(sign));
        if let Some((_, error)) = outcome.stderr.rsplit_once("error: ").filter(|_| !has_moved)
            && outcome.code == Some(1)
        {
            let hints = Vec::from_iter(error.lines().filter(|line| line.starts_with("hint: ")));
            let suggested = hints.iter().flat_map(|hint| commands(hint));
            faults.extend(suggested.filter_map(|command| self.try_out(command)));
            faults.extend(misplaced_for_sdist(error, &hints));
        }
        let Outcome { script, stderr, .. } = outcome;
        assert!(faults.is_empty(), "{faults:#?}\n--- script\n{script}\n--- stderr\n{stderr}");
    }

    /// Runs a command that changes nothing. Of another, it only shows that its package is found.
    fn try_out(&self, command: &str) -> Option<String> {
        let words = shlex::split(command)?;
        let is_placeholder = |word: &String| word.contains(['A', 'E', 'I', 'U']);
        let trial = match Vec::from_iter(words.iter().map(String::as_str))[1..] {
            _ if words.iter().any(is_placeholder) => return None,
            ["info" | "list" | "log" | "search" | "why", ..] => format!("{command} --offline"),
            ["build" | "debug" | "fetch", spec, ..] if !spec.starts_with('-') => {
                format!("mlstore info --offline {spec}")
            }
            ["build" | "fetch" | "lock" | "update", ..] => {
                "until [ -e mlstore.toml ]; do [ $PWD != / ]; cd ..; done".into()
            }
            _ => return None,
        };
        let Outcome { code, stderr, .. } = self.spawn(&trial).finish();
        (code != Some(0)).then(|| format!("`{command}` does not run: {trial}: {stderr}"))
    }
}

/// An sdist has no manifest, so advice for one must say where its settings go, and fit there.
fn misplaced_for_sdist(error: &str, hints: &[&str]) -> Vec<String> {
    if !error.starts_with("cannot build `pypi-") {
        return Vec::new();
    }
    let table = hints.iter().flat_map(|hint| literals(hint)).find(|it| it.starts_with("[python."));
    let keys = hints.iter().flat_map(|hint| literals(hint)).filter(|it| is_setting(it));
    let keys = keys.filter(|key| !key.starts_with("[python.") && !key.starts_with("host."));
    let check = |key: &str| match table {
        Some(table) => refusal(table, key, &["mlstore.toml"]),
        None => Some(format!("nothing says where `{key}` goes")),
    };
    keys.filter_map(check).collect()
}

/// What is wrong with the commands and settings of one message, wherever it is shown.
pub fn faults_in_advice(line: &str) -> Vec<String> {
    let mut faults = Vec::from_iter(commands(line).filter(|it| is_new(it)).filter_map(usage_error));
    let all = ["mlstore.toml", "config.toml", "manifests/a/1.toml"];
    let named = Vec::from_iter(all.into_iter().filter(|file| line.contains(&format!("`{file}`"))));
    let files = if named.is_empty() { &all[..] } else { &named };
    let table = line.split_once("under `[").and_then(|(_, rest)| rest.split_once('`'));
    let table = table.map(|(name, _)| format!("[{name}")).unwrap_or_default();
    for literal in literals(line) {
        let is_key = !literal.starts_with('[');
        if is_setting(literal) || is_key && !table.is_empty() && literal.contains(" = ") {
            faults.extend(refusal(if is_key { &table } else { "" }, literal, files));
        }
    }
    faults
}

fn is_setting(literal: &str) -> bool {
    let name = literal.trim_start_matches('[');
    let Some(end) = name.find(['.', ']']) else { return false };
    let is_file = [".toml", ".yml", ".txt"].iter().any(|ending| literal.ends_with(ending));
    TABLES.contains(&&name[..end]) && !is_file
}

/// A setting that cannot be read stops mlstore after its arguments are parsed, and before any work.
fn usage_error(command: &str) -> Option<String> {
    let public_key = "mlstore-ed25519:11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=";
    let words = shlex::split(&command.replace(" KEY", &format!(" {public_key}")))?;
    let site = Site::new().with("MLSTORE_OFFLINE", "unreadable");
    let output = site.command(site.program("mlstore")).args(&words[1..]).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (!said.contains("`MLSTORE_OFFLINE` is")).then(|| format!("`{command}` is no command: {said}"))
}

/// Why none of the `files` takes `setting` under `table`.
fn refusal(table: &str, setting: &str, files: &[&str]) -> Option<String> {
    let (text, has_value) = match setting.split_once("] ") {
        _ if setting.contains(" = ") => (format!("{table}\n{setting}"), true),
        Some((table, key)) => (format!("{table}]\n{key} = {{}}"), false),
        None if setting.starts_with('[') => (format!("{table}\n{setting}"), false),
        None => (format!("{table}\n{setting} = {{}}"), false),
    };
    if !is_new(&format!("{files:?} {text}")) {
        return None;
    }
    let complaint = |file: &&str| {
        let site = Site::new();
        let site = site.with("XDG_CONFIG_HOME", site.folder.display());
        site.write(&file.replace("config.toml", "mlstore/config.toml"), &text);
        let said =
            site.spawn("mlstore search a; mlstore info --offline cuda-wheels").finish().stderr;
        Some(said).filter(|said| said.contains(if has_value { ".toml" } else { "unknown key" }))
    };
    let complaints: Option<String> = files.iter().map(complaint).collect();
    complaints.map(|said| format!("{text:?} is not taken: {said}"))
}
