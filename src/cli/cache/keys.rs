//! `cache keygen`, `trust` and `untrust`.

use std::path::PathBuf;

use crate::cache::{Address, PublicKey, SecretKey, Trust};
use crate::cli::output;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::project::Sources;
use crate::{realise, words};

/// Write a new secret key to FILE, and print its public key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore cache keygen ~/team.key")]
pub struct Keygen {
    file: PathBuf,
}

/// Accept packages that KEY has signed, from one cache
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore cache trust \"$TEAM_KEY\" --for s3://team-cache")]
pub struct Accept {
    /// A public key
    key: String,
    /// The cache
    #[arg(long = "for", value_name = "URL")]
    cache: Address,
}

/// Stop accepting KEY, and delete the packages that it vouched for
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore cache untrust \"$OLD_KEY\"")]
pub struct Revoke {
    /// A public key
    key: String,
}

/// Not left to clap, whose error would repeat a secret key given by mistake.
pub fn public_key(text: &str) -> Result<PublicKey> {
    text.parse().map_err(Error::usage)
}

impl Keygen {
    pub fn run(&self, context: &Context) -> Result<()> {
        let key = SecretKey::generate()?;
        key.write_new(&self.file)?;
        if let Ok(project) = context.project()
            && let Ok(sources) = Sources::at(&project.folder)
            && let Ok(file) = self.file.canonicalize()
            && (sources.files.contains(&file) || sources.data.contains(&file))
        {
            context.reporter.warn(&format!(
                "`{}` is among the project's files, which go into commits and packages\n\
                 hint: move it out of the project, or list it in `.gitignore`",
                self.file.display()
            ));
        }
        context.reporter.note(&format!(
            "wrote the secret key to {}; give your team the public one:",
            self.file.display()
        ));
        output::line(key.public())
    }
}

impl Accept {
    pub fn run(&self, context: &Context) -> Result<()> {
        Trust::accept(&context.store, public_key(&self.key)?, &self.cache)?;
        context.reporter.note(&format!("the key is trusted for {}", self.cache));
        if matches!(&self.cache, Address::Folder(folder) if !folder.exists()) {
            context.reporter.warn("that folder does not exist yet; check its name");
        }
        Ok(())
    }
}

impl Revoke {
    pub fn run(&self, context: &Context) -> Result<()> {
        let key = public_key(&self.key)?;
        Trust::forget(&context.store, key)?;
        let revoked = realise::revoke(&context.store, key)?;
        revoked.deleted.iter().try_for_each(|record| output::line(&record.spec))?;
        context
            .reporter
            .note(&format!("deleted {}", words::count(revoked.deleted.len(), "package")));
        for spec in revoked.suspect.iter().map(|record| &record.spec) {
            context.reporter.warn(&format!(
                "{spec} was compiled with what this key vouched for; \
                 `mlstore build {spec} --check` shows whether it comes out the same without"
            ));
        }
        if Trust::load(&context.store, context.settings)?.names(&key) {
            context.reporter.warn(
                "`MLSTORE_TRUSTED_KEYS` or `config.toml` still names the key; \
                 take it out there too",
            );
        }
        Ok(())
    }
}
