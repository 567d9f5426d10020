//! `export`, `import`, and the far side of `--builder`.

use std::io::{self, BufReader, BufWriter};
use std::path::PathBuf;

use mlstore_store::files;

use super::keys::public_key;
use super::push::{self, Signing};
use crate::build::{self, Options};
use crate::cache::{self, Address, Trust, Upload};
use crate::cli::{App, output};
use crate::error::{Context, Result};

/// Write packages, with all that they need to run, to one signed file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore export zstd@1.5.2 --to zstd.mlstore --key team.key")]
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
    pub fn run(&self, app: &App) -> Result<()> {
        let (key, plan) = (
            push::secret_key(app, self.signing.key.as_deref())?,
            app.plan_for(&self.signing.specs, self.signing.platform.get(), false)?,
        );
        let _hold = app.hold(&plan)?;
        let upload = push::upload(app, &plan, &plan.roots, self.signing.allow_landlock)?;
        let mut draft = files::draft(&std::path::absolute(&self.to)?, &[], 0o644)?;
        cache::export(&app.store, &upload, &key, BufWriter::new(&mut draft), app.reporter)?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&self.to).map(drop)?)
    }
}

impl Import {
    pub fn run(&self, app: &App) -> Result<()> {
        let address = Address::Folder(fs_err::canonicalize(&self.file)?);
        let mut keys = self.trust.iter().map(|key| public_key(key)).collect::<Result<Vec<_>>>()?;
        keys.extend(Trust::load(&app.store, app.settings)?.keys_for(&address));
        let input = BufReader::new(fs_err::File::open(&self.file)?);
        let records = cache::import(
            &app.store,
            input,
            &keys,
            (&address.to_string(), None),
            &build::admit_imported,
            app.reporter,
        );
        let records = records.context(|| format!("cannot import `{}`", self.file.display()))?;
        records
            .iter()
            .try_for_each(|record| output::line(app.store.prefix(&record.prefix).display()))
    }
}

pub fn act_as_builder(app: &App) -> Result<()> {
    let folder = app.store.scratch()?;
    let (plan, key) =
        build::receive_request(io::stdin().lock(), folder.path(), &app.store, &app.fetcher)?;
    // Without a terminal, no signal tells of a caller that has gone.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    let (_hold, mut steps) = app.realise(&plan, Options::default())?;
    let upload = Upload {
        records: steps.pop().and_then(|step| step.record).into_iter().collect(),
        allow_landlock: true,
        ..Upload::default()
    };
    cache::export(&app.store, &upload, &key, BufWriter::new(io::stdout()), app.reporter)
}
