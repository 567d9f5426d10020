//! `export` and `import`.

use std::path::PathBuf;

use super::keys::public_key;
use super::push::Signing;
use crate::cli::output;
use crate::context::Context;
use crate::error::Result;
use crate::lock;
use crate::realise::{self, publish};

/// Write packages, with all that they need to run, to one signed file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore export zstd@1.5.2 --to zstd.mlstore --key ~/team.key")]
pub struct Export {
    #[command(flatten)]
    signing: Signing,
    /// The file to write
    #[arg(long, short = 'o', alias = "output", value_name = "FILE")]
    to: PathBuf,
}

/// Take the packages of an exported file into the store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore import zstd.mlstore --trust \"$TEAM_KEY\"")]
pub struct Import {
    file: PathBuf,
    /// A public key to accept for this file, beside those of MLSTORE_TRUSTED_KEYS
    #[arg(long, value_name = "KEY")]
    trust: Vec<String>,
}

impl Export {
    pub fn run(&self, context: &Context) -> Result<()> {
        let Signing { specs, platform, key, allow_landlock } = &self.signing;
        let key = publish::secret_key(context.settings, key.as_deref())?;
        let plan = lock::plan(context, platform.request(specs))?;
        let _hold = context.hold(&plan)?;
        publish::rebuild_edited(context, &plan)?;
        let upload = publish::upload(context, &plan, &plan.roots, *allow_landlock)?;
        realise::export_bundle(context, &upload, &key, &self.to)
    }
}

impl Import {
    pub fn run(&self, context: &Context) -> Result<()> {
        let keys = self.trust.iter().map(|key| public_key(key)).collect::<Result<_>>()?;
        for record in realise::import_bundle(context, &self.file, keys)? {
            output::line(context.store.prefix(&record.prefix).display())?;
        }
        Ok(())
    }
}
