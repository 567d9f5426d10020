//! A `.pc` file whose folders or libraries are not there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Audit, Finding, Kind, Subject, System, system};
use crate::error::Result;
use crate::manifest::{Os, Platform};

/// Variables that refer to each other can grow without end.
const MAX_VALUE_BYTES: usize = 1 << 16;
/// What every compiler finds by itself.
const ALWAYS_THERE: [&str; 11] =
    ["c", "m", "dl", "rt", "pthread", "util", "resolv", "stdc++", "c++", "gcc_s", "atomic"];

pub fn check(audit: &Audit, subject: &Subject) -> Result<Vec<Finding>> {
    let text = String::from_utf8_lossy(&fs_err::read(&subject.path)?)
        .replace('\r', "")
        .replace("\\\n", " ");
    let folder = subject.path.with_file_name("");
    let (mut variables, mut flags) =
        (BTreeMap::from([("pcfiledir", folder.display().to_string())]), Vec::new());
    for line in text.lines().filter_map(|line| line.split('#').next()) {
        let Some(at) = line.find(['=', ':']) else { continue };
        let (name, value) = (line[..at].trim(), expand(line[at + 1..].trim(), &variables));
        if line[at..].starts_with('=') {
            variables.insert(name, value);
        } else if name == "Libs" || name.eq_ignore_ascii_case("Cflags") {
            flags.extend(shlex::split(&value).unwrap_or_default());
        }
    }
    let broken = |problem: String, symptom: String, remedy: String| {
        Finding::error(Kind::BrokenPkgConfig, &subject.name, problem)
            .seen_as(symptom)
            .remedy(remedy)
    };
    let mut findings = Vec::new();
    for path in flags
        .iter()
        .filter_map(|flag| flag.strip_prefix("-I").or(flag.strip_prefix("-L")))
        .filter(|path| !path.is_empty())
    {
        findings.extend(audit.host_reference(subject, "folder", path));
        let is_spare = path.ends_with("/include") && audit.store.is_some();
        if !(Path::new(path).is_absolute() && Path::new(path).is_dir() || is_spare) {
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
    let mut folders: Vec<PathBuf> =
        flags.iter().filter_map(|flag| Some(flag.strip_prefix("-L")?.into())).collect();
    folders.extend(audit.neighbours.iter().filter_map(|path| path.parent()).map(PathBuf::from));
    folders.dedup();
    let os = audit.search.platform.os;
    let (shared, foreign) = if os == Os::Darwin { ("dylib", "so") } else { ("so", "dylib") };
    for library in flags
        .iter()
        .filter_map(|flag| flag.strip_prefix("-l"))
        .filter(|name| !ALWAYS_THERE.contains(name) && !name.starts_with(':'))
    {
        let has = |ending: &str| {
            let name = format!("lib{library}.{ending}");
            let on_host =
                audit.search.system == System::All && audit.search.platform == Platform::HOST;
            folders.iter().any(|folder| folder.join(&name).exists())
                || on_host && system::host_candidates(&name).iter().any(|path| path.exists())
        };
        if !(has(shared)
            || has("a")
            || os == Os::Darwin && system::has_library_named(os, &format!("lib{library}.dylib")))
        {
            let remedy = match has(foreign) {
                true => format!(
                    "there is a `.{foreign}` where a `.{shared}` is wanted: link it as `lib{library}.{shared}`"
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
