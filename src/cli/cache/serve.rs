use std::net::TcpListener;
use std::path::PathBuf;

use crate::cache::{self, Access, Trust};
use crate::cli::output;
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::settings;

/// Serve a folder as a cache, over HTTP
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore cache serve /srv/mlstore --listen 0.0.0.0:8470 \
                  --token-file token")]
pub struct Serve {
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// The token that writing needs; by default, MLSTORE_CACHE_TOKEN. Without one, nobody writes
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A token that reading needs; by default, MLSTORE_CACHE_READ_TOKEN. Without one, anybody reads
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
}

impl Serve {
    pub fn run(&self, context: &Context) -> Result<()> {
        let access = Access {
            write_token: token(self.token_file.as_ref(), context.settings.cache_token.clone())?,
            read_token: token(
                self.read_token_file.as_ref(),
                settings::variable("MLSTORE_CACHE_READ_TOKEN"),
            )?,
            signers: Trust::load(&context.store, context.settings)?.everywhere,
        };
        mlstore_store::files::create_folder(&self.folder)?;
        let listener = TcpListener::bind(&self.listen)
            .context(|| format!("cannot listen on `{}`; try another `--listen`", self.listen))?;
        if access.write_token.is_none() {
            context.reporter.note("there is no token, so the cache is read-only");
        }
        output::line(format!("http://{}", listener.local_addr()?))?;
        cache::serve(self.folder.clone(), listener, access, context.reporter)
    }
}

fn token(file: Option<&PathBuf>, otherwise: Option<String>) -> Result<Option<String>> {
    let text = file
        .map(|file| crate::text::Text::read(file))
        .transpose()?
        .map(|text| text.content)
        .or(otherwise);
    match text.as_deref().map(str::trim) {
        Some("") => bail!("a token is empty"; "make one with `openssl rand -hex 32`"),
        token => Ok(token.map(String::from)),
    }
}
