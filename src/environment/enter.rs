//! Getting an environment as quickly as can be, and becoming a program in it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use mlstore_store::{Hold, Store};

use super::assemble::{Environment, Wanted, check_machine};
use super::place::{Place, RUNNING_VARIABLE};
use super::stamp::Stamp;
use super::{inputs, stale_builds};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::report::Reporter;
use crate::settings::Settings;
use crate::{lock, open_files};

/// What `--pure` lets through, so that programs still know the user and the terminal.
const KEPT_WHEN_PURE: [&str; 5] = ["HOME", "USER", "LOGNAME", "TERM", "SHELL"];
const SYSTEM_PATH: &str = "/usr/bin:/bin";

/// The environment for a program on this machine, for a command that was started in `folder`.
pub fn prepare(
    settings: &Settings,
    store: &Store,
    folder: &Path,
    wanted: &Wanted,
    reporter: &dyn Reporter,
) -> Result<Environment> {
    let may_use_stamp = wanted.request.specs.is_empty() && !wanted.request.locked;
    // Taken before the project is read, so that an edit in between leaves it stale.
    let started = SystemTime::now();
    let stamp = may_use_stamp.then(|| Stamp::of_project(settings, store, folder)).flatten();
    let mut environment = match stamp.as_ref().and_then(|stamp| stamp.recall(store)) {
        Some(recalled) => recalled,
        None => plan_afresh(
            &Context::open(settings, folder, reporter, lock::plan_tool)?,
            folder,
            wanted,
            stamp,
            started,
        )?,
    };
    environment.adapt_to_caller(settings, store.home())?;
    Ok(environment)
}

fn plan_afresh(
    context: &Context,
    folder: &Path,
    wanted: &Wanted,
    stamp: Option<Stamp>,
    started: SystemTime,
) -> Result<Environment> {
    let Context { settings, store, .. } = context;
    check_machine(context, wanted.request)?;
    let plan = lock::plan(context, wanted.request)?;
    // A script's first start makes its lock. Its second is quick only if the first leaves a stamp,
    // which must be taken before all that it stands for is read.
    if settings.script.is_some()
        && stamp.is_none()
        && !wanted.request.locked
        && let first @ Some(_) = Stamp::of_project(settings, store, folder)
    {
        let context = Context::open(settings, folder, context.reporter, lock::plan_tool)?;
        return plan_afresh(&context, folder, wanted, first, started);
    }
    if let Some(foreign) = plan.root_nodes().find(|node| node.id().platform != settings.machine) {
        bail!(
            "`{}` cannot run on this machine, which is `{}`", foreign.id(), settings.machine;
            "`mlstore env` shows its variables"
        );
    }
    let environment = Environment::realise(context, &plan, wanted)?;
    if !wanted.request.specs.is_empty() {
        return Ok(environment);
    }
    let is_script = settings.script.is_some();
    let caches = (!is_script).then(|| stale_builds::check(context, &plan, &environment));
    let caches = caches.unwrap_or_default();
    if caches.is_any_stale {
        // With no stamp, each entry comes here and warns again.
        stamp.inspect(Stamp::forget);
        return Ok(environment);
    }
    // Planning may have rewritten the lock.
    if let Some((stamp, project)) = stamp.zip(context.project_if_any()?)
        && environment.is_whole
        && Stamp::of_project(settings, store, folder).as_ref() == Some(&stamp)
    {
        let mut watched = inputs::of_folder((!is_script).then_some(&project.folder), settings);
        watched.extend(inputs::of_plan(project, &plan)?);
        watched.extend(caches.paths);
        stamp.keep(
            store,
            &environment,
            watched,
            Place::of(project, settings)?.map(|place| place.folder),
            started,
        );
    }
    Ok(environment)
}

/// Replaces this process with `command`. It returns only why that could not be done.
pub fn exec(
    environment: &Environment,
    command: &mut Command,
    pure: bool,
) -> Result<std::io::Error> {
    let own = command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let variables = hand_over(environment, own.collect(), pure)?;
    Ok(command.env_clear().envs(variables).exec())
}

/// Makes this process ready to start programs in the environment, and gives all their variables.
/// With `pure`, they inherit next to nothing but `own`.
pub fn hand_over(
    environment: &Environment,
    own: Vec<(OsString, OsString)>,
    pure: bool,
) -> Result<HashMap<OsString, OsString>> {
    let is_kept = |name: &OsString| !pure || KEPT_WHEN_PURE.iter().any(|kept| name == kept);
    let mut all: HashMap<_, _> = std::env::vars_os().filter(|(name, _)| is_kept(name)).collect();
    all.remove(OsStr::new(RUNNING_VARIABLE));
    if pure {
        all.insert("PATH".into(), SYSTEM_PATH.into());
    }
    let inherited = |name: &str| {
        let callers = std::env::var_os(name).filter(|_| !pure);
        callers.or((name == "PATH").then(|| SYSTEM_PATH.into()))
    };
    all.extend(own);
    all.extend(environment.variables.over(inherited).into_iter().map(|it| (it.0.into(), it.1)));
    environment.holds.iter().try_for_each(Hold::keep_across_exec)?;
    open_files::restore_limit();
    Ok(all)
}
