//! What every command works with.

use std::sync::Arc;

use mlstore_store::{Digest, Hold, Lock, Record, Store};

use super::terminal::Terminal;
use crate::binary::signature;
use crate::build::{Builder, Options, Step, Workshop};
use crate::cache::{Address, Caches, Trust};
use crate::error::{Context, Error, Result, bail};
use crate::fetch::Fetcher;
use crate::manifest::{Catalogue, Platform, Project, Spec};
use crate::plan::Plan;
use crate::report::Reporter;
use crate::settings::Settings;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct ForPlatform {
    /// Take the packages for this platform, in place of this machine's
    #[arg(long)]
    platform: Option<Platform>,
}

impl ForPlatform {
    pub fn get(self) -> Platform {
        self.platform.unwrap_or(Platform::HOST)
    }
}

/// The packages that a command is about, and how to get them.
#[derive(clap::Args, Default)]
pub struct Wanted {
    /// Packages, as name[-os-arch][@version][+variant]; by default, the project's
    #[arg(value_name = "SPEC")]
    pub specs: Vec<Spec>,
    /// Fail rather than run a build script
    #[arg(long)]
    pub no_build: bool,
    /// Fail if a lock is missing or stale, or records another tree
    #[arg(long)]
    pub locked: bool,
    /// Hand builds to another machine's mlstore
    #[arg(long, value_name = "ssh://HOST")]
    builder: Option<Builder>,
}

impl Wanted {
    pub fn options(&self, settings: &Settings) -> Result<Options> {
        let builder = self
            .builder
            .clone()
            .map(Ok)
            .or(settings.builder.as_deref().map(str::parse))
            .transpose()?;
        Ok(Options { no_build: self.no_build, locked: self.locked, builder, ..Options::default() })
    }
}

pub struct App<'a> {
    pub settings: &'a Settings,
    pub reporter: &'a dyn Reporter,
    pub store: Store,
    pub fetcher: Fetcher<'a>,
    pub caches: Arc<Caches<'a>>,
    pub project: Option<Project>,
    pub catalogue: Catalogue,
}

impl<'a> App<'a> {
    pub fn open(settings: &'a Settings, terminal: &'a Terminal) -> Result<Self> {
        let store = Store::open(&settings.home, signature::sign)?;
        let here = std::env::current_dir().context(|| "the current folder cannot be read")?;
        let folder = Project::folder_for(&here, settings).unwrap_or_else(|refusal| {
            terminal.warn(&format!("{refusal}\nhint: {}", refusal.hints().join("; ")));
            None
        });
        let project = folder.as_deref().map(Project::open).transpose()?;
        crate::open_files::raise_limit();
        let own = project.as_ref().map_or(&here, |project| &project.folder).join("manifests");
        let catalogue = Catalogue::new(
            [own].into_iter().chain(settings.manifests.clone()).collect(),
            store.home(),
        );
        let caches = Arc::new(Caches::open(&store, settings, project.as_ref(), terminal)?);
        Ok(Self {
            settings,
            reporter: terminal,
            store,
            fetcher: Fetcher::new(settings, terminal, caches.clone()),
            caches,
            project,
            catalogue,
        })
    }

    /// Whether the user has accepted a key for this cache, and so knows of it.
    pub fn is_accepted(&self, cache: &Address) -> Result<bool> {
        Ok(!Trust::load(&self.store, self.settings)?.accepted_for(cache).is_empty())
    }

    pub fn project(&self) -> Result<&Project> {
        self.project.as_ref().ok_or_else(|| {
            Error::new("there is no `mlstore.toml` to use in this folder or above it")
                .hint("name a package, or start a project with `mlstore init`")
        })
    }

    /// The project as it is once no other command can edit it, until the lock is dropped.
    pub fn edit_project(&self) -> Result<(Option<Lock>, Project)> {
        let folder = &self.project()?.folder;
        let alone = Project::lock_for_edit(folder);
        Ok((alone, Project::open(folder)?))
    }

    pub fn workshop<'b>(&'b self, plan: &'b Plan, options: Options) -> Workshop<'b> {
        Workshop::new(plan, &self.store, &self.fetcher, &self.caches, &self.catalogue, options)
    }

    /// Keeps all of a plan from `gc`.
    pub fn hold(&self, plan: &Plan) -> Result<Hold> {
        Ok(self.store.hold(&plan.keys(&plan.reachable()))?)
    }

    pub fn realise(&self, plan: &Plan, options: Options) -> Result<(Hold, Vec<Step>)> {
        let hold = self.hold(plan)?;
        Ok((hold, self.workshop(plan, options).realise(&plan.roots)?))
    }

    /// The records of a realised plan's roots, then of what they need to run.
    pub fn closure(&self, plan: &Plan) -> Result<Vec<Record>> {
        let closure = self.store.closure(&plan.keys(&plan.roots))?;
        closure.ok_or_else(|| {
            Error::new("a package is missing from the store").hint("run `mlstore verify --repair`")
        })
    }

    /// The key that `word` names: the start of a key, a prefix, or else a spec.
    pub fn key_of(&self, word: &str) -> Result<Digest> {
        let name = word.trim_end_matches('/').rsplit('/').next().unwrap_or(word);
        let start = name
            .split_once('-')
            .map(|(start, _)| start)
            .filter(|start| start.len() == 32)
            .unwrap_or(name);
        if start.len() < 8 || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let plan = self.plan_to_show(&[word.parse().map_err(Error::usage)?], Platform::HOST)?;
            plan.nodes.iter().try_for_each(|node| self.store.keep_inputs(&node.inputs))?;
            return Ok(plan.nodes[plan.roots[0]].key);
        }
        match self.store.keys_starting(start)?[..] {
            [key] => Ok(key),
            [] => {
                bail!("no known key starts with `{start}`"; "`mlstore list` shows the keys in the store")
            }
            _ => bail!("several keys start with `{start}`"; "give more of it"),
        }
    }
}
