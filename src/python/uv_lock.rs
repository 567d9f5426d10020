//! What mlstore reads of a `uv.lock` itself. Which packages a project gets of it is left to uv.

use std::collections::{BTreeMap, BTreeSet};

use mlstore_store::Digest;
use serde::Deserialize;

use crate::error::Result;
use crate::model::{Distribution, Download};
use crate::text::Text;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UvLock {
    /// The project's `environments`.
    pub supported_markers: Vec<String>,
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: Distribution,
    version: Option<String>,
    source: Source,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    sdist: Option<File>,
    #[serde(default)]
    wheels: Vec<File>,
}

#[derive(Deserialize)]
struct Dependency {
    name: Distribution,
}

#[derive(Deserialize)]
struct Source {
    registry: Option<String>,
    /// `ADDRESS?QUERY#COMMIT`.
    git: Option<String>,
}

#[derive(Deserialize)]
struct File {
    #[serde(alias = "path", default)]
    url: String,
    hash: Option<String>,
}

impl UvLock {
    pub fn parse(text: &Text) -> Result<Self> {
        text.toml().map_err(|error| error.hint("mend it with `uv lock`, or delete it"))
    }

    pub(super) fn of_answer(text: &str) -> Result<Self> {
        Text::new("uv's answer".into(), text.as_bytes())?.toml()
    }

    /// Whether a package from an index or a repository needs one of `names`.
    pub(super) fn has_foreign_user_of(&self, names: &[Distribution]) -> bool {
        let foreign = self
            .package
            .iter()
            .filter(|it| it.source.registry.is_some() || it.source.git.is_some());
        foreign.flat_map(|package| &package.dependencies).any(|it| names.contains(&it.name))
    }

    /// Of the packages that come from indexes.
    pub fn versions(&self) -> BTreeSet<(Distribution, String)> {
        let of_indexes = self.package.iter().filter(|package| package.source.registry.is_some());
        of_indexes.filter_map(|it| Some((it.name.clone(), it.version.clone()?))).collect()
    }

    /// Each repository, with a commit of it.
    pub fn commits(&self) -> impl Iterator<Item = (&str, &str)> {
        self.package.iter().filter_map(|package| {
            let (address, commit) = package.source.git.as_deref()?.rsplit_once('#')?;
            Some((address.split('?').next()?, commit))
        })
    }

    /// How many of its distributions have compiled wheels, and none for that series of Python.
    pub fn lacking_wheels(&self, series: &str) -> usize {
        let tag = format!("-cp{}-", series.replace('.', ""));
        let serves =
            |file: &File| [&*tag, "-abi3-", "-none-"].iter().any(|part| file.url.contains(part));
        let mut served = BTreeMap::new();
        for package in self.package.iter().filter(|package| !package.wheels.is_empty()) {
            *served.entry(&package.name).or_default() |= package.wheels.iter().any(serves);
        }
        served.into_values().filter(|is_served: &bool| !is_served).count()
    }

    /// The names of the files of that release, with their hashes.
    pub fn files_of(&self, name: &Distribution, version: &str) -> Vec<(String, Option<Digest>)> {
        let is_it = |it: &&Package| it.name == *name && it.version.as_deref() == Some(version);
        let files =
            self.package.iter().filter(is_it).flat_map(|it| it.wheels.iter().chain(&it.sdist));
        let hash = |file: &File| file.hash.as_deref()?.strip_prefix("sha256:")?.parse().ok();
        files.map(|file| (Download::name_in(&file.url), hash(file))).collect()
    }

    /// A lock from which uv learns only that these versions are preferred, and this one's commits.
    /// `index` gives the address for a name that this one lacks.
    pub fn preferring(
        &self,
        versions: &BTreeSet<(Distribution, String)>,
        index: impl Fn(&Distribution) -> String,
    ) -> Option<String> {
        let table = |name: &Distribution, version: &str, kind: &str, address: String| {
            let address = toml::Value::from(address);
            format!(
                "[[package]]\nname = '{name}'\nversion = {version:?}\nsource.{kind} = {address}\n"
            )
        };
        let releases = versions.iter().map(|(name, version)| {
            let is_it = |it: &&Package| it.name == *name && it.version.as_ref() == Some(version);
            let own = self.package.iter().filter(is_it).find_map(|it| it.source.registry.clone());
            table(name, version, "registry", own.unwrap_or_else(|| index(name)))
        });
        let commits = self.package.iter().filter_map(|it| {
            Some(table(
                &it.name,
                it.version.as_deref().unwrap_or("0"),
                "git",
                it.source.git.clone()?,
            ))
        });
        let tables = String::from_iter(releases.chain(commits));
        (!tables.is_empty()).then(|| format!("version = 1\nrequires-python = '>=3'\n{tables}"))
    }
}
