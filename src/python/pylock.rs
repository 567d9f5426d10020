//! What uv answers: a `pylock.toml` to choose files from.

use serde::Deserialize;

use super::indexes::Indexes;
use super::wheel_name::{Interpreter, WheelName};
use crate::error::{Context, Result, bail};
use crate::model::{Distribution, Download, PythonPin};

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

    fn best_wheel(&self, interpreter: &Interpreter) -> Option<&File> {
        let rank = |file: &File| {
            Some((WheelName::parse(&file.name())?.fitness(interpreter)?, file.name()))
        };
        self.wheels.iter().filter(|file| rank(file).is_some()).max_by_key(|file| rank(file))
    }

    /// The best wheel, else the sdist.
    pub fn pin(
        &self,
        interpreter: &Interpreter,
        may_be_wheel: bool,
        indexes: &Indexes,
    ) -> Result<PythonPin> {
        let wheel = self.best_wheel(interpreter).filter(|_| may_be_wheel);
        let Some(file) = wheel.or(self.sdist.as_ref()) else {
            let platform = interpreter.target.platform;
            bail!("{} {} has no wheel for {platform}, and no sdist", self.name, self.version)
        };
        let name = file.name();
        let stated = file.hashes.get("sha256").map(|text| text.parse()).transpose()?;
        let origin = indexes.origin_of(&self.name, &name)?;
        let (size, sha256) = match file.size.zip(stated) {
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
