//! What a command works with, opened once and handed to each step.

use std::path::Path;
use std::sync::Arc;

use mlstore_store::{Hold, Record, Store};

use crate::binary::signature;
use crate::cache::Caches;
use crate::catalogue::Catalogue;
use crate::error::{Error, Result, bail};
use crate::model::{Id, Os};
use crate::net::{self, Downloader, Locator};
use crate::plan::Plan;
use crate::project::{Project, Script, ScriptPython};
use crate::report::Reporter;
use crate::settings::Settings;
use crate::{conda, python};

const LOCATORS: [Locator; 2] = [python::index::locate, conda::channel::locate];

/// Gives the plan of a built-in package that mlstore itself runs. No project can change it.
pub type PlanTool = fn(&Context, &str) -> Result<Plan>;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub reporter: &'a dyn Reporter,
    pub store: Store,
    pub downloader: Downloader<'a>,
    pub caches: Arc<Caches<'a>>,
    /// The project that the command was started in. A fault in it stops only those who ask for it.
    project: Result<Option<Project>>,
    pub catalogue: Catalogue,
    pub plan_tool: PlanTool,
}

impl<'a> Context<'a> {
    /// `folder` is where the search for a project starts.
    pub fn open(
        settings: &'a Settings,
        folder: &Path,
        reporter: &'a dyn Reporter,
        plan_tool: PlanTool,
    ) -> Result<Self> {
        let store = open_store(settings)?;
        crate::open_files::raise_limit();
        crate::parallel::start_pool()?;
        net::roots::trust(|| {
            python::index::authorities().into_iter().chain(conda::channel::authorities()).collect()
        });
        let (project_folder, project, catalogue) = match &settings.script {
            Some(path) => {
                // It has no manifests of its own, since any folder may hold a script.
                let catalogue = Catalogue::new(settings.manifests.clone(), store.home());
                let project = open_script(path, settings, &store, &catalogue)?;
                (Some(project.folder.clone()), Ok(Some(project)), catalogue)
            }
            None => {
                let found = Project::folder_for(folder, settings).unwrap_or_else(|refusal| {
                    reporter.warn(&format!("{refusal}\nhint: {}", refusal.hints().join("; ")));
                    None
                });
                let own = found.as_deref().unwrap_or(folder).join("manifests");
                let catalogue =
                    Catalogue::new([vec![own], settings.manifests.clone()].concat(), store.home());
                (found.clone(), found.as_deref().map(Project::open).transpose(), catalogue)
            }
        };
        let base = project_folder.as_deref().unwrap_or(folder);

        let proposed =
            project.iter().flatten().next().map_or(&[][..], |project| &project.file.cache);
        let caches = Arc::new(Caches::open(&store, settings, proposed, base, reporter)?);
        let mut downloader = Downloader::new(settings, reporter, caches.clone(), &LOCATORS);
        downloader.project = project_folder;
        Ok(Self { settings, reporter, store, downloader, caches, project, catalogue, plan_tool })
    }

    pub fn project_if_any(&self) -> Result<Option<&Project>> {
        self.project.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    pub fn project(&self) -> Result<&Project> {
        self.project_if_any()?.ok_or_else(|| {
            let from = Project::importable_in(Path::new(""));
            let from = from.map(|name| format!(" --from {name}")).unwrap_or_default();
            Error::new("there is no `mlstore.toml` to use in this folder or above it")
                .hint(format!("start a project with `mlstore init{from}`"))
        })
    }

    /// Keeps all that the plan needs from `gc`, until the hold is dropped.
    pub fn hold(&self, plan: &Plan) -> Result<Hold> {
        Ok(self.store.hold(&plan.keys(&plan.reachable()))?)
    }
}

fn open_script(
    path: &Path,
    settings: &Settings,
    store: &Store,
    catalogue: &Catalogue,
) -> Result<Project> {
    fs_err::metadata(path)?;
    let Some(script) = Script::read(path)? else {
        bail!("`{}` has no `# /// script` block", path.display(); "PEP 723 says how to write one");
    };
    let used = script.lock_path(store.home());
    let python: &ScriptPython =
        &|file, range| catalogue.python_for_script(file, range, &used, settings.machine);
    script.project(if settings.locks_script { script.own_lock() } else { used.clone() }, python)
}

pub fn open_store(settings: &Settings) -> Result<Store> {
    Ok(for_machine(Store::open(&settings.home, signature::sign)?, settings))
}

/// As `open_store`, for a home that may have been moved.
pub fn open_moved_store(settings: &Settings) -> Result<Store> {
    Ok(for_machine(Store::open_moved(&settings.home, signature::sign)?.0, settings))
}

fn for_machine(store: Store, settings: &Settings) -> Store {
    let is_for_linux =
        |record: &Record| record.spec.parse().is_ok_and(|id: Id| id.platform.os == Os::Linux);
    match settings.machine.os {
        Os::Darwin => store.leaving_out_case_twins(is_for_linux),
        Os::Linux => store,
    }
}
