//! The arguments that several commands share.

use crate::error::Result;
use crate::lock::Request;
use crate::model::{Platform, Spec};
use crate::realise::{Builder, Options};
use crate::settings::Settings;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct ForPlatform {
    /// Take the packages for this platform, in place of this machine's
    #[arg(long)]
    pub platform: Option<Platform>,
}

impl ForPlatform {
    pub fn request(self, specs: &[Spec]) -> Request<'_> {
        Request { platform: self.platform, ..Request::new(specs) }
    }
}

/// The packages that a command is about, and how to get them.
#[derive(clap::Args, Default)]
pub struct Wanted {
    /// Packages, as name[-os-arch][@version][+variant]; by default, the project's
    #[arg(value_name = "SPEC")]
    pub specs: Vec<Spec>,
    /// Fail rather than run a build script
    #[arg(long)]
    pub no_build: bool,
    /// Fail if a lock is missing or stale, or records another tree
    #[arg(long)]
    pub locked: bool,
    /// Hand builds to another machine's mlstore
    #[arg(long, value_name = "ssh://HOST")]
    builder: Option<Builder>,
}

impl Wanted {
    pub fn request(&self, platform: ForPlatform) -> Request<'_> {
        let has_builder = self.builder.is_some();
        Request { locked: self.locked, has_builder, ..platform.request(&self.specs) }
    }

    pub fn options(&self, settings: &Settings) -> Result<Options> {
        let builder = match &self.builder {
            Some(named) => Some(named.clone()),
            None => settings.builder.as_deref().map(str::parse).transpose()?,
        };
        Ok(Options { no_build: self.no_build, locked: self.locked, builder, ..Options::default() })
    }
}
