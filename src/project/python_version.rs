//! Which Pythons a project allows: its `requires-python`, Poetry's range, and `.python-version`.

use std::path::Path;

use uv_pep440::{Version, VersionSpecifiers};

use crate::error::{Result, bail};
use crate::text::Text;

/// Whether `version` is in one of the ranges between `||`. Poetry's forms are understood too, and a
/// range that cannot be read is left to uv or the build.
pub fn allows(range: &str, version: &str) -> bool {
    let Ok(version) = version.parse::<Version>() else { return true };
    range.split('|').filter(|part| !part.trim().is_empty()).any(|part| {
        let specifiers = standard_form(part).parse::<VersionSpecifiers>().ok();
        specifiers.is_none_or(|specifiers| specifiers.contains(&version))
    }) || range.trim().is_empty()
}

/// conda reads `==3.12.*` as exactly 3.12, and `3.12.*` as Python does the former.
pub fn conda_form(range: &str) -> String {
    let range = range.replace(' ', "");
    let part = |it| str::strip_prefix(it, "==").filter(|_| it.ends_with('*')).unwrap_or(it);
    Vec::from_iter(range.split(',').map(part)).join(",")
}

/// One range, as PEP 440 writes it.
pub fn standard_form(range: &str) -> String {
    // Poetry also puts spaces between clauses.
    let mut clauses: Vec<String> = Vec::new();
    for word in range.split([',', ' ']).filter(|word| !["", "*"].contains(word)) {
        match clauses.last_mut().filter(|last| !last.contains(char::is_alphanumeric)) {
            Some(operator) => *operator += word,
            None => clauses.push(word.into()),
        }
    }
    let standard = |clause: &String| {
        let start = |version: &str, parts| Vec::from_iter(version.split('.').take(parts)).join(".");
        match clause.split_at(clause.find(char::is_alphanumeric).unwrap_or_default()) {
            ("^", version) => format!(">={version},=={}.*", start(version, 1)),
            ("~", version) => format!(">={version},=={}.*", start(version, 2)),
            // Poetry itself would take this for 3.10.0, which is never what is meant.
            ("" | "=", version) if start(version, 2) == version => format!("=={version}.*"),
            ("" | "=", version) => format!("=={version}"),
            _ => clause.clone(),
        }
    };
    Vec::from_iter(clauses.iter().map(standard)).join(",")
}

/// What a `.python-version` file asks for.
pub struct VersionFile {
    pub name: String,
    /// As `3`, `3.12` or `3.12.4`.
    pub version: String,
    pub is_free_threaded: bool,
}

impl VersionFile {
    /// The nearest, from `folder` up to `top`.
    pub fn find(folder: &Path, top: &Path) -> Result<Option<Self>> {
        for folder in folder.ancestors().take_while(|it| it.starts_with(top) || *it == folder) {
            if let Some(text) = Text::read_if_any(&folder.join(".python-version"))? {
                return Self::parse(&text);
            }
        }
        Ok(None)
    }

    fn parse(text: &Text) -> Result<Option<Self>> {
        let mut lines = text.content.lines().map(str::trim);
        let line = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
        let Some(word) = line.and_then(|line| line.split_whitespace().next()) else {
            return Ok(None);
        };
        let request = word.trim_start_matches("cpython").trim_start_matches("python");
        let request = request.trim_start_matches(['@', '-', '=']);
        let is_free_threaded = request.ends_with('t') || request.contains("+freethreaded");
        let version = request.split(['-', '+']).next().unwrap_or(request).trim_end_matches('t');
        if !version.split('.').all(|part| part.parse::<u32>().is_ok()) {
            bail!(
                "`{}` asks for `{word}`, which is no released version of CPython", text.name;
                "name a Python yourself, as in `mlstore init python@3.13 --from pyproject.toml`"
            );
        }
        Ok(Some(Self { name: text.name.clone(), version: version.into(), is_free_threaded }))
    }

    pub fn allows(&self, version: &str) -> bool {
        format!("{version}.").starts_with(&format!("{}.", self.version))
    }
}

#[test]
fn poetrys_ranges_mean_what_they_do_there() {
    for (range, inside, outside) in [
        ("^3.9", "3.14.1", "3.8.20"),
        ("~3.10", "3.10.4", "3.11.0"),
        ("~=3.10", "3.12.0", "3.9.1"),
        (">= 3.9 < 3.11", "3.10.9", "3.11.0"),
        ("3.10.*", "3.10.9", "3.11.0"),
        ("3.10", "3.10.9", "3.11.0"),
        ("~3.8 || ^3.11", "3.12.1", "3.10.0"),
    ] {
        assert!(
            allows(range, inside) && !allows(range, outside) && allows("*", outside),
            "{range}"
        );
    }
}

#[test]
fn a_version_file_is_read_as_uv_and_pyenv_write_it() {
    let read = |content: &str| {
        let file = VersionFile::parse(&Text::new("f".into(), content.as_bytes())?)?;
        Ok::<_, crate::error::Error>(file.map(|file| (file.version, file.is_free_threaded)))
    };
    assert_eq!(read("# ours\r\n3.12.4\r\n3.11").unwrap(), Some(("3.12.4".into(), false)));
    assert_eq!(read("cpython-3.13.1-linux-x86_64-gnu").unwrap(), Some(("3.13.1".into(), false)));
    assert_eq!(read("3.13t").unwrap(), Some(("3.13".into(), true)));
    assert!(read("\n").unwrap().is_none() && read("pypy@3.10").is_err());
}
