//! `name[-os-arch][@version][+variant…]`.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::platform::Platform;
use crate::error::{Error, Result, bail};

/// A request for a package, as a person writes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Spec {
    pub name: String,
    pub platform: Option<Platform>,
    pub version: Option<String>,
    pub variants: BTreeSet<String>,
}

/// A spec written in full.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id {
    pub name: String,
    pub platform: Platform,
    pub version: String,
    pub variants: BTreeSet<String>,
}

impl Spec {
    /// Any version of the package, on whichever platform is asked for.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), platform: None, version: None, variants: BTreeSet::new() }
    }
    /// This spec for `platform`, unless it names its own.
    pub fn on(&self, platform: Platform) -> Self {
        Self { platform: self.platform.or(Some(platform)), ..self.clone() }
    }

    pub fn accepts_version(&self, version: &str) -> bool {
        self.version.as_ref().is_none_or(|wanted| {
            let rest = version.strip_prefix(wanted.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '_']))
        })
    }

    /// The version itself, else the highest that starts with its parts.
    pub fn choose<'a>(&self, versions: &'a [String]) -> Option<&'a String> {
        let accepted = versions.iter().filter(|version| self.accepts_version(version));
        let exact = versions.iter().find(|version| Some(*version) == self.version.as_ref());
        exact.or(accepted.max_by(|a, b| compare_versions(a, b)))
    }

    /// Whether `id` has all that this spec states.
    pub fn describes(&self, id: &Id) -> bool {
        self.name == id.name
            && self.platform.is_none_or(|platform| platform == id.platform)
            && self.accepts_version(&id.version)
            && self.variants.is_subset(&id.variants)
    }
}

pub fn compare_versions(a: &str, b: &str) -> Ordering {
    let order = |text: &str| text.parse::<rattler_conda_types::Version>().ok();
    order(a).cmp(&order(b)).then_with(|| a.cmp(b))
}

pub fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn split_platform(text: &str) -> (&str, Option<Platform>) {
    let split =
        text.rmatch_indices('-').nth(1).map(|(at, _)| (&text[..at], text[at + 1..].parse()));
    match split {
        Some((name, Ok(platform))) => (name, Some(platform)),
        _ => (text, None),
    }
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split('+');
        let head = parts.next().unwrap_or_default();
        let (name, version) = head.split_once('@').map_or((head, None), |(n, v)| (n, Some(v)));
        let (name, platform) = split_platform(name);
        let variants: BTreeSet<_> = parts.map(String::from).collect();
        let words = [name].into_iter().chain(version).chain(variants.iter().map(String::as_str));
        if text.starts_with("conda:") || text.starts_with("pypi:") {
            bail!(
                "`{text}` can only be part of a project: run `mlstore add {text}` in one, and then \
                 leave the name out of this command"
            );
        } else if !words.into_iter().all(is_word) || split_platform(name).1.is_some() {
            bail!(
                "`{text}` is not a spec: write `name[-os-arch][@version][+variant]`, each part \
                 of letters, digits, `-`, `.` and `_`"
            );
        }
        Ok(Self { name: name.into(), platform, version: version.map(String::from), variants })
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.platform.iter().try_for_each(|platform| write!(f, "-{platform}"))?;
        self.version.iter().try_for_each(|version| write!(f, "@{version}"))?;
        self.variants.iter().try_for_each(|variant| write!(f, "+{variant}"))
    }
}

impl From<Id> for Spec {
    fn from(id: Id) -> Self {
        Self {
            name: id.name,
            platform: Some(id.platform),
            version: Some(id.version),
            variants: id.variants,
        }
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse()? {
            Spec { name, platform: Some(platform), version: Some(version), variants } => {
                Ok(Self { name, platform, version, variants })
            }
            _ => bail!("`{text}` lacks its platform or version"),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}@{}", self.name, self.platform, self.version)?;
        self.variants.iter().try_for_each(|variant| write!(f, "+{variant}"))
    }
}

mlstore_store::string_conversions!(Spec, Error);
mlstore_store::string_conversions!(Id, Error);
