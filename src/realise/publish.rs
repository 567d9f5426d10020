//! Choosing which packages of a plan are signed, and sending them to a cache.

use std::path::Path;

use mlstore_store::{Digest, Origin, Record};

use super::bytecode_push::{BytecodePush, PlanPython};
use super::objects::ObjectPush;
use super::realiser::Realiser;
use super::survey::Options;
use crate::cache::{self, Address, Cache, SecretKey, Sources, Upload};
use crate::compile::build_script::WorkPolicy;
use crate::compile::sources;
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::model::{Edge, Fetched};
use crate::plan::{NodeId, Plan};
use crate::sandbox::Backend;
use crate::settings::{self, Settings};
use crate::{stop, words};

const KEY_VARIABLE: &str = "MLSTORE_SECRET_KEY";

/// The key in `file`, else that of the variable, else that of `config.toml`.
pub fn secret_key(settings: &Settings, file: Option<&Path>) -> Result<SecretKey> {
    match (file, settings::variable(KEY_VARIABLE), &settings.secret_key_file) {
        (Some(file), _, _) => SecretKey::read(file),
        (_, Some(text), _) => SecretKey::parse(&text, &format!("`{KEY_VARIABLE}`")),
        (_, _, Some(file)) => SecretKey::read(file),
        _ => Err(Error::new("there is no key to sign with")
            .hint(format!("give `--key FILE`, or set `{KEY_VARIABLE}`"))
            .usage()),
    }
}

/// The cache that was `named`, else that of `MLSTORE_PUSH_TO`, else the only one in use.
pub fn destination(context: &Context, named: Option<Address>) -> Result<Cache> {
    let settings = context.settings;
    if let Some(address) = named {
        return Ok(Cache::open(address, settings, true));
    } else if let Some(text) = &settings.push_to {
        return Ok(Cache::open(text.parse()?, settings, true));
    }
    let Some(address) = context.caches.only_address() else {
        return Err(Error::new("which cache?").hint("give `--to URL`").usage());
    };
    // One that only the project names gets no login.
    let accepted = cache::Trust::load(&context.store, settings)?.accepted_for(address);
    let is_users_choice = settings.caches.is_some() || !accepted.is_empty();
    Ok(Cache::open(address.clone(), settings, is_users_choice))
}

/// `nodes` and all that they need to run, which must be in the store. What is editable goes along
/// only if it can be shared as it is.
pub fn upload(
    context: &Context,
    plan: &Plan,
    nodes: &[NodeId],
    allow_landlock: bool,
) -> Result<Upload> {
    let mut nodes = nodes.to_vec();
    let is_fresh = |id: NodeId| {
        let record = context.store.record(&plan[id].key);
        matches!(record, Ok(Some(it)) if !it.made.resumed)
    };
    nodes.retain(|&id| {
        !plan[id].recipe.is_editable() || may_share_editable(plan, id).is_ok() && is_fresh(id)
    });
    let nodes = &nodes;
    sources::refuse_untracked(plan, nodes)?;
    let mut records = Vec::new();
    // From the top, so that the error names what was asked for.
    for id in plan.closure(nodes, &[Edge::Run]).into_iter().rev() {
        let Some(record) = context.store.record(&plan[id].key)? else {
            let spec = plan[id].id();
            bail!("`{spec}` is not in the store"; "run `mlstore build {spec}` first");
        };
        if plan[id].recipe.has_local_sources() {
            cache::refuse_secret_keys(&context.store, &record)?;
        }
        records.push(record);
    }
    records.reverse();
    for record in &records {
        check_fit_to_sign(record, allow_landlock || context.settings.push_landlock)?;
    }
    let inputs =
        plan.closure(nodes, &Edge::ALL).into_iter().map(|id| plan[id].inputs.clone()).collect();
    Ok(Upload {
        records,
        inputs,
        downloads: context.settings.downloads.clone(),
        ..Upload::default()
    })
}

fn may_share_editable(plan: &Plan, id: NodeId) -> Result<()> {
    match plan[id].recipe.is_private() {
        true => Err(Error::default()),
        false => sources::refuse_untracked(plan, &[id]),
    }
}

/// Builds from nothing each editable root that was last built in a kept folder, since what earlier
/// builds left there is in no key.
pub fn rebuild_edited(context: &Context, plan: &Plan) -> Result<()> {
    for &id in plan
        .roots
        .iter()
        .filter(|&&id| plan[id].recipe.is_editable() && !plan[id].recipe.is_private())
    {
        let Some(record) = context.store.record(&plan[id].key)? else { continue };
        if let Err(error) = may_share_editable(plan, id) {
            context.reporter.note(&format!("{} is left out: {error}", record.spec));
        } else if record.made.resumed {
            let work = WorkPolicy { afresh: true, ..WorkPolicy::default() };
            let options = Options { work, damaged: [record.key].into(), ..Options::default() };
            Realiser::new(context, plan, options).realise(&[id])?;
        }
    }
    Ok(())
}

fn check_fit_to_sign(record: &Record, allow_landlock: bool) -> Result<()> {
    let is_from_landlock = record.made.sandbox.as_deref() == Some(Backend::Landlock.name());
    // A resumed build is refused by the push itself.
    if is_from_landlock && !allow_landlock && !record.made.resumed {
        bail!(
            "`{}` was built under landlock, which uses the host's loader and shell", record.spec;
            "push it all the same with `--allow-landlock`"
        );
    }
    Ok(())
}

/// The plan's roots with all that making them again takes. What the store lacks of that is got
/// first.
pub fn upload_with_sources(context: &Context, plan: &Plan, allow_landlock: bool) -> Result<Upload> {
    // The roots themselves are never built on the way.
    upload(context, plan, &plan.roots, allow_landlock)?;
    let mut nodes = plan.reachable();
    nodes.retain(|&id| !plan[id].recipe.is_editable());
    let realiser = Realiser::new(context, plan, Options::default());
    realiser.realise(&nodes)?;
    let sources_of = |&id: &NodeId| -> Result<(Digest, Sources)> {
        let node = &plan[id];
        let mut files = context.downloader.with_published_hashes(&node.recipe, true)?.downloads();
        context.downloader.fetch_all(&node.id().to_string(), &files)?;
        files.extend(realiser.fetch_step(node)?.iter().map(Fetched::download));
        let packages = plan.keys(&node.needs(&Edge::ALL)).into_iter().collect();
        Ok((node.key, Sources { packages, files: files.iter().map(|file| file.sha256).collect() }))
    };
    let sources = nodes.iter().map(sources_of).collect::<Result<_>>()?;
    Ok(Upload { sources, ..upload(context, plan, &nodes, allow_landlock)? })
}

fn check_reachable(context: &Context, Cache { address, .. }: &Cache) -> Result<()> {
    if context.settings.offline && !address.is_local() {
        bail!(
            "`{address}` is on the network, and mlstore is offline";
            "leave out `--offline` and `MLSTORE_OFFLINE`"
        );
    }
    Ok(())
}

/// Sends the compile cache of the plan's packages.
pub fn send_objects(
    context: &Context,
    plan: &Plan,
    cache: &Cache,
    key: &SecretKey,
    allow_landlock: bool,
) -> Result<()> {
    check_reachable(context, cache)?;
    let allow_landlock = allow_landlock || context.settings.push_landlock;
    let check = &|record: &Record| check_fit_to_sign(record, allow_landlock);
    ObjectPush { context, plan, cache, key, check }.run(&plan.reachable())
}

/// Returns the specs of the packages that the cache lacked.
pub fn send(
    context: &Context,
    cache: &Cache,
    upload: &Upload,
    key: &SecretKey,
) -> Result<Vec<String>> {
    check_reachable(context, cache)?;
    let address = &cache.address;
    tracing::debug!("offering {} to {address}", words::count(upload.records.len(), "package"));
    let pushed = cache::push(cache, &context.store, upload, key, context.reporter)?;
    let count = words::count(pushed.specs.len(), "package");
    let size = words::size(pushed.bytes);
    let others = match upload.records.len() - pushed.specs.len() {
        0 => String::new(),
        had => format!("; it had {} already", words::count(had, "package")),
    };
    context.reporter.note(&format!("pushed {count} ({size}) to {address}{others}"));
    Ok(pushed.specs)
}

/// The push of `MLSTORE_PUSH_TO`, which follows each `build`.
pub struct AfterBuild {
    cache: Cache,
    key: SecretKey,
}

impl AfterBuild {
    /// `None` if nothing is to be pushed.
    pub fn prepare(context: &Context) -> Result<Option<Self>> {
        let settings = context.settings;
        if settings.push_to.is_none() {
            return Ok(None);
        }
        // CI gives a pull request from a fork the variable, and not the secret in it.
        let is_withheld = std::env::var_os(KEY_VARIABLE).is_some_and(|key| key.is_empty());
        if is_withheld && settings.secret_key_file.is_none() {
            context.reporter.warn(&format!("`{KEY_VARIABLE}` is empty, so nothing will be pushed"));
            return Ok(None);
        }
        Ok(Some(Self { cache: destination(context, None)?, key: secret_key(settings, None)? }))
    }

    /// Pushes the roots and all that was compiled, as far as the store has them, and none of
    /// `withheld`. What another signer vouched for goes along only where one of those needs it to
    /// run.
    pub fn run(
        &self,
        context: &Context,
        plan: &Plan,
        withheld: &[NodeId],
        plan_python: &PlanPython,
    ) -> Result<()> {
        let Self { cache, key } = self;
        // First, because a job that was told to stop is soon killed.
        let objects = send_objects(context, plan, cache, key, false);
        if !stop::is_asked() {
            rebuild_edited(context, plan)?;
        }
        let own_key = self.key.public().to_string();
        let mut nodes = Vec::new();
        for id in plan.reachable() {
            let Some(Record { spec, made, .. }) = context.store.record(&plan[id].key)? else {
                continue;
            };
            let is_wanted = plan.roots.contains(&id) || made.origin == Origin::Build;
            if !is_wanted
                || plan.closure(&[id], &[Edge::Run]).iter().any(|other| withheld.contains(other))
            {
                continue;
            }
            if made.resumed {
                context.reporter.warn(&format!("{spec} was resumed, so it is not pushed"));
            } else if !made.signers.is_empty() && !made.signers.contains(&own_key) {
                context.reporter.note(&format!(
                    "{spec} is another signer's; `mlstore cache push {spec}` would sign it too"
                ));
            } else {
                nodes.push(id);
            }
        }
        send(context, cache, &upload(context, plan, &nodes, false)?, key)?;
        if !stop::is_asked() {
            BytecodePush { context, plan, cache, key, plan_python }.run(&nodes);
        }
        objects
    }
}
