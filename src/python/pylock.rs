//! What uv answers: a `pylock.toml` to choose files from.

use std::path::{Path, PathBuf};

use mlstore_store::Digest;
use serde::Deserialize;

use super::index::Link;
use super::indexes::Indexes;
use super::places;
use super::uv_lock::UvLock;
use super::wheel_name::{Interpreter, WheelName};
use crate::error::{Result, WithContext, bail};
use crate::model::{Address, Distribution, Download, GitOrigin, PinOrigin, PythonPin};
use crate::net::Downloader;
use crate::paths::without_dots;

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    packages: Vec<Solved>,
}

#[derive(Clone, Deserialize)]
pub struct Solved {
    pub name: Distribution,
    /// A folder has none.
    #[serde(default = "no_version")]
    pub version: String,
    /// Where it is needed.
    pub marker: Option<String>,
    /// The address of its index.
    pub index: Option<String>,
    /// Where its file or folder lies on this machine, if the project names it by a relative path.
    #[serde(skip)]
    pub copied_from: Option<PathBuf>,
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

#[derive(Clone, Deserialize)]
struct Archive {
    url: Option<String>,
    path: Option<PathBuf>,
    subdirectory: Option<String>,
    #[serde(default)]
    hashes: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Commit {
    url: String,
    requested_revision: Option<String>,
    commit_id: String,
    subdirectory: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Directory {
    path: PathBuf,
    #[serde(default)]
    editable: bool,
}

#[derive(Clone, Deserialize)]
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
        // uv spells the name its own way, and the index lists the file as its address has it.
        let own = Some(Download::name_in(&self.url)).filter(|name| Download::names_archive(name));
        own.or(self.name.clone()).unwrap_or_default()
    }
}

impl Solved {
    /// `seen` is uv's folder, as uv saw it.
    pub fn all(pylock: &str, seen: &Path) -> Result<Vec<Self>> {
        let mut all =
            toml::from_str::<Lock>(pylock).context(|| "uv's answer cannot be read")?.packages;
        let original = |path: &Path| {
            Some(Path::new("/").join(path.strip_prefix(places::copy_of("/".as_ref(), seen)).ok()?))
        };
        for solved in &mut all {
            let file = solved.archive.as_mut().and_then(|archive| archive.path.as_mut());
            if let Some(path) = solved.directory.as_mut().map(|it| &mut it.path).or(file) {
                *path = without_dots(&seen.join(&path));
                solved.copied_from = original(path);
            }
            let url = solved.index.as_ref().and_then(|index| url::Url::parse(index).ok());
            let path =
                url.filter(|url| url.scheme() == "file").and_then(|it| it.to_file_path().ok());
            if let Some(path) = path.map(|path| without_dots(&path)) {
                let url = url::Url::from_file_path(original(&path).unwrap_or(path));
                solved.index = url.ok().map(String::from);
            }
        }
        Ok(all)
    }

    pub fn is_from_index(&self) -> bool {
        self.archive.is_none() && self.vcs.is_none() && self.directory.is_none()
    }

    pub fn file_names(&self) -> Vec<String> {
        let own = self.archive.iter().filter_map(|archive| {
            archive.url.as_deref().or(archive.path.as_ref().and_then(|path| path.to_str()))
        });
        let listed = self.wheels.iter().chain(&self.sdist).map(File::name);
        listed.chain(own.map(Download::name_in)).collect()
    }

    /// A file that was added to the release later, or replaced, is not the one that was locked.
    pub fn keep_only_files_of(&mut self, lock: &UvLock) {
        let locked = lock.files_of(&self.name, &self.version);
        let is_locked = |file: &mut File| {
            // Two indexes may each have a file of that name.
            let is_same = |hash: Option<Digest>| {
                hash.map(|it| it.to_string()).as_ref() == file.hashes.get("sha256")
            };
            let named = locked.iter().filter(|(name, _)| *name == file.name());
            let found = named.max_by_key(|(_, hash)| is_same(*hash));
            let hash = found.and_then(|(_, hash)| *hash).map(|hash| hash.to_string());
            if hash.is_some() && file.hashes.get("sha256") != hash.as_ref() {
                (file.size, file.hashes) =
                    (None, hash.into_iter().map(|it| ("sha256".into(), it)).collect());
            }
            found.is_some()
        };
        self.wheels.retain_mut(is_locked);
        self.sdist.take_if(|file| !is_locked(file));
    }

    pub fn replace_files(&mut self, index: String, links: Vec<Link>) {
        let file = |link: Link| File {
            name: Some(link.file),
            url: String::new(),
            size: None,
            hashes: link.sha256.iter().map(|hash| ("sha256".into(), hash.to_string())).collect(),
        };
        let (wheels, mut sdists): (Vec<_>, Vec<_>) =
            links.into_iter().map(file).partition(|file| file.name().ends_with(".whl"));
        (self.index, self.wheels, self.sdist) = (Some(index), wheels, sdists.pop());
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
        // It may be that of a dependency's own dependency, which no earlier check has seen.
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
        let origin =
            indexes.origin_of_file(self.index.as_deref().unwrap_or_default(), &self.name, &name);
        let is_same = |pin: &&PythonPin| match stated {
            Some(sha256) => pin.sha256 == sha256,
            // A local file can change, and is quick to hash again.
            None => {
                pin.file.as_str() == name && pin.origin == origin && !file.url.starts_with("file:")
            }
        };
        let known = earlier.iter().find(is_same).map(|pin| (pin.size, pin.sha256));
        let (size, sha256) =
            match known.or(stated.map(|hash| (file.size.unwrap_or_default(), hash))) {
                Some(both) => both,
                None => indexes.measure(&origin, &self.name, &name)?,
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
        let solved = Solved::all(
            &format!("packages = [{{ name = 'a', version = '1', wheels = [{wheels}] }}]"),
            "/".as_ref(),
        )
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
            (LINUX, "py3-none-any", "1-py3-none-any"),
            (LINUX, "9-py3-none-any", "10-py3-none-any"),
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
