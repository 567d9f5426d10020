//! `mlstore update`: moving pins to the newest versions that the project allows.

use std::str::FromStr;

use super::changes;
use super::edit::plan_all_platforms;
use super::files::ProjectEdit;
use super::resolve::Upgrades;
use super::solvers::resolver;
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::model::{Distribution, Id, LockFile, Recipe, Spec};

/// Something in a lock.
#[derive(Clone)]
pub enum Name {
    Package(Spec),
    Conda(String),
    Pypi(Distribution),
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once(':') {
            Some(("conda", name)) => Self::Conda(name.to_lowercase()),
            Some(("pypi", name)) => Self::Pypi(name.parse()?),
            _ => Self::Package(text.parse()?),
        })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Package(spec) => spec.fmt(f),
            Self::Conda(name) => write!(f, "conda:{name}"),
            Self::Pypi(name) => write!(f, "pypi:{name}"),
        }
    }
}

impl Name {
    /// Whether the recipe is this package, or pins it.
    pub fn is_in(&self, recipe: &Recipe) -> bool {
        match self {
            Self::Package(spec) => spec.describes(&recipe.spec),
            Self::Conda(name) => recipe.conda_pins().iter().any(|pin| pin.package().0 == name),
            Self::Pypi(name) => recipe.python_pins().iter().any(|pin| pin.name == *name),
        }
    }

    fn check_can_move(&self, lock: &LockFile) -> Result<()> {
        let holders: Vec<_> = lock.recipes().filter(|recipe| self.is_in(recipe)).collect();
        let Some(first) = holders.first() else {
            bail!(
                "the lock has no `{self}`";
                "packages from conda-forge and PyPI are named `conda:NAME` and `pypi:NAME`; \
                 `mlstore update` alone moves everything"
            );
        };
        if !matches!(self, Self::Package(_)) && !holders.iter().any(|recipe| recipe.is_own()) {
            bail!(
                "`{self}` is pinned by the package `{}`, and not by the project", first.spec;
                "`mlstore update {}` moves that package", first.spec.name
            );
        }
        Ok(())
    }
}

/// Moves what is named, or everything. With `dry_run` it writes nothing, and returns what would
/// move.
pub fn update(context: &Context, names: &[Name], dry_run: bool) -> Result<Vec<String>> {
    let edit = ProjectEdit::of_current(context)?;
    let old = edit.old.clone().unwrap_or_default();
    let mut upgrades = Upgrades::default();
    let mut specs = Vec::new();
    let mut kept = old.clone();
    for name in names {
        name.check_can_move(&old)?;
        match name {
            Name::Package(spec) => specs.push(spec),
            Name::Conda(name) => upgrades.conda.push(name.clone()),
            Name::Pypi(name) => upgrades.pypi.push(name.clone()),
        }
        // With no request, the pins are stale, and only say what is preferred.
        for recipe in kept.recipes_mut().filter(|it| it.is_own() && name.is_in(it)) {
            recipe.pins.conda.iter_mut().for_each(|pins| pins.request.clear());
            recipe.pins.python.iter_mut().for_each(|pins| pins.request.clear());
        }
    }
    let is_picked = |id: &Id| names.is_empty() || specs.iter().any(|spec| spec.describes(id));
    kept.forget(is_picked);
    let mut resolver = resolver(context, &kept);
    resolver.refresh = &is_picked;
    resolver.upgrades = upgrades;
    resolver.keeps_pins = !dry_run;
    let (mut plan, mut new, _) = plan_all_platforms(context, resolver, &edit.project)?;
    if dry_run {
        return Ok(changes::between(&old, &new));
    }
    for id in plan.ids() {
        let node = &mut plan[id];
        // What was recorded for a key that has not changed still holds.
        let before = old.recipe(node.id()).and_then(|recipe| recipe.pins.observed.clone());
        if let Some(before) = before.filter(|before| before.key == node.key) {
            node.observe(|observed| *observed = before);
            new.put(node.recipe.clone());
        }
    }
    if new == old {
        context.reporter.note("nothing moved: these are the newest that the project allows");
    }
    edit.finish(context, &new).map(|()| Vec::new())
}
