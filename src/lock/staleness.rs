//! The first step of locking: whether the pins that a recipe has still hold.

use std::fmt;

use crate::model::{CondaPins, Distribution, PythonPins, Recipe, Revision};
use crate::project::{PyProject, Workspace};
use crate::python::Provided;

/// Starts the line of a request that names `host.min-os`.
pub const SYSTEM_LINE: &str = "from system ";

#[derive(Clone, Debug, PartialEq)]
pub enum Staleness {
    Unpinned,
    /// This line of what is asked for has come or gone.
    Request(String),
    /// The files of this distribution's folder say something else now.
    Folder(Distribution),
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unpinned => write!(f, "nothing is pinned yet"),
            Self::Request(line) => write!(f, "what is asked for differs in `{line}`"),
            Self::Folder(name) => write!(f, "the folder of {name} has changed"),
        }
    }
}

/// The first of `all` that holds, or else why the first of them does not.
pub fn first_current<'a, Pins>(
    all: impl Iterator<Item = &'a Pins>,
    check: impl Fn(&Pins) -> Result<(), Staleness>,
) -> Result<&'a Pins, Staleness> {
    let mut first = None;
    for pins in all {
        match check(pins) {
            Ok(()) => return Ok(pins),
            Err(why) => first = first.or(Some(why)),
        }
    }
    Err(first.unwrap_or(Staleness::Unpinned))
}

pub fn of_request(pinned: &[String], wanted: &[String]) -> Result<(), Staleness> {
    let mut changed = wanted.iter().chain(pinned);
    let line = changed.find(|line| !pinned.contains(line) || !wanted.contains(line));
    match pinned == wanted {
        true => Ok(()),
        false => Err(Staleness::Request(line.cloned().unwrap_or("its order".into()))),
    }
}

/// Pins of an earlier release know nothing of a workspace or its `uv.lock`. They hold, unless they
/// take a member's name from an index.
pub fn of_python(
    pins: &PythonPins,
    wanted: &[String],
    pyproject: Option<&PyProject>,
) -> Result<(), Staleness> {
    if pins.revision >= Revision::OWNERS_RULES {
        return of_request(&pins.request, wanted);
    }
    let (newer, older): (Vec<_>, Vec<_>) =
        wanted.iter().cloned().partition(|line| line.starts_with(Provided::WORKSPACE_LINE));
    let workspace =
        pyproject.filter(|_| !newer.is_empty()).and_then(|it| Workspace::around(it).ok());
    let mut members = workspace.iter().flat_map(|it| &it.members).filter_map(PyProject::name);
    let is_strangers =
        |name: &_| pins.files.iter().any(|it| it.name == *name && it.is_from_index());
    members.find(is_strangers).map(Staleness::Folder).map_or(of_request(&pins.request, &older), Err)
}

pub fn of_conda(recipe: &Recipe, pins: &CondaPins, wanted: &[String]) -> Result<(), Staleness> {
    let ignores_system = pins.revision < Revision::ACTIVATION && !recipe.is_own();
    let older = wanted.iter().filter(|line| !ignores_system || !line.starts_with(SYSTEM_LINE));
    of_request(&pins.request, &Vec::from_iter(older.cloned())).or(of_request(&pins.request, wanted))
}

#[test]
fn the_reason_names_what_differs_and_an_old_set_keeps_its_system() {
    let (lock, _) = crate::testing::lock_of(&[("a", "")]);
    let wanted = ["b".to_string(), format!("{SYSTEM_LINE}2.31")];
    let check = |revision, request: &[String]| {
        let pins = CondaPins { revision, request: request.into(), files: Vec::new() };
        let check = |pins: &CondaPins| of_conda(lock.recipes().next().unwrap(), pins, &wanted);
        first_current([&pins].into_iter(), check).map(drop)
    };
    assert_eq!(check(Revision::NEWEST, &wanted), Ok(()));
    assert_eq!(check(Revision::NEWEST, &wanted[..1]), Err(Staleness::Request(wanted[1].clone())));
    assert_eq!(check(Revision::default(), &wanted[..1]), Ok(()));
    assert_eq!(first_current([].iter(), |()| Ok(())), Err(Staleness::Unpinned));
}
