//! What uv answers: a `pylock.toml` to choose files from.

use std::path::PathBuf;

use serde::Deserialize;

use super::indexes::Indexes;
use super::wheel_name::{Interpreter, WheelName};
use crate::error::{Result, WithContext, bail};
use crate::model::{Address, Distribution, Download, GitOrigin, PinOrigin, PythonPin};
use crate::net::Downloader;

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    packages: Vec<Solved>,
}

#[derive(Deserialize)]
pub struct Solved {
    pub name: Distribution,
    /// A folder has none.
    #[serde(default = "no_version")]
    pub version: String,
    #[serde(default)]
    wheels: Vec<File>,
    sdist: Option<File>,
    archive: Option<Archive>,
    vcs: Option<Commit>,
    directory: Option<Directory>,
}

fn no_version() -> String {
    "0".into()
}

#[derive(Deserialize)]
struct Archive {
    url: Option<String>,
    path: Option<PathBuf>,
    subdirectory: Option<String>,
    #[serde(default)]
    hashes: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Commit {
    url: String,
    requested_revision: Option<String>,
    commit_id: String,
    subdirectory: Option<String>,
}

#[derive(Deserialize)]
struct Directory {
    path: PathBuf,
    #[serde(default)]
    editable: bool,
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

    fn best_wheel(&self, interpreter: &Interpreter) -> Option<&File> {
        let rank = |file: &File| {
            Some((WheelName::parse(&file.name())?.fitness(interpreter)?, file.name()))
        };
        self.wheels.iter().filter(|file| rank(file).is_some()).max_by_key(|file| rank(file))
    }

    /// Its path as uv saw it, and whether it is editable, if it is a file or a folder.
    pub fn local_path(&self) -> Option<(&PathBuf, bool)> {
        let file = self.archive.as_ref().and_then(|archive| archive.path.as_ref());
        let folder = self.directory.as_ref().map(|folder| (&folder.path, folder.editable));
        folder.or(file.map(|path| (path, false)))
    }

    /// `None` unless it comes from git, or from an address of its own.
    pub fn pin_by_address(&self, downloader: &Downloader) -> Result<Option<PythonPin>> {
        let mut stated = None;
        let origin = match (&self.vcs, &self.archive) {
            (Some(vcs), _) => PinOrigin::Git(GitOrigin {
                commit: vcs.commit_id.clone(),
                reference: vcs.requested_revision.clone().unwrap_or("HEAD".into()),
                url: vcs.url.clone(),
                folder: vcs.subdirectory.clone().unwrap_or(".".into()),
            }),
            (_, Some(Archive { subdirectory: Some(_), .. })) => bail!(
                "`{}` is a folder inside an archive", self.name;
                "take it from git, where `#subdirectory=` works"
            ),
            (_, Some(Archive { url, path, hashes, .. })) => {
                stated = hashes.get("sha256").map(|text| text.parse()).transpose()?;
                let local = path.as_ref().map(|path| format!("file://{}", path.display()));
                PinOrigin::Address(url.clone().or(local).unwrap_or_default())
            }
            _ => return Ok(None),
        };
        // uv reads a `pyproject.toml` itself, so no earlier check has seen this address.
        let written = self.vcs.as_ref().map(|vcs| &vcs.url);
        if let Some(url) = written.or(self.archive.as_ref().and_then(|it| it.url.as_ref())) {
            Address::parse(url).context(|| format!("the address of `{}`", self.name))?;
        }
        let address = origin.address_of(&self.name, "").unwrap_or_default();
        let sha256 = downloader.adopt_from(&address, stated)?;
        Ok(Some(PythonPin {
            name: self.name.clone(),
            version: self.version.clone(),
            file: Download::name_in(&address).replace(' ', "_").parse()?,
            size: fs_err::metadata(downloader.path(&sha256))?.len(),
            sha256,
            origin,
        }))
    }

    /// The best wheel, else the sdist.
    pub fn pin(
        &self,
        interpreter: &Interpreter,
        may_be_wheel: bool,
        indexes: &Indexes,
        earlier: &[PythonPin],
    ) -> Result<PythonPin> {
        let wheel = self.best_wheel(interpreter).filter(|_| may_be_wheel);
        let Some(file) = wheel.or(self.sdist.as_ref()) else {
            let platform = interpreter.target.platform;
            bail!("{} {} has no wheel for {platform}, and no sdist", self.name, self.version)
        };
        let name = file.name();
        let stated = file.hashes.get("sha256").map(|text| text.parse()).transpose()?;
        let origin = indexes.origin_of(&self.name, &name)?;
        // Where the index states no size, finding it out takes a download.
        let known = earlier.iter().find(|pin| Some(pin.sha256) == stated).map(|pin| pin.size);
        let (size, sha256) = match file.size.or(known).zip(stated) {
            Some(both) => both,
            None => indexes.measure(&origin, &self.name, &name, stated)?,
        };
        Ok(PythonPin {
            name: self.name.clone(),
            version: self.version.clone(),
            file: name.parse()?,
            size,
            sha256,
            origin,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Platform, Target};
    use crate::testing::{LINUX, MAC};

    /// Of wheels with these tags, the one for Python 3.9 on the oldest system of `platform`.
    fn chosen(platform: Platform, tags: &[&str]) -> Option<String> {
        let wheel = |tag| format!("{{ url = 'https://example.org/a-1-{tag}.whl' }},");
        let wheels: String = tags.iter().map(wheel).collect();
        let solved = Solved::all(&format!(
            "packages = [{{ name = 'a', version = '1', wheels = [{wheels}] }}]"
        ))
        .unwrap();
        let interpreter =
            Interpreter { minor: 9, free_threaded: false, target: Target::baseline(platform) };
        Some(solved[0].best_wheel(&interpreter)?.name().replace("a-1-", "").replace(".whl", ""))
    }

    #[test]
    fn the_most_specific_wheel_is_chosen() {
        for (platform, worse, better) in [
            (LINUX, "py3-none-any", "cp37-abi3-manylinux1_x86_64"),
            (LINUX, "cp37-abi3-manylinux1_x86_64", "cp38-abi3-manylinux1_x86_64"),
            (LINUX, "cp39-abi3-manylinux_2_28_x86_64", "cp39-cp39-manylinux1_x86_64"),
            (LINUX, "cp39-cp39-manylinux2010_x86_64", "cp39-cp39-manylinux_2_17_x86_64"),
            (MAC, "cp39-cp39-macosx_12_0_universal2", "cp39-cp39-macosx_11_0_arm64"),
        ] {
            assert_eq!(chosen(platform, &[worse]).unwrap(), worse);
            assert_eq!(chosen(platform, &[worse, better]).unwrap(), better);
            assert_eq!(chosen(platform, &[better, worse]).unwrap(), better);
        }
    }

    #[test]
    fn a_wheel_that_would_not_load_is_never_chosen() {
        let for_linux = [
            "cp39-cp39-manylinux_2_31_x86_64",
            "cp39-cp39-musllinux_1_1_x86_64",
            "cp39-cp39-manylinux2014_aarch64",
            "cp38-cp38-manylinux1_x86_64",
            "cp310-abi3-manylinux1_x86_64",
            "pp39-pypy39_pp73-manylinux1_x86_64",
            "py2-none-any",
        ];
        assert_eq!(chosen(LINUX, &for_linux), None);
        assert_eq!(
            chosen(MAC, &["cp39-cp39-macosx_13_0_arm64", "cp39-cp39-macosx_10_9_x86_64"]),
            None
        );
    }
}
