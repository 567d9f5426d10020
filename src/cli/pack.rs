use std::ffi::OsString;

use super::arguments::{ForPlatform, Wanted};
use super::output;
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::pack::{self, Format, ImageName, Order, Place};
use crate::{environment, words};

/// Write the packages' environment as an image, or a tar, that runs without mlstore
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore pack python@3.13 --to python.tar -- python")]
pub struct Pack {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    platform: ForPlatform,
    /// The file to write, oci://HOST/REPOSITORY:TAG to push to, or the folder for a wheel
    #[arg(long, value_name = "FILE")]
    to: OsString,
    /// The image's name in the file
    #[arg(long, value_name = "NAME[:TAG]")]
    tag: Option<ImageName>,
    #[arg(long, value_enum, default_value_t = Format::Oci)]
    format: Format,
    /// The folder that the packages are laid out for
    #[arg(long, value_name = "DIR", default_value = "/opt/mlstore")]
    prefix: String,
    /// An OCI archive, folder or oci:// address to build on, in place of a bare C library
    #[arg(long, value_name = "IMAGE")]
    base: Option<OsString>,
    /// The image's command
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

impl Pack {
    pub fn run(&self, context: &Context) -> Result<()> {
        let place = |text: &OsString| Place::parse(text, context.settings).map_err(Error::usage);
        let (to, base) = (&place(&self.to)?, self.base.as_ref().map(place).transpose()?);
        self.check_flags(to).map_err(Error::usage)?;
        let wanted = environment::Wanted {
            request: self.wanted.request(self.platform),
            options: &|| self.wanted.options(context.settings),
        };
        if self.format == Format::Wheel {
            let paths = pack::pack_wheels(context, &wanted, self.to.as_ref())?;
            return paths.iter().try_for_each(|path| output::line(path.display()));
        }
        let Self { format, prefix, command, tag, .. } = self;
        let (base, name) = (base.as_ref(), tag.as_ref());
        let image = pack::pack(
            context,
            &Order { wanted, to, format: *format, prefix, base, name, command },
        )?;
        let Place::Path(path) = to else { return output::line(image) };
        let next = match format {
            Format::Oci => format!("`docker load -i {to}` takes it as `{image}`"),
            _ => format!("unpack it in `{prefix}`, and source `activate` there"),
        };
        let size = words::size(fs_err::metadata(path)?.len());
        context.reporter.note(&format!("wrote {to} ({size}); {next}"));
        Ok(())
    }

    fn check_flags(&self, to: &Place) -> Result<()> {
        let is_for_image = self.base.is_some() || self.tag.is_some() || !self.command.is_empty();
        let is_odd = |path: &std::path::Path| path.symlink_metadata().is_ok_and(|it| !it.is_file());
        match to {
            _ if self.format != Format::Oci && is_for_image => bail!(
                "only an image has a `--base` or a command, or a `--tag`";
                "leave them out, or leave out `--format`"
            ),
            Place::Path(path) if self.format != Format::Wheel && is_odd(path) => {
                bail!("`{to}` is no plain file"; "give `--to` the name of a file")
            }
            Place::Registry(_) if self.format != Format::Oci => {
                bail!("a registry takes only an image"; "leave out `--format`")
            }
            Place::Registry(address) if self.tag.is_some() || address.to_string().contains('@') => {
                bail!(
                    "an image in a registry is named by the tag in its address, and by nothing else"
                )
            }
            _ => Ok(()),
        }
    }
}
