//! A `[conda]` table → pins, with rattler.

use mlstore_store::Digest;
use rattler_conda_types::{GenericVirtualPackage, MatchSpec, ParseStrictness};
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use super::repodata;
use crate::error::{Context, Result, bail};
use crate::model::{Arch, CondaPin, Os, Platform, Recipe};
use crate::net::Downloader;

pub fn solve(recipe: &Recipe, downloader: &Downloader) -> Result<Vec<CondaPin>> {
    let _task = downloader.reporter.start(&format!("solving {}", recipe.spec), None);
    let platform = recipe.spec.platform;
    let mut specs = Vec::new();
    for text in &recipe.manifest.conda.packages {
        let spec =
            MatchSpec::from_str(text, ParseStrictness::Lenient).context(|| format!("`{text}`"))?;
        specs.push(MatchSpec { channel: None, ..spec });
    }
    let mut channels = recipe.manifest.conda.channels.clone();
    if channels.is_empty() {
        channels.push("conda-forge".into());
    }
    let available = repodata::query(&channels, platform, &specs, downloader)?;
    let task = SolverTask {
        specs,
        virtual_packages: system_packages(platform)?,
        ..SolverTask::from_iter([&available])
    };
    let mut pins = Vec::new();
    for record in resolvo::Solver.solve(task)?.records {
        let file = record.identifier.to_string();
        let package = record.package_record;
        let (Some(sha256), Some(size)) = (package.sha256, package.size) else {
            bail!("the channel gives no SHA-256 or size for `{file}`");
        };
        let path = format!("{}/{file}", package.subdir).parse()?;
        let channel = record.channel.unwrap_or_default();
        pins.push(CondaPin { channel, path, size, sha256: Digest(sha256.into()) });
    }
    pins.sort_by(|a, b| a.package().cmp(&b.package()));
    Ok(pins)
}

/// The oldest system that the set must run on, never the one that happens to solve it.
fn system_packages(platform: Platform) -> Result<Vec<GenericVirtualPackage>> {
    let processor = match (platform.os, platform.arch) {
        (_, Arch::X86_64) => "x86_64",
        (Os::Linux, Arch::Arm64) => "aarch64",
        (Os::Darwin, Arch::Arm64) => "m1",
    };
    let mut packages = vec![("__unix", "0", "0"), ("__archspec", "1", processor)];
    match platform.os {
        Os::Linux => {
            packages.extend([("__linux", "4.18", "0"), ("__glibc", platform.os.baseline(), "0")])
        }
        Os::Darwin => packages.push(("__osx", platform.os.baseline(), "0")),
    }
    let package = |(name, version, build): (&str, &str, &str)| {
        Ok(GenericVirtualPackage {
            name: name.parse()?,
            version: version.parse()?,
            build_string: build.parse()?,
        })
    };
    packages.into_iter().map(package).collect()
}
