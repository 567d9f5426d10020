//! The name of a Python distribution, and a request for one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::source::Download;
use super::spec::is_word;
use crate::error::{Error, Result, bail};

/// A name on PyPI, in the one spelling that all its spellings share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Distribution(String);

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !is_word(text) {
            bail!("`{text}` cannot name a Python distribution");
        }
        let parts = text.split(['-', '_', '.']).filter(|part| !part.is_empty());
        Ok(Self(parts.collect::<Vec<_>>().join("-").to_lowercase()))
    }
}

/// A line of a requirements file: a name with any extras, versions and marker; `NAME @ ADDRESS`; or
/// a folder, as `./libs/a` or `-e ./libs/a`.
///
/// Only the name and the place are parsed here, and uv judges the rest. `pep508_rs` panics on a
/// name such as `a_`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    /// For a bare folder, that of the folder.
    pub name: Distribution,
    text: String,
}

impl Requirement {
    /// The address or folder that it is to come from, in place of an index.
    pub fn place(&self) -> Option<&str> {
        place_in(&self.text)
    }
}

fn place_in(text: &str) -> Option<&str> {
    let text = text.strip_prefix("-e ").unwrap_or(text).trim_start();
    let place = if text.starts_with('.') { text } else { text.split_once('@')?.1 };
    let place = place.split("; ").next()?.trim();
    Some(if place.starts_with('.') { place.split('[').next()? } else { place })
}

impl FromStr for Requirement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let place = place_in(text);
        if let Some(place) = place {
            check_place(place)?;
        }
        let bare = text.strip_prefix("-e ").filter(|_| place.is_some()).unwrap_or(text).trim();
        let end = bare.find(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c));
        let (name, rest) = match place {
            Some(place) if bare.starts_with('.') => {
                (place.rsplit('/').find(|part| is_word(part)).unwrap_or("project"), "")
            }
            _ => bare.split_at(end.unwrap_or(bare.len())),
        };
        let is_file = Download::names_archive(name) && rest.is_empty() && place.is_none();
        // The text becomes a line of a requirements file, where these would mean more.
        let special = if place.is_some() { "\\" } else { "@#\\/" };
        let is_plain = bare.chars().all(|c| !c.is_control() && !special.contains(c))
            && (place.is_some() || bare.is_ascii());
        let goes_on = rest.is_empty() || rest.trim_start().starts_with(|c| "[(;<>=!~@".contains(c));
        match name.parse() {
            Ok(name) if is_plain && goes_on && !is_file && !bare.contains(" -") => {
                Ok(Self { name, text: text.into() })
            }
            // An address may hold a password.
            _ if text.contains("://") => {
                bail!("an address alone is no requirement: write `NAME @ ADDRESS`")
            }
            _ => bail!(
                "`{text}` is not a requirement: write a name and its versions, such as \
                 `attrs==22.1.0`, or `NAME @ ADDRESS`, or `./FOLDER`"
            ),
        }
    }
}

fn check_place(place: &str) -> Result<()> {
    match Address::parse(place)? {
        Some(url) if url.scheme().starts_with("git+") => Ok(()),
        Some(url) if matches!(url.scheme(), "https" | "http" | "file") => Ok(()),
        None if place.starts_with('.') => Ok(()),
        _ => bail!(
            "a requirement comes from `https://…`, `git+https://…`, `git+ssh://…` or `./FOLDER`: \
             write `NAME @ ADDRESS`"
        ),
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

mlstore_store::string_conversions!(Distribution, Error);
mlstore_store::string_conversions!(Requirement, Error);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_is_a_name_with_extras_versions_and_a_marker() {
        for text in ["A_b", "a.B[c, d] >=1,<2", "a-b (==1.*)", "a-b~=1.0; os_name == 'posix'"] {
            assert_eq!(text.parse::<Requirement>().unwrap().name.to_string(), "a-b");
        }
        for text in ["", "a 1.0", "-e a", "a==1 --hash=x", "a-1.tar.gz", "a\nb", "a @ b"] {
            assert!(text.parse::<Requirement>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_requirement_may_name_its_place() {
        for (text, place) in [
            ("a @ git+ssh://git@example.org/a@v1", "git+ssh://git@example.org/a@v1"),
            ("a[b]@https://example.org/a.zip ; os_name == 'posix'", "https://example.org/a.zip"),
            ("-e ./libs/a[b]", "./libs/a"),
            ("a @ ../x", "../x"),
        ] {
            let requirement = text.parse::<Requirement>().unwrap();
            assert_eq!((&*requirement.name.to_string(), requirement.place()), ("a", Some(place)));
        }
        let error = "a @ https://me:secret@example.org/a.zip".parse::<Requirement>().unwrap_err();
        assert!(!error.to_string().contains("secret"));
    }
}
