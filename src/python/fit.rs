//! Whether a release that uv has chosen has a file for the target, and what to say if not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use uv_pep440::{Version, VersionSpecifiers};

use super::failure::{self, NeedsNewerSystem};
use super::index::Link;
use super::pylock::Solved;
use super::solve::Solver;
use super::wheel_name::{WheelName, WheelTag, version_of};
use crate::error::Error;
use crate::model::{Distribution, PinOrigin, python_series, system_version};

/// For how many releases the index is asked what they have.
const EXPLAINED: usize = 8;

impl Solver<'_> {
    /// Whether the distribution may come as a wheel, and whether as an sdist.
    pub(super) fn allowed_forms(&self, name: &Distribution, is_for_build: bool) -> (bool, bool) {
        let forbids = |setting| self.workspace.is_some_and(|it| it.root.forbids(setting, name));
        let is_compiled = self.problem.recipe.manifest.python.no_binary.contains(name);
        match is_for_build {
            true => (true, false),
            false => (!is_compiled && !forbids("no-binary"), !forbids("no-build")),
        }
    }

    fn is_usable(&self, name: &Distribution, file: &str, is_for_build: bool) -> bool {
        let (as_wheel, as_sdist) = self.allowed_forms(name, is_for_build);
        match WheelName::parse(file) {
            Some(wheel) => as_wheel && wheel.fitness(&self.interpreter()).is_some(),
            None => as_sdist,
        }
    }

    pub(super) fn fits(&self, solved: &Solved, is_for_build: bool) -> bool {
        let files = solved.file_names();
        let mut wheels = files.iter().filter_map(|file| WheelName::parse(file));
        match solved.is_from_index() {
            true => files.iter().any(|file| self.is_usable(&solved.name, file, is_for_build)),
            false => wheels.all(|wheel| wheel.fitness(&self.interpreter()).is_some()),
        }
    }

    /// uv lists a release's files from one place alone. The user's `find-links` may have only some.
    pub(super) fn with_files_of_main_index(&self, mut solved: Solved) -> Solved {
        if self.indexes.is_users_find_links(solved.index.as_deref()) && !self.fits(&solved, true) {
            let mut links = self.indexes.files_of(&PinOrigin::MainIndex, &solved.name);
            links
                .retain(|link| version_of(&solved.name, &link.file) == solved.version.parse().ok());
            if !links.is_empty() {
                solved.replace_files(self.indexes.address_of(&PinOrigin::MainIndex), links);
            }
        }
        solved
    }

    /// The names of all files that the index of `solved` has of its distribution, by version.
    fn releases(&self, solved: &Solved) -> BTreeMap<Version, Vec<String>> {
        let origin = solved.index.as_ref().map(|address| self.indexes.origin_of(address));
        let links = origin.map(|origin| self.indexes.files_of(&origin, &solved.name));
        by_version(&solved.name, links.unwrap_or_default())
    }

    /// A constraint that rules out this version, and every other that has no file for the target.
    pub(super) fn without_unfit_versions(&self, solved: &Solved, is_for_build: bool) -> String {
        let is_usable = |file: &String| self.is_usable(&solved.name, file, is_for_build);
        let (usable, unfit): (Vec<_>, Vec<_>) =
            self.releases(solved).into_iter().partition(|(_, files)| files.iter().any(is_usable));
        // `!=2.5` would rule out `2.5+cpu` too.
        let public = BTreeSet::from_iter(usable.into_iter().map(|(it, _)| it.without_local()));
        let others = unfit.iter().filter(|(version, _)| !public.contains(version));
        let others = String::from_iter(others.map(|(version, _)| format!(",!={version}")));
        format!("{}!={}{others}", solved.name, solved.version)
    }

    pub(super) fn lack_of_files(&self, unfit: &[&Solved]) -> Error {
        let errors = unfit.iter().take(EXPLAINED).map(|solved| {
            let Solved { name, version, .. } = solved;
            let listed =
                version.parse().ok().and_then(|it: Version| self.releases(solved).remove(&it));
            self.lack_of_file(name, version, &listed.unwrap_or_else(|| solved.file_names()), "")
        });
        most_telling(errors).unwrap_or_default()
    }

    /// Says what a release has instead, if uv has failed for one that has no wheel for the target.
    pub(super) fn lack_in(&self, output: &str) -> Option<Error> {
        let words = Vec::from_iter(output.split_whitespace());
        let is_blame = |words: &&[&str]| {
            ["has", "have"].contains(&words[1])
                && words[2] == "no"
                && (words[3].starts_with('`') || words[3] == "wheels")
        };
        let errors = words.windows(4).filter(is_blame).take(EXPLAINED).filter_map(|words| {
            let (name, range) = words[0]
                .split_at(words[0].find(['=', '<', '>', '!', '~']).unwrap_or(words[0].len()));
            let name = name.split(['[', '{']).next()?.parse().ok()?;
            let range = range.parse::<VersionSpecifiers>().ok()?;
            let mut releases = by_version(&name, self.indexes.find(&name)?);
            releases.retain(|it, files| {
                range.contains(it) && !files.iter().any(|it| self.is_usable(&name, it, false))
            });
            let (version, files) = releases.pop_last()?;
            Some(self.lack_of_file(&name, &version.to_string(), &files, &failure::quoted(output)))
        });
        most_telling(errors)
    }

    fn lack_of_file(
        &self,
        name: &Distribution,
        version: &str,
        files: &[String],
        said: &str,
    ) -> Error {
        let platform = self.problem.recipe.spec.platform;
        let tags = Vec::from_iter(files.iter().flat_map(|file| WheelTag::all(file)));
        let python = python_series(&self.problem.provided.version);
        let (message, hint) = if let Some(system) = self.newer_system_for(files) {
            let message = format!(
                "the wheels of {name} {version} for {platform} need {} {system} or later{said}",
                platform.os.system_name()
            );
            let hint = format!("set `host.min-os = \"{system}\"` under `[platform.{platform}]`");
            return Error::from(NeedsNewerSystem { version: system, message }).hint(hint);
        } else if files.iter().any(|it| !it.ends_with(".whl") || self.is_usable(name, it, true)) {
            (
                format!("{name} {version} has no file of the kind that it may be taken as"),
                "check `no-binary`, `no-build` and `uv.lock`; \
                 the tools of a build must have wheels"
                    .into(),
            )
        } else if tags.iter().any(|tag| tag.platform.is_none_or(|its| its == platform)) {
            (
                format!("{name} {version} has no wheel for Python {python} on {platform}"),
                "ask for another version of it, or choose another Python with \
                 `mlstore add python@VERSION`"
                    .into(),
            )
        } else {
            let others =
                BTreeSet::from_iter(tags.iter().filter_map(|it| Some(it.platform?.to_string())));
            let elsewhere = match others.is_empty() {
                true => "no platform of mlstore's".into(),
                false => Vec::from_iter(others).join(", "),
            };
            (
                format!("{name} {version} has no wheel for {platform}; it has one for {elsewhere}"),
                format!(
                    "ask for another version, or name a stand-in under \
                     `[python.replace.{platform}]`: `{name} = \"OTHER==VERSION\"`"
                ),
            )
        };
        Error::new(message + said).hint(hint)
    }

    /// The oldest system on which one of the wheels would do, if that is newer than the target's.
    pub(super) fn newer_system_for(&self, files: &[String]) -> Option<String> {
        let fits = |file: &str, system: &str| {
            let mut interpreter = self.interpreter();
            interpreter.target.min_os = system.into();
            WheelName::parse(file).and_then(|wheel| wheel.fitness(&interpreter)).is_some()
        };
        WheelTag::newer_system(files, &self.problem.recipe.target(), fits)
    }
}

fn by_version(name: &Distribution, links: Vec<Link>) -> BTreeMap<Version, Vec<String>> {
    let mut releases = BTreeMap::<_, Vec<_>>::new();
    for link in links {
        if let Some(version) = version_of(name, &link.file) {
            releases.entry(version).or_default().push(link.file);
        }
    }
    releases
}

/// The one that needs the newest system, else the first.
fn most_telling(errors: impl Iterator<Item = Error>) -> Option<Error> {
    let system =
        |error: &Error| error.find().map(|it: &NeedsNewerSystem| system_version(&it.version));
    errors.min_by_key(|error| Reverse(system(error)))
}
