//! A manifest resolved for one platform and its variants, with its files and pins.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mlstore_store::relocate::Inspector;
use mlstore_store::{Blob, Digest, Entry, RelPath, Tree};
use serde::{Deserialize, Serialize};

use super::schema::is_default;
use super::{CondaPin, Download, Id, Location, Manifest, Pins, Source};
use crate::error::{Context, Result, bail};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recipe {
    pub spec: Id,
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifest: Manifest,
    /// The hash of each patch and `path` source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: BTreeMap<RelPath, Digest>,
    /// Their text, when there is no `folder`. Those that start with `#!` are programs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<RelPath, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Pins,
    /// Where the manifest lies on this machine.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

type AddBlob<'a> = dyn Fn(&mut dyn Read, bool) -> mlstore_store::Result<Blob> + Sync + 'a;

impl Recipe {
    pub fn new(spec: Id, manifest: Manifest) -> Self {
        let (paths, files, pins) = Default::default();
        Self { spec, manifest, paths, files, pins, folder: None }
    }

    /// conda-forge's Python for this machine, in the series of `version`.
    pub fn of_python(version: &str) -> Self {
        let version = super::python_series(version);
        let mut manifest = Manifest::default();
        manifest.conda.packages.push(format!("python ={version}"));
        Self::new(
            Id {
                name: "python".into(),
                platform: super::Platform::HOST,
                version,
                variants: [].into(),
            },
            manifest,
        )
    }

    pub fn conda_pins(&self) -> &[CondaPin] {
        self.pins.conda.as_ref().map_or(&[], |pins| &pins.files)
    }

    /// The version of the Python that the package puts on `PATH`.
    pub fn python_version(&self) -> Option<&str> {
        let (_, version) =
            self.conda_pins().iter().map(CondaPin::package).find(|(name, _)| *name == "python")?;
        (self.manifest.build.is_none() && self.manifest.layout.keeps("bin/python3"))
            .then_some(version)
    }

    /// `None` for a path, and while a publisher's hash is not recorded.
    pub fn download_of(&self, source: &Source) -> Option<Download> {
        match &source.location {
            Location::Remote(download) => Some(download.clone()),
            Location::Published(file) => Some(Download::new(
                file.addresses.clone(),
                *self.pins.checksums.get(&file.checksums_key())?,
            )),
            Location::Path(_) => None,
        }
    }

    /// The pinned files, but for those of a fetch step.
    pub fn downloads(&self) -> Vec<Download> {
        let sources = self.manifest.source.iter().filter_map(|source| self.download_of(source));
        sources.chain(self.conda_pins().iter().map(CondaPin::download)).collect()
    }

    pub(super) fn named_paths(&self) -> Vec<RelPath> {
        let mut paths = Vec::new();
        for source in &self.manifest.source {
            if let Location::Path(path) = &source.location {
                paths.push(path.clone());
            }
            paths.extend(source.patches.iter().cloned());
        }
        paths.extend(self.manifest.python.sdist.values().flat_map(|sdist| sdist.patches.clone()));
        paths
    }

    pub(super) fn hash_paths(&mut self) -> Result<()> {
        let inspect = |source: &mut dyn Read, executable| {
            let mut inspector = Inspector::default();
            std::io::copy(source, &mut inspector)?;
            Ok(inspector.finish(executable))
        };
        for path in self.named_paths() {
            self.paths.insert(path.clone(), self.list(&path, &inspect)?.digest());
        }
        Ok(())
    }

    /// The contents of the folder at `path`, or the one file, as they were when the key was made.
    pub fn read_path(&self, path: &RelPath, add: &AddBlob) -> Result<Tree> {
        let tree = self.list(path, add)?;
        if self.paths.get(path) != Some(&tree.digest()) {
            bail!("`{path}` changed since the recipe of `{}` was read", self.spec; "try again");
        }
        Ok(tree)
    }

    fn list(&self, path: &RelPath, add: &AddBlob) -> Result<Tree> {
        let mut tree = Tree::default();
        let Some(folder) = &self.folder else {
            for (name, text) in &self.files {
                if let Some(rest) =
                    name.below(path.as_str()).or((name == path).then(|| name.file_name()))
                {
                    let blob = add(&mut text.as_bytes(), text.starts_with("#!"))?;
                    tree.insert(rest.parse()?, Entry::File(blob))?;
                }
            }
            if tree.is_empty() {
                bail!(
                    "`{}` needs `{path}`, which lies beside its manifest", self.spec;
                    "add the manifest's folder to `MLSTORE_MANIFESTS`"
                );
            }
            return Ok(tree);
        };
        let place = fs_err::canonicalize(folder.join(path))
            .context(|| format!("`{path}` is not beside the manifest of `{}`", self.spec))?;
        if !place.starts_with(fs_err::canonicalize(folder)?) {
            bail!("`{path}` leads outside `{}`", folder.display(); "copy it beside the manifest");
        }
        let read = |file: &_, executable| add(&mut fs_err::File::open(file)?, executable);
        let metadata = fs_err::metadata(&place)?;
        if metadata.is_dir() {
            return Ok(Tree::from_folder(&place, |file, executable| {
                read(&file.to_path_buf(), executable)
            })?);
        } else if !metadata.is_file() {
            return Err(mlstore_store::Error::SpecialFile(place).into());
        }
        let blob = read(&place, metadata.permissions().mode() & 0o100 != 0)?;
        tree.insert(path.file_name().parse()?, Entry::File(blob))?;
        Ok(tree)
    }
}
