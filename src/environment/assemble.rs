//! From a plan to an environment.

use mlstore_store::{Hold, Record, files};

use super::cargo;
use crate::audit::{self, Severity};
use crate::error::{Error, Result};
use crate::lock::Request;
use crate::model::Variables;
use crate::plan::Plan;
use crate::python;
use crate::realise::{self, Options};
use crate::settings::Settings;
use crate::workspace::Workspace;

/// Which packages an environment is to have, and how they may be got.
pub struct Wanted<'a> {
    pub request: Request<'a>,
    /// It is called only if there is something to realise.
    pub options: &'a dyn Fn() -> Result<Options>,
}

/// Its packages are in the store, and stay there while this value lives.
pub struct Environment {
    pub variables: Variables,
    pub(super) holds: Vec<Hold>,
}

impl Environment {
    /// Realises the plan. Also returns the environment's packages, in the order of its search
    /// paths.
    pub fn realise(
        workspace: &Workspace,
        plan: &Plan,
        wanted: &Wanted,
    ) -> Result<(Self, Vec<Record>)> {
        let Workspace { store, reporter, .. } = workspace;
        let (hold, _) = realise::realise(workspace, plan, (wanted.options)()?)?;
        let mut records = store.closure(&plan.keys(&plan.roots))?.ok_or_else(|| {
            Error::new("a package is missing from the store").hint("run `mlstore verify --repair`")
        })?;
        let mut holds = vec![hold];
        holds.extend(python::join(&mut records, store, *reporter)?);

        let project = workspace.project.as_ref().filter(|_| wanted.request.specs.is_empty());
        let settled = project.map(|project| project.env()).unwrap_or_default();
        let variables = Variables::new(&records, store.path(), settled)?;
        warn_of_duplicate_libraries(workspace, &variables);
        Ok((Self { variables, holds }, records))
    }

    /// Adds the variables that depend on the caller's own, and so are never kept in a stamp.
    pub fn adapt_to_caller(&mut self, settings: &Settings, home: &std::path::Path) -> Result<()> {
        cargo::add_run_paths(&mut self.variables, settings.machine.os, home)
    }
}

fn warn_of_duplicate_libraries(workspace: &Workspace, variables: &Variables) {
    let folders = variables.folders(workspace.settings.machine.os.loader_variable());
    if folders.len() > 1 {
        let libraries =
            folders.iter().flat_map(|folder| files::list(folder.as_ref()).unwrap_or_default());
        for finding in audit::duplicates(libraries) {
            workspace.reporter.note(&finding.at_most(Severity::Warning).to_string());
        }
    }
}
