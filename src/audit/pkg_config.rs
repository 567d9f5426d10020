//! A `.pc` file whose folders, libraries or required packages are not there.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::finding::{Finding, FindingKind, Severity};
use super::loader::System;
use super::subject::{Audit, Subject};
use super::system;
use crate::error::Result;
use crate::model::Os;
use crate::settings;

/// Variables that refer to each other can grow without end.
const MAX_VALUE_BYTES: usize = 1 << 16;
/// What every compiler finds by itself.
const ALWAYS_THERE: [&str; 11] =
    ["c", "m", "dl", "rt", "pthread", "util", "resolv", "stdc++", "c++", "gcc_s", "atomic"];
/// What a compiler for Linux finds among its own files, or those of the C library.
const THERE_ON_LINUX: [&str; 8] =
    ["gomp", "gcc", "gcc_eh", "quadmath", "supc++", "stdc++fs", "mvec", "anl"];

/// What a `.pc` file says, with its variables replaced.
#[derive(Default)]
struct PcFile {
    /// `Libs` and `Cflags`. An option and its value are one word.
    flags: Vec<String>,
    requires: Vec<String>,
}

impl PcFile {
    fn read(path: &Path) -> Result<Self> {
        let text =
            String::from_utf8_lossy(&fs_err::read(path)?).replace('\r', "").replace("\\\n", " ");
        let folder = path.with_file_name("");
        let mut variables = BTreeMap::from([("pcfiledir", folder.display().to_string())]);
        let mut file = Self::default();
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            let Some(at) = line.find(['=', ':']) else { continue };
            let name = line[..at].trim();
            let value = expand(line[at + 1..].trim(), &variables);
            if line[at..].starts_with('=') {
                variables.insert(name, value);
            } else if name == "Libs" || name.eq_ignore_ascii_case("Cflags") {
                file.flags.extend(flags_in(&value));
            } else if name == "Requires" {
                file.requires.extend(packages_in(&value));
            }
        }
        Ok(file)
    }
}

fn flags_in(value: &str) -> Vec<String> {
    let mut flags = Vec::<String>::new();
    for word in shlex::split(value).unwrap_or_default() {
        match flags.last_mut() {
            Some(option) if ["-I", "-L", "-l"].contains(&option.as_str()) => *option += &word,
            _ => flags.push(word),
        }
    }
    flags
}

/// The names in a list such as `a >= 1.2, b c`.
fn packages_in(value: &str) -> Vec<String> {
    const COMPARISON: [char; 4] = ['<', '>', '=', '!'];
    let mut names = Vec::new();
    let mut is_version = false;
    for word in value.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
        let name = word.split(COMPARISON).next().filter(|name| !is_version && !name.is_empty());
        names.extend(name.map(String::from));
        is_version = word.ends_with(COMPARISON);
    }
    names
}

/// Where the `.pc` files that `subject` requires may be.
fn search_path(audit: &Audit, subject: &Subject) -> Vec<PathBuf> {
    let own = subject.path.with_file_name("");
    let mut folders = vec![own.clone()];
    let mut prefixes = vec![own.join("../..")];
    prefixes.extend(audit.neighbours.iter().filter_map(|path| Some(path.parent()?.join(".."))));
    prefixes.dedup();
    if audit.search.system == System::All {
        let variables = ["PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"].map(settings::variable);
        folders.extend(variables.iter().flatten().flat_map(std::env::split_paths));
        prefixes.extend(["/usr", "/usr/local", "/opt/homebrew"].map(PathBuf::from));
    }
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    for prefix in prefixes {
        let inside = ["lib", "share", "lib64", &multiarch];
        folders.extend(inside.map(|folder| prefix.join(folder).join("pkgconfig")));
    }
    folders
}

/// The flags of all that `file` requires, directly or not, and its own names that lead nowhere.
fn follow_requires<'a>(file: &'a PcFile, folders: &[PathBuf]) -> (Vec<String>, Vec<&'a String>) {
    let find = |name: &str| {
        folders.iter().map(|folder| folder.join(format!("{name}.pc"))).find(|path| path.is_file())
    };
    let mut flags = Vec::new();
    let mut pending = file.requires.clone();
    let mut seen = HashSet::new();
    while let Some(name) = pending.pop() {
        let path = find(&name).filter(|_| seen.insert(name));
        if let Some(Ok(required)) = path.map(|path| PcFile::read(&path)) {
            flags.extend(required.flags);
            pending.extend(required.requires);
        }
    }
    (flags, file.requires.iter().filter(|name| find(name).is_none()).collect())
}

pub fn check(audit: &Audit, subject: &Subject) -> Result<Vec<Finding>> {
    let file = PcFile::read(&subject.path)?;
    let (inherited, missing) = follow_requires(&file, &search_path(audit, subject));
    let flags = &file.flags;
    let broken = |problem: String, symptom: String, remedy: String| {
        Finding::error(FindingKind::BrokenPkgConfig, &subject.name, problem)
            .seen_as(symptom)
            .remedy(remedy)
    };
    let mut findings = Vec::new();
    for name in missing {
        let finding = broken(
            format!("it requires `{name}`, and there is no `{name}.pc`"),
            format!("Package '{name}' not found"),
            "correct the name, or add the package that has it to `PKG_CONFIG_PATH`".into(),
        );
        // A package's users may bring the other file, so only their environment can tell.
        let severity = if audit.store.is_some() { Severity::Warning } else { Severity::Error };
        findings.push(finding.at_most(severity));
    }
    for path in flags
        .iter()
        .filter_map(|flag| flag.strip_prefix("-I").or(flag.strip_prefix("-L")))
        .filter(|path| !path.is_empty())
    {
        findings.extend(audit.host_reference(subject, "folder", path));
        let is_optional = path.ends_with("/include") && audit.store.is_some();
        if !(Path::new(path).is_absolute() && Path::new(path).is_dir() || is_optional) {
            let remedy =
                "correct `prefix`, which must be absolute; `export.pkg-config` writes a right file"
                    .into();
            findings.push(broken(
                format!("it names the folder `{path}`, which is not there"),
                "a header or library that is not found".into(),
                remedy,
            ));
        }
    }
    let mut folders: Vec<PathBuf> = flags
        .iter()
        .chain(&inherited)
        .filter_map(|flag| Some(flag.strip_prefix("-L")?.into()))
        .collect();
    folders.extend(audit.neighbours.iter().filter_map(|path| path.parent()).map(PathBuf::from));
    folders.dedup();
    let os = audit.search.platform.os;
    let (shared, foreign) = if os == Os::Darwin { ("dylib", "so") } else { ("so", "dylib") };
    for library in flags
        .iter()
        .filter_map(|flag| flag.strip_prefix("-l"))
        .filter(|name| !ALWAYS_THERE.contains(name) && !name.starts_with(':'))
        .filter(|name| !(os == Os::Linux && THERE_ON_LINUX.contains(name)))
    {
        let has = |ending: &str| {
            let name = format!("lib{library}.{ending}");
            let on_host = audit.search.is_for_this_machine();
            folders.iter().any(|folder| folder.join(&name).exists())
                || on_host && system::host_candidates(&name).iter().any(|path| path.exists())
        };
        if !(has(shared)
            || has("a")
            || os == Os::Darwin && system::has_library_named(os, &format!("lib{library}.dylib")))
        {
            let remedy = match has(foreign) {
                true => format!(
                    "there is a `.{foreign}` where a `.{shared}` is wanted: \
                     link it as `lib{library}.{shared}`"
                ),
                false => "correct the name or `libdir`, or add the package that has it".into(),
            };
            findings.push(broken(
                format!("it names `-l{library}`, and its folders have no `lib{library}.{shared}`"),
                format!("library not found for -l{library}"),
                remedy,
            ));
        }
    }
    Ok(findings)
}

fn expand(text: &str, variables: &BTreeMap<&str, String>) -> String {
    let mut parts = text.split("${");
    let mut value = parts.next().unwrap_or_default().to_string();
    for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
        if value.len() < MAX_VALUE_BYTES {
            value.extend([variables.get(name).map_or("", String::as_str), rest]);
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_not_taken_for_required_packages() {
        assert_eq!(packages_in("a >= 1.2, b c>=2,d-2.0 = 3 e <4"), ["a", "b", "c", "d-2.0", "e"]);
    }
}
