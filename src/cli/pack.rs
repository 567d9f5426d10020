use std::path::PathBuf;

use super::arguments::{ForPlatform, Wanted};
use super::output;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::pack::{self, Format, Order};
use crate::{environment, words};

/// Write the packages' environment as an image, or a tar, that runs without mlstore
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore pack python@3.13 --to python.tar -- python")]
pub struct Pack {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    platform: ForPlatform,
    /// The file to write, or the folder for a wheel
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
    #[arg(long, value_enum, default_value_t = Format::Oci)]
    format: Format,
    /// The folder that the packages are laid out for
    #[arg(long, value_name = "DIR", default_value = "/opt/mlstore")]
    prefix: String,
    /// A local OCI archive or folder to build on, in place of a bare C library
    #[arg(long, value_name = "IMAGE")]
    base: Option<PathBuf>,
    /// The image's command
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

impl Pack {
    pub fn run(&self, context: &Context) -> Result<()> {
        if self.format != Format::Oci && (self.base.is_some() || !self.command.is_empty()) {
            let error = Error::new("only an image has a `--base` or a command");
            return Err(error.hint("leave them out, or leave out `--format`").usage());
        }
        let wanted = environment::Wanted {
            request: self.wanted.request(self.platform),
            options: &|| self.wanted.options(context.settings),
        };
        if self.format == Format::Wheel {
            let paths = pack::pack_wheels(context, &wanted, &self.to)?;
            return paths.iter().try_for_each(|path| output::line(path.display()));
        } else if self.to.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            let error = Error::new(format!("`{}` is no plain file", self.to.display()));
            return Err(error.hint("give `--to` the name of a file").usage());
        }
        let Self { to, format, prefix, base, command, .. } = self;
        let order = Order { wanted, to, format: *format, prefix, base: base.as_deref(), command };
        let image = pack::pack(context, &order)?;
        let name = to.display();
        let next = match format {
            Format::Oci => format!("`docker load -i {name}` takes it as `{image}`"),
            _ => format!("unpack it in `{prefix}`, and source `activate` there"),
        };
        let size = words::size(fs_err::metadata(to)?.len());
        context.reporter.note(&format!("wrote {name} ({size}); {next}"));
        Ok(())
    }
}
