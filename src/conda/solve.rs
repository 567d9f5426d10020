//! A `[conda]` table → pins, with rattler.

use md5::{Digest as _, Md5};
use mlstore_store::Digest;
use rattler_conda_types::{
    GenericVirtualPackage, MatchSpec, Matches, ParseStrictness, RepoDataRecord,
};
use rattler_solve::{SolverImpl, SolverTask, resolvo};

use super::{distributions, repodata};
use crate::error::{Result, WithContext, bail};
use crate::model::{Arch, Conda, CondaPin, Os, Recipe, Target};
use crate::net::redacted::without_secrets;
use crate::net::{Downloader, Redacted};
use crate::{binary, words};

const MAX_REQUEST_BYTES: usize = 500;

const DEFAULT_CHANNEL: &str = "conda-forge";

/// Those of the table, in order of priority.
pub fn channels(table: &Conda) -> Vec<String> {
    if table.channels.is_empty() { vec![DEFAULT_CHANNEL.into()] } else { table.channels.clone() }
}

/// All that can change the solution. A lock keeps it, to tell when its pins are stale.
pub fn request(recipe: &Recipe) -> Vec<String> {
    let manifest = &recipe.manifest;
    let mut request = manifest.conda.packages.clone();
    request.sort();
    request.extend(manifest.conda.channels.iter().map(|name| format!("from the channel {name}")));
    request.extend(manifest.host.cuda.iter().map(|version| format!("for CUDA {version}")));
    request.extend(manifest.host.min_os.iter().map(|version| format!("from system {version}")));
    request
}

/// The `earlier` pins stay where they can. The `upgraded` packages take their newest versions, even
/// if others must then move.
pub fn solve(
    recipe: &Recipe,
    earlier: &[CondaPin],
    upgraded: &[String],
    downloader: &Downloader,
) -> Result<Vec<CondaPin>> {
    let _task = downloader.reporter.start(&format!("solving {}", recipe.spec), None);
    let failure = || format!("cannot solve the conda packages of `{}`", recipe.spec);
    let problem = Problem::of(recipe, downloader).context(failure)?;
    let records = problem.solve(earlier, upgraded).context(failure).map_err(|error| {
        let platform = recipe.spec.platform;
        let text = error.to_string();
        error.hint(match ["__cuda", "__osx", "__glibc"].map(|name| text.contains(name)) {
            [true, ..] => "if the machines have a GPU, set `host.cuda`, such as \"12.9\"".into(),
            [_, true, _] | [_, _, true] => format!(
                "if the machines have a newer system, set `host.min-os` under \
                 `[platform.{platform}]`"
            ),
            _ => format!(
                "check the names and versions; \
                 if conda-forge lacks one for {platform}, take that out of `platforms`"
            ),
        })
    })?;
    let mut pins = Vec::new();
    for record in &records {
        let pin = pin_of(record, earlier, downloader)?;
        let is_python = |spec: &String| CondaPin::name_in(spec) == "python";
        if !record.package_record.depends.iter().any(is_python) {
            distributions::note_none_in(&pin, &downloader.settings.home);
        }
        pins.push(pin);
    }
    pins.sort_by(|a, b| a.package().cmp(&b.package()));
    Ok(pins)
}

fn pin_of(
    record: &RepoDataRecord,
    earlier: &[CondaPin],
    downloader: &Downloader,
) -> Result<CondaPin> {
    let package = &record.package_record;
    let channel = record.channel.clone().unwrap_or_default();
    let path = format!("{}/{}", package.subdir, record.identifier);
    // A mirror may pass on the address of the channel that it copies, which no lock may name.
    let last_part = channel.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let address = without_secrets(record.url.clone());
    let base = address.as_str().rsplit_once('/').map(|(base, _)| base.to_string());
    let usual = super::channel::addresses(downloader, &channel)?;
    let is_usual = |base: &String| {
        let folder = base.strip_suffix(&package.subdir).unwrap_or(base).trim_end_matches('/');
        let is_own = |it: &Redacted| it.to_string().trim_end_matches('/') == folder;
        usual.iter().any(is_own) || !channel.contains("://") && folder.ends_with(last_part)
    };
    let mut pin = CondaPin {
        path: path.parse()?,
        size: package.size.unwrap_or_default(),
        sha256: Digest(package.sha256.unwrap_or_default().into()),
        base: base.filter(|base| !is_usual(base)),
        channel,
    };
    if package.sha256.is_none() {
        let known = earlier.iter().find(|it| is_pinned_by(record, it)).map(|it| Ok(it.sha256));
        pin.sha256 = known.unwrap_or_else(|| hash_by_download(&pin, record, downloader))?;
    }
    Ok(pin)
}

/// For an old channel, which has only an MD5.
fn hash_by_download(
    pin: &CondaPin,
    record: &RepoDataRecord,
    downloader: &Downloader,
) -> Result<Digest> {
    let address = pin.download().addresses.pop().unwrap_or_default();
    let sha256 = downloader.adopt_from(&address, None)?;
    let found = Md5::digest(&*binary::map(&downloader.path(&sha256))?);
    if record.package_record.md5.is_some_and(|stated| stated[..] != found[..]) {
        bail!(
            "`{}` does not have the MD5 that its channel states", pin.path;
            "tell the channel's owner"
        );
    }
    Ok(sha256)
}

fn is_pinned_by(record: &RepoDataRecord, pin: &CondaPin) -> bool {
    match record.package_record.sha256 {
        Some(sha256) => pin.sha256 == Digest(sha256.into()),
        None => {
            record.channel.as_ref() == Some(&pin.channel)
                && pin.path.file_name() == record.identifier.to_string()
        }
    }
}

fn name_of(record: &RepoDataRecord) -> &str {
    record.package_record.name.as_normalized()
}

struct Problem {
    specs: Vec<MatchSpec>,
    available: Vec<RepoDataRecord>,
    system: Vec<GenericVirtualPackage>,
}

impl Problem {
    fn of(recipe: &Recipe, downloader: &Downloader) -> Result<Self> {
        let conda = &recipe.manifest.conda;
        let channels = channels(conda);
        let mut specs = Vec::new();
        let mut tied = Vec::new();
        for text in &conda.packages {
            let (channel, rest) =
                text.rsplit_once("::").map_or((None, &**text), |(a, b)| (Some(a), b));
            let spec = parse(rest)?;
            let is_listed = |name: &str| channels.iter().any(|listed| listed == name);
            if spec.url.is_some() || spec.channel.is_some() || !channel.is_none_or(is_listed) {
                bail!(
                    "`{text}` names another channel than {}", channels.join(", ");
                    "list it in `channels`, under `[conda]`"
                );
            }
            tied.extend(channel.map(|channel| (CondaPin::name_in(rest), channel)));
            specs.push(spec);
        }
        let mut available = repodata::query(&channels, recipe.spec.platform, &specs, downloader)?;
        // A name comes from the first channel that has it, so a later one cannot take it over.
        let mut source: std::collections::HashMap<_, _> = tied
            .into_iter()
            .map(|(name, channel)| (name.to_string(), Some(channel.into())))
            .collect();
        available.retain(|record| {
            *source.entry(name_of(record).into()).or_insert(record.channel.clone())
                == record.channel
        });
        available.iter_mut().for_each(drop_own_constraints);
        tracing::debug!(
            "{} offer {}",
            words::quoted(channels),
            words::count(available.len(), "file")
        );
        Ok(Self { specs, available, system: system_packages(&recipe.target())? })
    }

    fn solve(&self, earlier: &[CondaPin], upgraded: &[String]) -> Result<Vec<RepoDataRecord>> {
        let mut specs = self.specs.clone();
        if !upgraded.is_empty() {
            let newest = self.attempt(&specs, &[], &[])?;
            for record in newest.iter().filter(|it| upgraded.iter().any(|name| name == name_of(it)))
            {
                specs.push(parse(&format!(
                    "{} =={}",
                    name_of(record),
                    record.package_record.version
                ))?);
            }
        }
        let may_stay = |record: &&RepoDataRecord| {
            let name = &record.package_record.name;
            let mut its_specs = specs.iter().filter(|spec| spec.name.matches(name));
            earlier.iter().any(|pin| is_pinned_by(record, pin))
                && its_specs.all(|spec| spec.matches(&record.package_record))
        };
        let mut kept: Vec<_> = self.available.iter().filter(may_stay).collect();
        kept.retain(|record| upgraded.iter().all(|name| name != name_of(record)));
        if !kept.is_empty()
            && let Ok(records) = self.attempt(&specs, &kept, &[])
        {
            return Ok(records);
        }
        self.attempt(&specs, &[], &kept)
    }

    /// The `fixed` records are the only ones of their names, and the `preferred` are tried first.
    fn attempt(
        &self,
        specs: &[MatchSpec],
        fixed: &[&RepoDataRecord],
        preferred: &[&RepoDataRecord],
    ) -> Result<Vec<RepoDataRecord>> {
        let task = SolverTask {
            specs: specs.to_vec(),
            pinned_packages: fixed.to_vec(),
            locked_packages: preferred.to_vec(),
            virtual_packages: self.system.clone(),
            ..SolverTask::from_iter([&self.available])
        };
        Ok(resolvo::Solver.solve(task)?.records)
    }
}

/// conda ignores a limit that a package puts on its own name, and our solver cannot take one.
fn drop_own_constraints(record: &mut RepoDataRecord) {
    let name = name_of(record).to_string();
    record.package_record.constrains.retain(|spec| CondaPin::name_in(spec) != name);
}

fn parse(text: &str) -> Result<MatchSpec> {
    // The parser calls itself for each bracket.
    if text.len() > MAX_REQUEST_BYTES {
        bail!("a request for a conda package has over {MAX_REQUEST_BYTES} bytes"; "shorten it");
    }
    MatchSpec::from_str(text, ParseStrictness::Lenient).context(|| format!("`{text}`"))
}

/// The oldest system that the set must run on, never the one that happens to solve it.
fn system_packages(target: &Target) -> Result<Vec<GenericVirtualPackage>> {
    let platform = target.platform;
    let processor = match (platform.os, platform.arch) {
        (_, Arch::X86_64) => "x86_64",
        (Os::Linux, Arch::Arm64) => "aarch64",
        (Os::Darwin, Arch::Arm64) => "m1",
    };
    let mut packages = vec![("__unix", "0", "0"), ("__archspec", "1", processor)];
    match platform.os {
        Os::Linux => {
            packages.extend([("__linux", "4.18", "0"), ("__glibc", target.min_os.as_str(), "0")])
        }
        Os::Darwin => packages.push(("__osx", target.min_os.as_str(), "0")),
    }
    packages.extend(target.cuda.as_deref().map(|version| ("__cuda", version, "0")));
    let package = |(name, version, build): (&str, &str, &str)| {
        Ok(GenericVirtualPackage {
            name: name.parse()?,
            version: version.parse()?,
            build_string: build.parse()?,
        })
    };
    packages.into_iter().map(package).collect()
}
