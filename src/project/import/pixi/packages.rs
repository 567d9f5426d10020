//! pixi's dependencies, as entries of our lists.

use rattler_conda_types::{ParseStrictness, Version, VersionSpec};
use toml::Value;

use super::manifest::strings;
use crate::error::{Result, WithContext, bail};
use crate::model::CondaPin;
use crate::project::import::place::Folders;
use crate::project::import::{Imported, source_table};

/// Fails for one that is not simply taken from a channel.
pub fn conda(name: &str, written: &Value, report: &mut Imported) -> Result<String> {
    let known = ["version", "build", "channel"];
    let mut keys = written.as_table().into_iter().flat_map(|table| table.keys());
    if let Some(key) = keys.find(|key| !known.contains(&key.as_str())) {
        bail!("it has `{key}`");
    }
    let text = |key| written.get(key).map(|it| it.as_str().context(|| "it is no text")).transpose();
    let version = match written {
        Value::Table(_) => text("version")?.unwrap_or("*"),
        other => other.as_str().context(|| "its version is not in quotes")?,
    };
    let version = version.trim();
    // A bare version is an exact one to pixi.
    let is_bare =
        version.starts_with(|c: char| c.is_ascii_digit()) && !version.contains(['*', '|', ',']);
    let version = format!("{}{version}", if is_bare { "==" } else { "" });
    let channel = text("channel")?.map(|it| report.public_address(it) + "::").unwrap_or_default();
    Ok(match text("build")? {
        Some(build) => format!("{channel}{name} {} {build}", version.replace(' ', "")),
        None if version == "*" => format!("{channel}{name}"),
        None => format!("{channel}{name} {version}"),
    })
}

pub fn pypi(
    name: &str,
    written: &Value,
    folders: &Folders,
    report: &mut Imported,
) -> Result<String> {
    let extras = strings(written.get("extras"))?;
    let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
    let mut table = written.as_table().cloned().unwrap_or_default();
    for (_, address) in table.iter_mut().filter(|(key, _)| *key == "git" || *key == "url") {
        *address = report.public_address(address.as_str().unwrap_or_default()).into();
    }
    let place = |path: &str| folders.relative(&folders.find(path));
    let placed = source_table::requirement(name, &extras, &table, place)?;
    let version = if written.is_table() { written.get("version") } else { Some(written) };
    let version =
        version.map_or(Some("*"), Value::as_str).context(|| "its version is not in quotes")?;
    let version = if version.trim() == "*" { "" } else { version };
    let marker = written.get("env-markers").and_then(Value::as_str).map(|it| format!(" ; {it}"));
    Ok(placed.unwrap_or(format!("{name}{extras}{version}")) + &marker.unwrap_or_default())
}

/// Whether all that conda may take for `later` also meets `earlier`, as far as is plain to see.
pub fn implies(later: &str, earlier: &str) -> bool {
    let range = |entry: &str| entry[CondaPin::name_in(entry).len()..].trim().to_string();
    if later == earlier || CondaPin::name_in(earlier) == earlier {
        return true;
    } else if earlier.contains("::") || later.contains("::") || earlier.contains(['!', '|']) {
        return false;
    }
    let later = range(later);
    let ends = match (later.strip_prefix("=="), later.strip_suffix(".*")) {
        (Some(exact), None) => [exact.to_string(), exact.into()],
        (None, Some(series)) => [series.into(), format!("{series}.9999")],
        _ => return false,
    };
    let Ok(allowed) = VersionSpec::from_str(&range(earlier), ParseStrictness::Lenient) else {
        return false;
    };
    ends.iter().all(|end| end.parse::<Version>().is_ok_and(|end| allowed.matches(&end)))
}

#[test]
fn a_series_within_a_range_makes_the_range_needless() {
    assert!(implies("python 3.10.*", "python >=3.9") && implies("a <2", "a"));
    assert!(!implies("python 3.10.*", "python >=3.10.4") && !implies("a", "a <2"));
}
