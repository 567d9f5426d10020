use std::io::Read;

use mlstore_store::files;

use super::output;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::lock::{self, Request};

/// Print the log of a package's scripts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore log zstd@1.5.2")]
pub struct Log {
    /// A spec, a prefix, or the start of a key; by default, the project's packages
    #[arg(value_name = "SPEC")]
    packages: Vec<String>,
}

impl Log {
    pub fn run(&self, context: &Context) -> Result<()> {
        let keys = match self.packages.len() {
            0 => lock::plan(context, Request::read_only(&[])).map(|plan| plan.keys(&plan.roots))?,
            _ => self
                .packages
                .iter()
                .map(|word| lock::key_of(context, word))
                .collect::<Result<_>>()?,
        };
        let logs = keys.iter().filter_map(|key| {
            files::optional(fs_err::File::open(context.store.log_path(key))).transpose()
        });
        let logs = logs.collect::<Result<Vec<_>, _>>()?;
        if logs.is_empty() {
            bail!(
                "there is no log: no script has run here under this key";
                "`mlstore list` shows earlier keys, which `log` takes too"
            );
        }
        let mut buffer = vec![0; 1 << 16];
        for mut log in logs {
            if log.metadata()?.len() == 0 {
                context.reporter.note("the scripts have run, and printed nothing");
            }
            while let read @ 1.. = log.read(&mut buffer)? {
                output::bytes(&buffer[..read])?;
            }
        }
        Ok(())
    }
}
