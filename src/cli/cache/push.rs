use std::path::{Path, PathBuf};

use mlstore_store::Origin;

use crate::build::Options;
use crate::cache::{self, Address, Cache, SecretKey, Sources, Upload};
use crate::cli::app::ForPlatform;
use crate::cli::{App, output};
use crate::error::{Error, Result, bail};
use crate::manifest::{Fetched, Spec};
use crate::plan::{Edge, Plan};
use crate::{settings, words};

/// Sign packages and send them, with all that they need to run, to a cache
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mlstore cache push zstd@1.5.2 --to s3://team-cache --key team.key"
)]
pub struct Push {
    #[command(flatten)]
    signing: Signing,
    /// The cache; by default, that of MLSTORE_PUSH_TO, else the only one in use
    #[arg(long, value_name = "URL")]
    to: Option<Address>,
    /// Also send build dependencies and pinned downloads, so that the recipe outlives its links
    #[arg(long)]
    with_sources: bool,
    /// Keep these packages from `cache gc`, in place of those last pushed under NAME
    #[arg(long, value_name = "NAME")]
    pin: Option<String>,
}

#[derive(clap::Args)]
pub struct Signing {
    /// Packages; by default, the project's
    #[arg(value_name = "SPEC")]
    pub specs: Vec<Spec>,
    #[command(flatten)]
    pub platform: ForPlatform,
    /// The secret key; by default, the text of MLSTORE_SECRET_KEY
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Send packages that were built under landlock too
    #[arg(long)]
    pub allow_landlock: bool,
}

impl Push {
    pub fn run(&self, app: &App) -> Result<()> {
        let key = secret_key(app, self.signing.key.as_deref())?;
        let cache =
            match self.to.clone().map(Ok).or(app.settings.push_to.as_deref().map(str::parse)) {
                Some(address) => Cache::open(address?, app.settings, true),
                None => {
                    let address = app.caches.only_address().ok_or_else(|| {
                        Error::new("which cache?").hint("give `--to URL`").usage()
                    })?;
                    Cache::open(
                        address.clone(),
                        app.settings,
                        app.settings.caches.is_some() || app.is_accepted(address)?,
                    )
                }
            };
        let plan = app.plan_for(&self.signing.specs, self.signing.platform.get(), false)?;
        let (_hold, mut nodes) = (app.hold(&plan)?, plan.roots.clone());
        let mut upload = upload(app, &plan, &nodes, self.signing.allow_landlock)?;
        if self.with_sources {
            nodes = plan.reachable();
            app.workshop(&plan, Options::default()).realise(&nodes)?;
            upload = Upload {
                sources: sources(app, &plan)?,
                ..self::upload(app, &plan, &nodes, self.signing.allow_landlock)?
            };
        }
        upload.pin = self.pin.clone().map(|name| (name, plan.keys(&plan.roots)));
        send(app, &cache, &upload, &key)?.iter().try_for_each(output::line)
    }
}

pub fn secret_key(app: &App, file: Option<&Path>) -> Result<SecretKey> {
    match (file, settings::variable("MLSTORE_SECRET_KEY"), &app.settings.secret_key_file) {
        (Some(file), _, _) => SecretKey::read(file),
        (_, Some(text), _) => SecretKey::parse(&text, "`MLSTORE_SECRET_KEY`"),
        (_, _, Some(file)) => SecretKey::read(file),
        _ => Err(Error::new("there is no key to sign with")
            .hint("give `--key FILE`, or set `MLSTORE_SECRET_KEY`")
            .usage()),
    }
}

/// `nodes` and all that they need to run, which must be in the store.
pub fn upload(app: &App, plan: &Plan, nodes: &[usize], allow_landlock: bool) -> Result<Upload> {
    let mut records = Vec::new();
    for node in plan.closure(nodes, &[Edge::Run]).into_iter().rev().map(|index| &plan.nodes[index])
    {
        let Some(record) = app.store.record(&node.key)? else {
            bail!("`{}` is not in the store", node.id(); "run `mlstore build` first");
        };
        records.insert(0, record);
    }
    let inputs = plan
        .closure(nodes, &Edge::ALL)
        .into_iter()
        .map(|index| plan.nodes[index].inputs.clone())
        .collect();
    let allow_landlock = allow_landlock || app.settings.push_landlock;
    Ok(Upload {
        records,
        inputs,
        downloads: app.settings.downloads.clone(),
        allow_landlock,
        ..Upload::default()
    })
}

fn sources(app: &App, plan: &Plan) -> Result<Vec<(mlstore_store::Digest, Sources)>> {
    let workshop = app.workshop(plan, Options::default());
    let of_node = |index: usize| {
        let node = &plan.nodes[index];
        let mut files = app.fetcher.with_published_hashes(&node.recipe, true)?.downloads();
        app.fetcher.fetch_all(&node.id().to_string(), &files)?;
        files.extend(workshop.gather(node)?.iter().map(Fetched::download));
        let packages = plan.keys(&node.needs(&Edge::ALL)).into_iter().collect();
        Ok((node.key, Sources { packages, files: files.iter().map(|file| file.sha256).collect() }))
    };
    plan.reachable().into_iter().map(of_node).collect()
}

fn send(app: &App, cache: &Cache, upload: &Upload, key: &SecretKey) -> Result<Vec<String>> {
    if app.settings.offline && !cache.address.is_local() {
        bail!("`{}` is on the network, and mlstore is offline", cache.address; "leave out `--offline` and `MLSTORE_OFFLINE`");
    }
    let pushed = cache::push(cache, &app.store, upload, key, app.reporter)?;
    let (count, had) =
        (words::count(pushed.specs.len(), "package"), upload.records.len() - pushed.specs.len());
    app.reporter.note(&format!(
        "pushed {count} ({}) to {}, which had {had}",
        words::size(pushed.bytes),
        cache.address
    ));
    Ok(pushed.specs)
}

/// The push of `MLSTORE_PUSH_TO`.
pub struct AfterBuild {
    address: Address,
    key: SecretKey,
}

impl AfterBuild {
    pub fn prepare(app: &App) -> Result<Option<Self>> {
        let Some(address) = &app.settings.push_to else { return Ok(None) };
        // CI gives a pull request from a fork the variable, and not the secret in it.
        let is_withheld = std::env::var_os("MLSTORE_SECRET_KEY").is_some_and(|key| key.is_empty());
        if is_withheld && app.settings.secret_key_file.is_none() {
            app.reporter.warn("`MLSTORE_SECRET_KEY` is empty, so nothing will be pushed");
            return Ok(None);
        }
        Ok(Some(Self { address: address.parse()?, key: secret_key(app, None)? }))
    }

    /// Pushes the roots and all that was compiled, as far as the store has them. What another signer
    /// vouched for goes along only where one of those needs it to run.
    pub fn run(&self, app: &App, plan: &Plan, withheld: &[usize]) -> Result<()> {
        let own_key = self.key.public().to_string();
        let mut nodes = Vec::new();
        for index in plan.reachable() {
            let Some(record) = app.store.record(&plan.nodes[index].key)? else { continue };
            let is_wanted = plan.roots.contains(&index) || record.made.origin == Origin::Build;
            let needed = plan.closure(&[index], &[Edge::Run]);
            if !is_wanted || needed.iter().any(|other| withheld.contains(other)) {
                continue;
            }
            let signers = &record.made.signers;
            if record.made.resumed {
                app.reporter.warn(&format!("{} was resumed, so it is not pushed", record.spec));
            } else if !signers.is_empty() && !signers.contains(&own_key) {
                let spec = &record.spec;
                app.reporter.note(&format!(
                    "{spec} is another signer's; `mlstore cache push {spec}` would sign it too"
                ));
            } else {
                nodes.push(index);
            }
        }
        let cache = Cache::open(self.address.clone(), app.settings, true);
        send(app, &cache, &upload(app, plan, &nodes, false)?, &self.key).map(drop)
    }
}
