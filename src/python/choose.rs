//! Choosing versions. A project gets what `uv sync` would give it, wherever that will do. Only for
//! what uv cannot know is it solved again, for one platform and Python.

use std::collections::BTreeSet;

use super::additions::{Additions, NEVER, TRACER};
use super::failure::{self, NeedsNewerSystem, explain_failure};
use super::provided::Installed;
use super::pylock::Solved;
use super::question::{Answer, Question};
use super::solve::{Problem, Solver};
use super::uv_lock::UvLock;
use crate::error::{Error, Result, bail};
use crate::model::{Distribution, Spec, system_version};
use crate::project::Workspace;

/// The manifest that names the distributions whose major version is that of their CUDA.
const CUDA_WHEELS: &str = "cuda-wheels";
/// How often uv is told of releases that have no file for the target.
const MOST_ROUNDS: usize = 50;

type Versions = BTreeSet<(Distribution, String)>;

impl Solver<'_> {
    /// All that the target needs, with what the environment has already.
    pub(super) fn choose(&self) -> Result<Vec<Solved>> {
        let Problem { preferred, upgraded, is_update, .. } = *self.problem;
        let mut additions = self.additions()?;
        let written = self.workspace.map(|workspace| workspace.lock()).transpose()?.flatten();
        let mut versions = Versions::from_iter(preferred.iter().cloned());
        let mut whole = None;
        if let Some(text) = written {
            let lock = UvLock::parse(&text)?;
            match self.ask_whole(Some(self.indexes.with_users_mirror(&text.content)), true)? {
                Some(answer) if is_same(&UvLock::of_answer(&answer.lock)?, &lock) => {
                    if is_update || !upgraded.is_empty() {
                        self.warn_once(&format!(
                            "the versions in `{}` stay\n\
                             hint: `uv lock --upgrade` moves them; or delete that file",
                            text.name
                        ));
                    }
                    return self.follow(&lock, answer, additions);
                }
                answer => whole = answer.filter(|_| versions.is_empty() && !is_update),
            }
            self.warn_once(&format!(
                "`{}` is not current, so it only says which versions are preferred\n\
                 hint: `uv lock` brings it up to date",
                text.name
            ));
            let is_new =
                |(name, _): &(_, _)| !is_update && preferred.iter().all(|it| it.0 != *name);
            versions.extend(lock.versions().into_iter().filter(is_new));
        }
        versions.retain(|(name, _)| !upgraded.contains(name));
        let is_plain = additions.is_empty() && upgraded.is_empty();
        if whole.is_none() && is_plain && self.workspace.is_some_and(|it| it.is_for_uv()) {
            whole = self.ask_whole(self.preferring(&versions), false)?;
        }
        let mut known = UvLock::default();
        if let Some(answer) = whole {
            let packages = self.for_target(&answer)?;
            let stays = |(name, version): &(Distribution, String)| {
                packages
                    .iter()
                    .all(|it| it.name != *name || it.version == *version || !it.is_from_index())
            };
            if is_plain
                && preferred.iter().all(stays)
                && packages.iter().all(|it| !self.is_provided(&it.name))
            {
                match self.check_files(&packages) {
                    Ok(()) => return Ok(packages),
                    Err(error)
                        if self.leaves_all_to_uv()
                            && error.find::<NeedsNewerSystem>().is_none() =>
                    {
                        return Err(error);
                    }
                    Err(_) => {}
                }
            }
            if preferred.is_empty() {
                let chosen = packages.into_iter().filter(Solved::is_from_index);
                versions = chosen.map(|solved| (solved.name, solved.version)).collect();
                known = UvLock::of_answer(&answer.lock)?;
            }
        }
        if !upgraded.is_empty() {
            // They take their newest versions, even if others must then move.
            let free = self.ask_narrow(&additions, None, false)?;
            let newest = free.iter().filter(|it| it.is_from_index() && upgraded.contains(&it.name));
            let limits = Vec::from_iter(newest.map(|it| format!("{}=={}", it.name, it.version)));
            additions.constraints.extend(limits);
        }
        self.ask_narrow(&additions, self.preferring_with(&versions, &known), false)
    }

    /// `answer` is what uv makes of the project's `lock`, which is current.
    fn follow(&self, lock: &UvLock, answer: Answer, additions: Additions) -> Result<Vec<Solved>> {
        let mut locked = self.for_target(&answer)?;
        locked.iter_mut().for_each(|solved| solved.keep_only_files_of(lock));
        if additions.is_empty() && !locked.iter().any(|solved| self.is_provided(&solved.name)) {
            return self.check_files(&locked).map(|()| locked);
        }
        let Problem { preferred, upgraded, .. } = self.problem;
        let of_indexes = locked.iter().filter(|solved| solved.is_from_index());
        let mut versions =
            Versions::from_iter(of_indexes.map(|it| (it.name.clone(), it.version.clone())));
        let is_further = |name: &Distribution| {
            locked.iter().all(|it| it.name != *name) && !upgraded.contains(name)
        };
        versions.extend(preferred.iter().filter(|(name, _)| is_further(name)).cloned());
        let start = self.preferring_with(&versions, &UvLock::of_answer(&answer.lock)?);
        let mut packages = self.ask_narrow(&additions, start, false)?;
        let mut moved = Vec::new();
        for solved in &mut packages {
            match locked.iter().find(|it| it.name == solved.name && it.is_from_index()) {
                Some(it) if it.version != solved.version => {
                    moved.push(format!(
                        "\n  {}: {} in place of {}",
                        it.name, solved.version, it.version
                    ));
                }
                Some(it) if it.index == solved.index => *solved = it.clone(),
                _ => {}
            }
        }
        if !moved.is_empty() {
            let lines = moved.concat();
            self.warn_once(&format!(
                "to fit the rest of `mlstore.toml`, these differ from `uv.lock`{lines}"
            ));
        }
        Ok(packages)
    }

    fn check_files(&self, packages: &[Solved]) -> Result<()> {
        let unfit = Vec::from_iter(packages.iter().filter(|solved| !self.fits(solved, false)));
        if unfit.is_empty() { Ok(()) } else { Err(self.lack_of_files(&unfit)) }
    }

    pub(super) fn preferring(&self, versions: &Versions) -> Option<String> {
        self.preferring_with(versions, &UvLock::default())
    }

    /// uv prefers a version only on the index that it is said to be from. `lock` knows that best,
    /// and its commits are preferred too.
    fn preferring_with(&self, versions: &Versions, lock: &UvLock) -> Option<String> {
        lock.preferring(versions, |name| {
            let pin = self.problem.earlier.files.iter().find(|pin| pin.name == *name);
            self.indexes.address_of(&pin.map(|pin| pin.origin.clone()).unwrap_or_default())
        })
    }

    /// Whether what uv refuses is refused. A project that was not written for uv, has been locked
    /// before or has conda's packages may still have a solution for the target.
    fn leaves_all_to_uv(&self) -> bool {
        self.problem.earlier.files.is_empty()
            && self.installed.is_empty()
            && !self.problem.is_update
            && self.workspace.is_some_and(Workspace::uses_uv)
    }

    /// `None` if there is no solution for all platforms and Pythons.
    fn ask_whole(&self, start: Option<String>, has_real_versions: bool) -> Result<Option<Answer>> {
        match self.ask(&Question { start, has_real_versions, ..Question::default() })? {
            Ok(answer) => Ok(Some(answer)),
            Err(output) if self.leaves_all_to_uv() || failure::is_of_network(&output) => {
                Err(self.explain(&output))
            }
            Err(output) => {
                tracing::debug!(
                    "uv cannot lock the project for every platform and Python: {output}"
                );
                Ok(None)
            }
        }
    }

    fn for_target(&self, answer: &Answer) -> Result<Vec<Solved>> {
        let supported = UvLock::of_answer(&answer.lock)?.supported_markers;
        let holding =
            supported.iter().map(|it| self.markers.holds(it)).collect::<Result<Vec<_>>>()?;
        if !supported.is_empty() && !holding.contains(&true) {
            bail!(
                "uv's setting `environments` leaves out Python {} on {}",
                self.problem.provided.version, self.problem.recipe.spec.platform;
                "add it there, or take it out of `platforms`"
            );
        }
        let mut packages = Vec::new();
        for solved in &answer.packages {
            if solved.marker.as_ref().map_or(Ok(true), |marker| self.markers.holds(marker))? {
                packages.push(self.with_files_of_main_index(solved.clone()));
            }
        }
        Ok(packages)
    }

    /// uv locks a version whatever systems its wheels are for. So it is told of those that have no
    /// file for the target, and asked again.
    pub(super) fn ask_narrow(
        &self,
        additions: &Additions,
        start: Option<String>,
        is_for_build: bool,
    ) -> Result<Vec<Solved>> {
        let mut question = Question {
            is_for_build,
            additions: Some(additions.clone()),
            start,
            has_real_versions: false,
        };
        let mut first_lack = None;
        for _ in 0..MOST_ROUNDS {
            let packages = match self.ask(&question)? {
                Ok(answer) => self.for_target(&answer)?,
                Err(output) => {
                    let lack = first_lack.filter(|_| output.contains("No solution found"));
                    return Err(lack.unwrap_or_else(|| self.explain(&output)));
                }
            };
            let names = packages.iter().map(|solved| solved.name.clone());
            let traced = Vec::from_iter(names.filter(|name| name.to_string().starts_with(TRACER)));
            if !traced.is_empty() {
                question.additions.get_or_insert_default().traced.extend(traced);
                continue;
            }
            let unfit = Vec::from_iter(packages.iter().filter(|it| !self.fits(it, is_for_build)));
            if unfit.is_empty() {
                return Ok(packages);
            }
            first_lack.get_or_insert_with(|| self.lack_of_files(&unfit));
            let limits =
                unfit.iter().map(|solved| self.without_unfit_versions(solved, is_for_build));
            question.additions.get_or_insert_default().constraints.extend(limits);
        }
        Err(first_lack.unwrap_or_default())
    }

    /// The indexes and the day, which hold for the tools of a build too.
    pub(super) fn common_additions(&self) -> Additions {
        let python = &self.problem.recipe.manifest.python;
        // With a day alone, uv would go by this machine's time zone.
        let day = python.exclude_newer.clone().map(String::from);
        Additions {
            indexes: self.indexes.named().take(python.index.len()).cloned().collect(),
            flags: Vec::from_iter(day.map(|day| format!("--exclude-newer={day}T23:59:59Z"))),
            ..Additions::default()
        }
    }

    fn additions(&self) -> Result<Additions> {
        let Problem { recipe, provided, .. } = self.problem;
        let python = &recipe.manifest.python;
        let mut additions =
            Additions { installed: self.installed.into(), ..self.common_additions() };
        additions.wanted.extend(python.requirements.iter().map(ToString::to_string));
        let fixed = provided.distributions.iter();
        additions.constraints.extend(fixed.map(|(name, version)| format!("{name}=={version}")));
        additions.constraints.extend(python.constraints.iter().map(ToString::to_string));
        additions.constraints.extend(self.cuda_limits()?);
        for (name, other) in python.replace.get(&recipe.spec.platform).into_iter().flatten() {
            additions.replaced.push(match other.name == *name {
                true => other.to_string(),
                false => format!("{name}; {NEVER}"),
            });
            additions.wanted.push(other.to_string());
        }
        Ok(additions)
    }

    /// A driver runs what was built for its own major version of CUDA, or an older one.
    fn cuda_limits(&self) -> Result<Vec<String>> {
        let recipe = self.problem.recipe;
        let Some(cuda) = &recipe.manifest.host.cuda else { return Ok(Vec::new()) };
        let file = self.catalogue.find(&Spec::named(CUDA_WHEELS))?;
        let names = file.manifest(recipe.spec.platform, &[].into())?.python.constraints;
        let next = system_version(cuda)[0].saturating_add(1);
        Ok(names.iter().map(|name| format!("{name}<{next}")).collect())
    }

    /// uv does not know why it may have only one version of what conda has installed.
    fn explain(&self, output: &str) -> Error {
        let platform = self.problem.recipe.spec.platform;
        let output = &self
            .markers
            .shorten(output, &format!("Python {} on {platform}", self.problem.provided.version));
        let error = self.lack_in(output).unwrap_or_else(|| explain_failure(output));
        let words: Vec<_> =
            output.split(|c: char| c.is_whitespace() || "=<>![".contains(c)).collect();
        let is_conflict = output.contains("No solution found");
        let blamed = |it: &&Installed| is_conflict && words.contains(&it.name.to_string().as_str());
        self.installed.iter().filter(blamed).fold(error, |error, installed| {
            let Installed { name, version, conda_package, .. } = installed;
            error.hint(format!(
                "{name} is fixed at {version} by the conda package `{conda_package}` of `{}`; \
                 `mlstore add 'conda:{conda_package} VERSION'` asks for another",
                self.problem.provided.interpreter.spec
            ))
        })
    }
}

/// uv also writes a lock anew that only names another mirror.
fn is_same(one: &UvLock, other: &UvLock) -> bool {
    one.versions() == other.versions() && one.commits().eq(other.commits())
}
