//! The versions of a `pixi.lock`, as a lock that a solver can start from.

use std::collections::HashMap;

use mlstore_store::Digest;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::own_packages;
use crate::error::{Result, bail};
use crate::model::{
    CondaPin, CondaPins, LockFile, Manifest, OWN_CONDA, OWN_PYTHON, PinOrigin, Platform, PythonPin,
    PythonPins, Recipe,
};
use crate::project::Project;
use crate::text::Text;

/// The first whose packages are listed by their addresses.
const OLDEST_VERSION: u32 = 4;

#[derive(Deserialize)]
struct File {
    version: u32,
    #[serde(default)]
    environments: HashMap<String, Environment>,
    #[serde(default)]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Environment {
    /// By platform. Each has only its address.
    #[serde(default)]
    packages: HashMap<String, Vec<Package>>,
}

#[derive(Deserialize)]
struct Package {
    conda: Option<String>,
    pypi: Option<String>,
    url: Option<String>,
    name: Option<String>,
    version: Option<String>,
    sha256: Option<String>,
}

impl Package {
    fn address(&self) -> Option<&str> {
        self.conda.as_deref().or(self.pypi.as_deref()).or(self.url.as_deref())
    }

    /// A solver knows the file by its hash, so the channel does not matter.
    fn conda_pin(&self) -> Option<CondaPin> {
        let mut parts = self.address()?.rsplit('/');
        let (file, subdir, channel) = (parts.next()?, parts.next()?, parts.next()?.into());
        let path = format!("{subdir}/{}", percent_decode_str(file).decode_utf8_lossy());
        Some(CondaPin {
            channel,
            path: path.parse().ok()?,
            size: 0,
            sha256: self.hash()?,
            base: None,
        })
    }

    fn python_pin(&self) -> Option<PythonPin> {
        let address = self.address().filter(|address| address.starts_with("http"))?;
        let file = address.split('#').next()?.rsplit('/').next()?;
        Some(PythonPin {
            name: self.name.as_ref()?.parse().ok()?,
            version: self.version.clone()?,
            file: percent_decode_str(file).decode_utf8_lossy().parse().ok()?,
            size: 0,
            sha256: self.hash().unwrap_or(Digest([0; 32])),
            origin: PinOrigin::MainIndex,
        })
    }

    fn hash(&self) -> Option<Digest> {
        self.sha256.as_ref()?.parse().ok()
    }
}

/// Its pins have no request, so each table is solved again. `None` if there is nothing to take.
pub fn versions_for(project: &Project, machine: Platform) -> Result<Option<LockFile>> {
    if project.file.all_tables().all(|table| table.conda.packages.is_empty()) {
        return Ok(None);
    }
    let Some(text) = Text::read_if_any(&project.folder.join("pixi.lock"))? else { return Ok(None) };
    let file = parse(&text).map_err(|error| {
        let error = error.context(format!("`{}` cannot be read", text.name));
        error.hint("have pixi lock again, or move the file away to take the newest versions")
    })?;
    let known = file.packages.iter().filter_map(|it| Some((it.address()?, it)));
    let known = HashMap::<_, _>::from_iter(known);
    let mut lock = LockFile::default();
    for name in project.environments() {
        for platform in project.platforms(name, machine) {
            let environment = file.environments.get(name);
            let listed = environment.and_then(|it| it.packages.get(platform.conda_subdir()));
            let of_kind = |is_conda: bool| {
                let listed =
                    listed.into_iter().flatten().filter(move |it| it.conda.is_some() == is_conda);
                listed.filter_map(|package| known.get(package.address()?))
            };
            let recipe =
                |own| Recipe::new(own_packages::id(own, name, platform), Manifest::default());
            let (mut conda, mut python) = (recipe(OWN_CONDA), recipe(OWN_PYTHON));
            let files = Vec::from_iter(of_kind(true).filter_map(|it| it.conda_pin()));
            if !files.is_empty() {
                conda.pins.conda = Some(CondaPins { files, ..CondaPins::default() });
                lock.put(conda);
            }
            let files = Vec::from_iter(of_kind(false).filter_map(|it| it.python_pin()));
            if !files.is_empty() {
                python.pins.python = Some(PythonPins { files, ..PythonPins::default() });
                lock.put(python);
            }
        }
    }
    Ok(Some(lock))
}

fn parse(text: &Text) -> Result<File> {
    // A quoted line could hold a channel's token. And real locks have millions of nodes.
    let options = serde_saphyr::options! { with_snippet: false, budget: None };
    let file: File = serde_saphyr::from_str_with_options(&text.content, options)?;
    if file.version < OLDEST_VERSION {
        bail!("it has the format {}, which is too old", file.version);
    }
    Ok(file)
}
