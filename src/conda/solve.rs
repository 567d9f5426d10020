//! A `[conda]` table → pins, with rattler.

use mlstore_store::{Digest, files};
use rattler_conda_types::{Channel, GenericVirtualPackage, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use crate::error::{Context, Error, Result, bail};
use crate::model::{Arch, CondaPin, Os, Platform, Recipe};
use crate::net::http::{self, Failure};
use crate::net::{Downloader, Redacted, TRIES, mirrors, shared_folder};

const CHANNEL: &str = "conda-forge";

pub fn solve(recipe: &Recipe, downloader: &Downloader) -> Result<Vec<CondaPin>> {
    let mut outcome = Ok(Vec::new());
    let _task = downloader.reporter.start(&format!("solving {}", recipe.spec), None);
    for base in mirrors::bases("conda", downloader.settings)? {
        if downloader.settings.offline && !base.is_file() {
            bail!(
                "the conda packages of `{}` are not locked yet, and mlstore is offline",
                recipe.spec;
                "run `mlstore lock` with a network"
            );
        }
        outcome = solve_at(&base, recipe, downloader).map_err(|error| {
            // rattler's messages spell out the address.
            Error::new(base.hide_in(&error.to_string()))
        });
        if outcome.is_ok() {
            break;
        }
    }
    let platform = recipe.spec.platform;
    let hint = format!(
        "check the names and versions; \
         if conda-forge lacks one for {platform}, take that out of `platforms`"
    );
    outcome
        .context(|| format!("cannot solve the conda packages of `{}`", recipe.spec))
        .map_err(|error| error.hint(hint))
}

fn solve_at(base: &Redacted, recipe: &Recipe, downloader: &Downloader) -> Result<Vec<CondaPin>> {
    let platform = recipe.spec.platform;
    let mut specs = Vec::new();
    for text in &recipe.manifest.conda.packages {
        let spec =
            MatchSpec::from_str(text, ParseStrictness::Lenient).context(|| format!("`{text}`"))?;
        if spec.url.is_some()
            || spec.channel.as_ref().is_some_and(|channel| channel.name() != CHANNEL)
        {
            bail!("`{text}` names another channel than {CHANNEL}");
        }
        specs.push(MatchSpec { channel: None, ..spec });
    }
    let channel = Channel::from_url(base.join(&format!("/{CHANNEL}/")).url()?);
    let subdirs = [platform.conda_subdir().parse::<Subdir>()?, Subdir::NoArch];
    http::install_tls();
    let client = reqwest::Client::builder().user_agent(http::USER_AGENT).no_gzip().no_zstd();
    // rattler's files follow the umask, so users who share downloads cannot share these.
    let repodata = downloader.settings.downloads.join(".repodata");
    files::create_folder(&repodata)?;
    let gateway = Gateway::builder()
        .with_client(client.read_timeout(downloader.settings.timeout).build()?)
        .with_cache_dir(shared_folder::own_name(repodata))
        .finish();
    let runtime = tokio::runtime::Runtime::new()?;
    let available = http::retrying(TRIES, || {
        let query = gateway.query([channel.clone()], subdirs, specs.clone());
        let answer = runtime.block_on(query.recursive(true).execute());
        Ok(answer.map_err(|error| Failure::passing_if_cut(error.into()))?.repodata)
    })?;
    let task = SolverTask {
        specs,
        virtual_packages: system_packages(platform)?,
        ..SolverTask::from_iter(available.iter().map(|repodata| repodata.iter()))
    };
    let mut pins = Vec::new();
    for record in resolvo::Solver.solve(task)?.records {
        let file = record.identifier.to_string();
        let package = record.package_record;
        let (Some(sha256), Some(size)) = (package.sha256, package.size) else {
            bail!("the channel gives no SHA-256 or size for `{file}`");
        };
        let path = format!("{CHANNEL}/{}/{file}", package.subdir).parse()?;
        pins.push(CondaPin { path, size, sha256: Digest(sha256.into()) });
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
