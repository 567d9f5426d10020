//! What uv answers: a `pylock.toml` to choose files from, or the reason why there is none.

use mlstore_store::Digest;
use serde::Deserialize;

use super::{Fetcher, mirrors, pypi};
use crate::error::{Context, Error, Result, bail};
use crate::manifest::{Distribution, Download, Platform, PythonPin, WheelName, WheelTag};
use crate::words;

/// What the wheels must run on.
pub struct Target<'a> {
    pub platform: Platform,
    pub min_os: &'a str,
    /// The 9 of Python 3.9.
    pub minor: u32,
}

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    packages: Vec<Solved>,
}

#[derive(Deserialize)]
pub struct Solved {
    pub name: Distribution,
    pub version: String,
    #[serde(default)]
    wheels: Vec<File>,
    sdist: Option<File>,
}

#[derive(Deserialize)]
struct File {
    name: Option<String>,
    #[serde(alias = "path")]
    url: String,
    size: Option<u64>,
    #[serde(default)]
    hashes: std::collections::BTreeMap<String, String>,
}

impl File {
    fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| Download::name_in(&self.url))
    }
}

impl Solved {
    pub fn all(pylock: &str) -> Result<Vec<Self>> {
        Ok(toml::from_str::<Lock>(pylock).context(|| "uv's answer cannot be read")?.packages)
    }

    /// The best wheel, else the sdist.
    pub fn pin(&self, target: &Target, may_be_wheel: bool, fetcher: &Fetcher) -> Result<PythonPin> {
        let wheels = self.wheels.iter().filter(|_| may_be_wheel).filter_map(|file| {
            let fitness = WheelName::parse(&file.name())?.fitness(
                target.minor,
                target.platform,
                target.min_os,
            )?;
            Some((fitness, file.name(), file))
        });
        let best = wheels.max_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1))).map(|(_, _, file)| file);
        let Some(file) = best.or(self.sdist.as_ref()) else {
            bail!(
                "{} {} has no wheel for {}, and no sdist",
                self.name,
                self.version,
                target.platform
            )
        };
        let name = file.name();
        let (size, sha256) = match (file.size, file.hashes.get("sha256")) {
            (Some(size), Some(sha256)) => (size, sha256.parse()?),
            (_, stated) => measure(
                fetcher,
                &format!("{}/{name}", self.name),
                stated.map(|text| text.parse()).transpose()?,
            )?,
        };
        Ok(PythonPin {
            name: self.name.clone(),
            version: self.version.clone(),
            file: name.parse()?,
            size,
            sha256,
        })
    }
}

/// Puts a missing wheel first: uv tells of it last, after the chain that led there.
pub fn explain_failure(output: &str, platform: Platform) -> Error {
    let text = words::printable(output);
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let details: String = lines[lines.len().saturating_sub(40)..]
        .iter()
        .map(|line| format!("\n  | {line}"))
        .collect();
    let lacking = flat.split("Wheels are available for `").skip(1).find_map(|rest| {
        let (name, rest) = rest.split_once("` (v")?;
        let (version, rest) = rest.split_once(") on the following platform")?;
        let tags = rest.split("hint:").next()?.split('`').skip(1).step_by(2);
        let tags = tags.flat_map(|tag| WheelTag::all(&format!("-{tag}.whl")));
        let places = tags.filter_map(|tag| match tag.platform? {
            same if same == platform => Some(format!("{same} from version {} on", tag.min_os?)),
            other => Some(other.to_string()),
        });
        Some((name, version, places.collect::<std::collections::BTreeSet<_>>()))
    });
    let Some((name, version, places)) = lacking else {
        return Error::new(format!("uv found no solution{details}"))
            .hint("correct or loosen the requirements that it names");
    };
    let elsewhere = if places.is_empty() {
        "no platform of mlstore's".into()
    } else {
        Vec::from_iter(places).join(", ")
    };
    Error::new(format!("{name} {version} has no wheel for {platform}; it has one for {elsewhere}{details}"))
        .hint(format!("ask for another version, or name a stand-in under `[python.replace.{platform}]`: `{name} = \"OTHER==VERSION\"`"))
}

/// The size and hash of `project/file`, for an index that does not state both.
fn measure(fetcher: &Fetcher, path: &str, stated: Option<Digest>) -> Result<(u64, Digest)> {
    let mut outcome = Err(Error::new("there is no index"));
    for index in mirrors::bases("pypi", fetcher.settings)? {
        outcome = pypi::locate(&fetcher.http, &index, path)
            .and_then(|url| fetcher.adopt_address(&url, stated));
        if outcome.is_ok() {
            break;
        }
    }
    let sha256 = outcome.context(|| format!("cannot get `{path}`"))?;
    Ok((fs_err::metadata(fetcher.path(&sha256))?.len(), sha256))
}
