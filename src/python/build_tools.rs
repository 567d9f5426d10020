//! Choosing the versions of a build's tools: those that the environment runs with, where they can
//! be, and the same again for the machine that cross-compiles.

use std::collections::BTreeMap;

use super::additions::Additions;
use super::build_settings::BuildSettings;
use super::markers::Markers;
use super::packages::{sdist_template, tools_with};
use super::pylock::Solved;
use super::solve::{Problem, Solver};
use super::wheel_name::WheelTag;
use crate::error::{Result, WithContext};
use crate::model::{
    Distribution, Host, Id, PinOrigin, Platform, PythonPin, Recipe, Revision, SdistPins, Spec,
    python_series,
};

/// What one build asks for.
pub(super) struct Needs<'a> {
    pub sdist: &'a PythonPin,
    /// All that the environment gets.
    pub solution: &'a [PythonPin],
    pub wanted: Vec<String>,
    pub settings: &'a BuildSettings,
}

fn is_compiled(pin: &PythonPin) -> bool {
    WheelTag::all(pin.file.as_str()).iter().any(|tag| tag.platform.is_some())
}

impl Solver<'_> {
    /// The versions of the environment's distributions that could be a build's too.
    pub(super) fn versions_beside(&self, solution: &[PythonPin]) -> BTreeMap<Distribution, String> {
        let wheels = solution.iter().filter(|pin| pin.is_wheel() && pin.is_from_index());
        let mut versions = self.problem.provided.distributions.clone();
        versions.extend(wheels.map(|pin| (pin.name.clone(), pin.version.clone())));
        versions.extend(self.installed.iter().map(|it| (it.name.clone(), it.version.clone())));
        versions
    }

    pub(super) fn pin_tools(&self, needs: &Needs, pins: &mut SdistPins) -> Result<()> {
        let before = self.problem.earlier.sdist.get(&needs.sdist.name);
        let before = before.map_or(&[][..], |pins| &pins.requirements);
        let solved = self.solve_tools(needs, before)?;
        for tool in
            solved.iter().filter(|tool| tool.is_from_index() || !self.is_installed(&tool.name))
        {
            let is_same =
                |pin: &&PythonPin| (&pin.name, &pin.version) == (&tool.name, &tool.version);
            let own = needs.solution.iter().find(is_same).filter(|pin| pin.is_wheel());
            pins.libraries.extend(
                own.filter(|pin| is_compiled(pin) && !pins.pure).map(|pin| pin.name.clone()),
            );
            pins.requirements.push(own.cloned().map_or_else(|| self.pin_tool(tool, before), Ok)?);
        }
        if let Some(python) = self.cross_python(needs.sdist, pins) {
            match self.cross_tools(needs, &solved, python.platform) {
                Ok(tools) => (pins.cross_python, pins.cross_requirements) = (Some(python), tools),
                Err(error) => self.warn_once(&format!(
                    "{} cannot be cross-compiled for {}, so it needs such a machine or \
                     `--builder`: {error}",
                    needs.sdist.description(),
                    self.problem.recipe.spec.platform
                )),
            }
        }
        Ok(())
    }

    fn pin_tool(&self, tool: &Solved, before: &[PythonPin]) -> Result<PythonPin> {
        let own = tool.pin_by_address(self.downloader)?;
        own.map_or_else(|| tool.pin(&self.interpreter(), true, self.indexes, before), Ok)
    }

    fn additions_for(&self, needs: &Needs) -> Additions {
        let mut additions = Additions { wanted: needs.wanted.clone(), ..self.common_additions() };
        additions.flags.push("--no-build".into());
        additions.constraints = needs.settings.constraints.clone();
        // What the environment has from an index of the project's comes from there for a build too.
        for (number, index) in self.indexes.named().enumerate().skip(additions.indexes.len()) {
            let is_from_it = |pin: &&PythonPin| match &pin.origin {
                PinOrigin::Index { url, .. } => *url == index.url,
                _ => false,
            };
            let mut index = index.clone();
            index.packages =
                needs.solution.iter().filter(is_from_it).map(|it| it.name.clone()).collect();
            if index.name.is_empty() {
                index.name = format!("index-{}", number + 1);
            }
            additions.indexes.extend((!index.packages.is_empty()).then_some(index));
        }
        additions
    }

    fn solve_tools(&self, needs: &Needs, before: &[PythonPin]) -> Result<Vec<Solved>> {
        let beside = self.versions_beside(needs.solution);
        let versions = before.iter().map(|pin| (pin.name.clone(), pin.version.clone())).collect();
        let free = self.additions_for(needs);
        let ask = |fixed: &[&Distribution]| {
            let mut additions = free.clone();
            additions.constraints.extend(fixed.iter().map(|&it| format!("{it}=={}", beside[it])));
            additions.installed = self.installed.into();
            additions.installed.retain(|it| fixed.contains(&&it.name));
            self.ask_narrow(&additions, self.preferring(&versions), true)
        };
        let differs = |tool: &Solved| {
            beside.get(&tool.name).is_some_and(|it| *it != tool.version)
                || self.is_installed(&tool.name) && tool.is_from_index()
        };
        let mut solved = ask(&[])?;
        if !solved.iter().any(differs) {
            return Ok(solved);
        } else if let Ok(solved) = ask(&Vec::from_iter(beside.keys())) {
            return Ok(solved);
        }
        // One tool that must be older, such as a code generator, does not free the others.
        let mut shared =
            Vec::from_iter(beside.keys().filter(|name| solved.iter().any(|it| it.name == **name)));
        shared.sort_by_key(|name| !needs.settings.matched.contains(name));
        let mut fixed = Vec::new();
        for name in shared {
            match ask(&[&fixed[..], &[name]].concat()) {
                Ok(answer) => {
                    solved = answer;
                    fixed.push(name);
                }
                Err(error) if needs.settings.matched.contains(name) => {
                    return Err(error)
                        .context(|| format!("it must be built against {name} {}", beside[name]));
                }
                Err(_) => {}
            }
        }
        for tool in solved.iter().filter(|tool| differs(tool)) {
            if needs.solution.iter().any(|pin| pin.name == tool.name && is_compiled(pin)) {
                self.downloader.reporter.note(&format!(
                    "{} is built with {} {}, since it does not accept the environment's {}",
                    needs.sdist.description(),
                    tool.name,
                    tool.version,
                    beside[&tool.name]
                ));
            }
        }
        Ok(solved)
    }

    /// The catalogue's Python on the platform where the build's compiler makes code for the
    /// target, if that is another.
    fn cross_python(&self, sdist: &PythonPin, pins: &SdistPins) -> Option<Id> {
        let Problem { recipe, provided, .. } = self.problem;
        let target = recipe.spec.platform;
        // A package that has nothing to compile is built where the others are.
        let usual = SdistPins { rust: pins.rust, ..SdistPins::default() };
        let usual = sdist_template(self.catalogue, target, &usual, Revision::NEWEST).ok()?;
        let chosen = recipe.manifest.python.sdist.get(&sdist.name);
        let chosen = chosen.map_or(&[][..], |settings| &settings.deps.build.specs);
        let tools = tools_with(chosen, &usual.deps.build.specs, self.catalogue);
        let platform = self.catalogue.cross_from(&tools).filter(|platform| *platform != target)?;
        let variants = [format!("for-{target}")].into();
        let crosses = |spec: &Spec| {
            let recipe = self.catalogue.find(spec).and_then(|it| it.recipe(platform, &variants));
            recipe.is_ok_and(|Recipe { manifest: it, .. }| {
                !it.offers("cargo") || it.export.env.contains_key("CARGO_BUILD_TARGET")
            })
        };
        let version = python_series(&provided.version);
        let python = Id { name: "python".into(), platform, version, variants: [].into() };
        let is_there = self.catalogue.find(&python.clone().into()).is_ok();
        let is_usual = !provided.interpreter.has_free_threaded_python();
        (is_there && is_usual && tools.iter().all(crosses)).then_some(python)
    }

    /// The wheels for `platform` of the same versions as those that are `solved` for the target.
    fn cross_tools(
        &self,
        needs: &Needs,
        solved: &[Solved],
        platform: Platform,
    ) -> Result<Vec<PythonPin>> {
        let own = self.problem.recipe;
        let mut recipe = Recipe { spec: Id { platform, ..own.spec.clone() }, ..own.clone() };
        recipe.manifest.host = Host::default();
        let problem = Problem { recipe: &recipe, ..*self.problem };
        let markers = Markers::of(&recipe.target(), &problem.provided.version)?;
        let solver = Solver { problem: &problem, markers, installed: &[], ..*self };
        let mut additions = self.additions_for(needs);
        additions
            .constraints
            .extend(solved.iter().map(|it| format!("{}=={}", it.name, it.version)));
        let before = problem.earlier.sdist.get(&needs.sdist.name);
        let before = before.map_or(&[][..], |pins| &pins.cross_requirements);
        let versions = before.iter().map(|pin| (pin.name.clone(), pin.version.clone())).collect();
        let tools = solver.ask_narrow(&additions, solver.preferring(&versions), true)?;
        tools.iter().map(|tool| solver.pin_tool(tool, before)).collect()
    }
}
