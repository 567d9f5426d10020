//! `cache keygen`, `trust` and `untrust`.

use std::path::PathBuf;

use crate::cache::{Address, PublicKey, SecretKey, Trust};
use crate::cli::{App, output};
use crate::error::{Error, Result};
use crate::{build, words};

/// Write a new secret key to FILE, and print its public key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore cache keygen team.key")]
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
    pub fn run(&self, app: &App) -> Result<()> {
        let key = SecretKey::generate()?;
        key.write_new(&self.file)?;
        app.reporter.note(&format!(
            "wrote the secret key to {}; give your team the public one:",
            self.file.display()
        ));
        output::line(key.public())
    }
}

impl Accept {
    pub fn run(&self, app: &App) -> Result<()> {
        Trust::accept(&app.store, public_key(&self.key)?, &self.cache)?;
        app.reporter.note(&format!("the key is trusted for {}", self.cache));
        Ok(())
    }
}

impl Revoke {
    pub fn run(&self, app: &App) -> Result<()> {
        let key = public_key(&self.key)?;
        Trust::forget(&app.store, key)?;
        let revoked = build::revoke(&app.store, key)?;
        revoked.deleted.iter().try_for_each(|record| output::line(&record.spec))?;
        app.reporter.note(&format!("deleted {}", words::count(revoked.deleted.len(), "package")));
        for spec in revoked.suspect.iter().map(|record| &record.spec) {
            app.reporter.warn(&format!(
                "{spec} was compiled with what this key vouched for; \
                 `mlstore build {spec} --check` shows whether it comes out the same without"
            ));
        }
        if Trust::load(&app.store, app.settings)?.names(&key) {
            app.reporter.warn("`MLSTORE_TRUSTED_KEYS` or `config.toml` still names the key; take it out there too");
        }
        Ok(())
    }
}
