use std::path::PathBuf;

use crate::cache::Address;
use crate::cli::arguments::ForPlatform;
use crate::cli::output;
use crate::context::Context;
use crate::error::Result;
use crate::lock;
use crate::model::Spec;
use crate::realise::{BytecodePush, publish};
use crate::words;

/// Sign packages and send them, with all that they need to run, to a cache
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mlstore cache push zstd@1.5.2 --to s3://team-cache --key ~/team.key"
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
    /// Also send the compile cache, so that after a change a teammate compiles only what it touches
    #[arg(long)]
    with_objects: bool,
    /// Keep these packages from `cache gc`, in place of those last pushed under NAME for their
    /// platform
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
    pub fn run(&self, context: &Context) -> Result<()> {
        let Signing { specs, platform, key, allow_landlock } = &self.signing;
        let key = publish::secret_key(context.settings, key.as_deref())?;
        let cache = publish::destination(context, self.to.clone())?;
        let plan = lock::plan(context, platform.request(specs))?;
        let _hold = context.hold(&plan)?;
        publish::rebuild_edited(context, &plan)?;
        // First, so that those of a build which failed go too.
        if self.with_objects {
            publish::send_objects(context, &plan, &cache, &key, *allow_landlock)?;
        }
        let mut upload = match self.with_sources {
            true => publish::upload_with_sources(context, &plan, *allow_landlock)?,
            false => publish::upload(context, &plan, &plan.roots, *allow_landlock)?,
        };
        upload.pin = self.pin.clone().map(|name| (name, plan.keys(&plan.roots)));
        let pushed = publish::send(context, &cache, &upload, &key)?;
        let plan_python = &|series: &str| lock::plan_python(context, series);
        BytecodePush { context, plan: &plan, cache: &cache, key: &key, plan_python }
            .run(&plan.roots);
        if specs.is_empty() && platform.platform.is_none() {
            note_other_platforms(context)?;
        }
        pushed.iter().try_for_each(output::line)
    }
}

fn note_other_platforms(context: &Context) -> Result<()> {
    let project = context.project()?;
    let machine = context.settings.machine;
    let mut others = project.platforms(project.environment(context.settings)?, machine);
    others.retain(|platform| *platform != machine);
    if !others.is_empty() {
        context.reporter.note(&format!(
            "the project is also for {}; give `--platform` to `build` and `cache push` for that",
            words::quoted(others)
        ));
    }
    Ok(())
}
