//! Requirements that name a folder, a file or an address in place of an index.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::address::split_before;
use crate::error::Result;
use crate::model::{Download, is_word};
use crate::paths::{relative, without_dots};

/// Where relative paths start, in the file that is read and in the project.
pub struct Folders {
    source: PathBuf,
    project: PathBuf,
}

impl Folders {
    pub fn new(file: &Path, project: &Path) -> Result<Self> {
        let source = std::path::absolute(file)?.with_file_name("");
        let project = std::path::absolute(Path::new(".").join(project))?;
        Ok(Self { source: without_dots(&source), project: without_dots(&project) })
    }

    /// The full path that a path or a `file:` address stands for.
    pub fn find(&self, place: &str) -> PathBuf {
        let path = match place.strip_prefix("file://").or(place.strip_prefix("file:")) {
            Some(path) => decoded(path),
            None => place.replace('\\', "/"),
        };
        // pip starts from where it is run, which is beside the file or else in the project.
        let beside = without_dots(&self.source.join(&path));
        let in_project = without_dots(&self.project.join(&path));
        let is_dot = path.trim_end_matches('/') == ".";
        if is_dot || !beside.exists() && in_project.exists() { in_project } else { beside }
    }

    /// `path` as seen from the project: `.`, `./a` or `../a`.
    pub fn relative(&self, path: &Path) -> String {
        let way = relative(&self.project, path);
        if way == "." || Path::new(&way).starts_with("..") { way } else { format!("./{way}") }
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// A requirement with a place, in any of pip's spellings, taken apart.
#[derive(Clone)]
pub struct Placed {
    pub name: Option<String>,
    /// With their brackets, or empty.
    pub extras: String,
    /// Without `#egg=`.
    pub place: String,
    /// With ` ; ` before it, or empty.
    pub marker: String,
}

impl Placed {
    /// `None` for a requirement that comes from an index.
    pub fn new(text: &str) -> Option<Self> {
        // An address may have a `;` of its own, so there the marker needs a space beside it.
        let split = match text.contains("://") {
            true => text.split_once(" ;").or(text.split_once("; ")),
            false => text.split_once(';'),
        };
        let (text, marker) = match split {
            Some((text, marker)) => (text.trim(), format!(" ; {}", marker.trim())),
            None => (text, String::new()),
        };
        let is_archive = Download::names_archive(split_before(text, '[').0);
        if !text.contains(['/', '\\', '@']) && !text.starts_with('.') && !is_archive {
            return None;
        }
        let (name, place) = match text.split_once('@') {
            Some((name, place)) if is_word(split_before(name, '[').0.trim()) => (name, place),
            _ => ("", text),
        };
        let (place, egg) = without_egg(place.trim().trim_matches(['"', '\'']));
        let (name, extras) = split_before(if name.is_empty() { egg } else { name }, '[');
        let (place, extras) = match place.rfind('[') {
            Some(at) if place.ends_with(']') => place.split_at(at),
            _ => (place.as_str(), extras),
        };
        // An egg may go on with a version, as in `a==1` or `a-1.0`.
        let name = name.split('=').next().unwrap_or_default().trim();
        let name = name_before_version(name).filter(|_| name == egg).unwrap_or(name);
        Some(Self {
            name: Some(name.to_string()).filter(|name| !name.is_empty()),
            extras: extras.trim().into(),
            place: with_scheme(place),
            marker,
        })
    }

    pub fn is_local(&self) -> bool {
        self.place.starts_with("file:") || !self.place.contains("://")
    }

    /// The stated name, or else that of the repository, wheel or sdist.
    pub fn known_name(&self) -> Option<String> {
        let path = self.place.split(['#', '?']).next().unwrap_or_default();
        let guess = if let Some(address) = path.strip_prefix("git+") {
            let path = split_before(address.split_once("://")?.1, '/').1;
            let repository = split_before(path, '@').0.trim_end_matches('/');
            repository.rsplit('/').next().map(|name| name.trim_end_matches(".git"))
        } else {
            let file = path.rsplit('/').next().filter(|file| Download::names_archive(file));
            file.and_then(name_before_version)
        };
        self.name.clone().or(guess.filter(|name| is_word(name)).map(String::from))
    }

    /// `==VERSION` if the place is a wheel, else empty.
    pub fn wheel_version(&self) -> String {
        let file = split_before(&self.place, '#').0.rsplit('/').next().unwrap_or_default();
        let version = file.strip_suffix(".whl").and_then(|stem| stem.split('-').nth(1));
        version.map(|version| format!("=={}", decoded(version))).unwrap_or_default()
    }
}

/// `a-b`, of `a-b-1.0.tar.gz`.
fn name_before_version(text: &str) -> Option<&str> {
    let is_version = |rest: &str| {
        let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        after_number.len() < rest.len() && after_number.starts_with(['.', '-'])
    };
    let (at, _) = text.match_indices('-').find(|(at, _)| is_version(&text[at + 1..]))?;
    Some(&text[..at])
}

/// The place without its `egg=NAME`, and that name.
fn without_egg(place: &str) -> (String, &str) {
    let Some((start, fragment)) = place.split_once('#') else { return (place.into(), "") };
    let egg = fragment.split('&').find_map(|part| part.strip_prefix("egg=")).unwrap_or_default();
    let others: Vec<_> = fragment.split('&').filter(|part| !part.starts_with("egg=")).collect();
    let place = format!("{start}#{}", others.join("&"));
    (place.trim_end_matches('#').into(), egg)
}

/// Brings the spellings of a git address that older pips wrote up to date.
fn with_scheme(place: &str) -> String {
    match place.strip_prefix("git+") {
        Some(rest) if !rest.contains("://") => format!("git+ssh://{}", rest.replacen(':', "/", 1)),
        None if place.starts_with("git://") => format!("git+{place}"),
        _ => place.into(),
    }
}
