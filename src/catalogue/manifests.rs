//! Finding manifests: in folders, then among those built into the program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};
use mlstore_store::{Folder, RelPath, files};

use super::local_files;
use crate::error::{Error, Result, WithContext, bail};
use crate::model::{
    Id, LockFile, Manifest, Platform, Recipe, Spec, compare_versions, is_target_variant, is_word,
    overlay,
};
use crate::text::Text;
use crate::words;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/manifests");

pub struct Catalogue {
    folders: Vec<PathBuf>,
    /// Holds the pins of manifests that have no place for a lock beside them.
    locks_in_home: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no package `{0}`")]
pub struct UnknownPackage(String);

/// One manifest file.
pub struct ManifestFile {
    pub name: String,
    pub version: String,
    /// `None` if it is built in.
    pub folder: Option<PathBuf>,
}

impl Catalogue {
    pub fn new(folders: Vec<PathBuf>, home: &Path) -> Self {
        Self { folders, locks_in_home: home.join(Folder::Pins.name()) }
    }

    /// `None` stands for the built-in manifests.
    fn places(&self) -> impl Iterator<Item = Option<&Path>> {
        self.folders.iter().map(|folder| Some(folder.as_path())).chain([None])
    }

    pub fn find_in_folders(&self, spec: &Spec) -> Option<ManifestFile> {
        self.folders.iter().find_map(|folder| find_in(Some(folder), spec))
    }

    /// The platform on which one of these tools makes code for every platform.
    pub fn cross_from(&self, tools: &[Spec]) -> Option<Platform> {
        // A manifest that cannot be read is reported when the dependency is resolved.
        tools.iter().find_map(|spec| self.find(spec).ok()?.written().ok()?.toolchain.cross_from)
    }

    pub fn find(&self, spec: &Spec) -> Result<ManifestFile> {
        self.find_in_folders(spec).map_or_else(|| self.find_built_in(spec), Ok)
    }

    pub fn find_built_in(&self, spec: &Spec) -> Result<ManifestFile> {
        find_in(None, spec).map_or_else(|| self.explain_unknown(spec), Ok)
    }

    pub fn all(&self) -> Vec<ManifestFile> {
        let mut all = Vec::new();
        let mut seen = BTreeSet::new();
        for place in self.places() {
            for name in names_in(place, "") {
                for version in versions_in(place, &name) {
                    if seen.insert((name.clone(), version.clone())) {
                        let folder = place.map(|place| place.join(&name));
                        all.push(ManifestFile { name: name.clone(), version, folder });
                    }
                }
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name).then(compare_versions(&a.version, &b.version)));
        all
    }

    /// The packages that say they have `name`: a program, a header, a `-l` flag or a `.pc` file.
    pub fn providers(&self, name: &str, platform: Platform) -> Vec<String> {
        let has_it = |file: &ManifestFile| {
            file.manifest(platform, &BTreeSet::new()).is_ok_and(|manifest| manifest.offers(name))
        };
        let found = self.all().into_iter().filter(has_it);
        found.map(|file| format!("{}@{}", file.name, file.version)).collect()
    }

    fn explain_unknown(&self, spec: &Spec) -> Result<ManifestFile> {
        let all = self.all();
        let versions_of = |name: &str| {
            let file = all.iter().filter(|file| file.name == name);
            file.map(|file| format!("{name}@{}", file.version)).collect::<Vec<_>>()
        };
        let name = &spec.name;
        let versions = versions_of(&spec.name);
        if let (Some(version), false) = (&spec.version, versions.is_empty()) {
            bail!("`{name}` has no version `{version}`"; "there is {}", words::quoted(versions));
        }
        let names: BTreeSet<_> = all.iter().map(|file| file.name.as_str()).collect();
        let mut near: Vec<_> =
            words::nearest(name, names).into_iter().flat_map(versions_of).collect();
        if let Some(platform) = spec.platform.filter(|_| near.is_empty()) {
            near = self.providers(name, platform);
        }
        let hint = match near.is_empty() {
            false => format!("did you mean {}?", words::quoted(near)),
            true => format!(
                "see `mlstore search`, or write `manifests/{name}/VERSION.toml`; \
                 a teammate's package needs their manifest or lock, even with a cache"
            ),
        };
        Err(Error::from(UnknownPackage(name.clone())).hint(hint).hint(format!(
            "if PyPI or conda-forge has it, a project takes it as `pypi:{name}` or `conda:{name}`"
        )))
    }

    /// Adds to the `error` of `file` the other versions that there are for `platform`.
    pub fn offer_other_versions(
        &self,
        error: Error,
        file: &ManifestFile,
        platform: Platform,
    ) -> Error {
        let is_offered = |file: &ManifestFile| file.manifest(platform, &BTreeSet::new()).is_ok();
        let is_for_others = |manifest: Manifest| {
            !manifest.platforms.is_empty() && !manifest.platforms.contains(&platform)
        };
        let mut others = self.all();
        others.retain(|other| other.name == file.name && is_offered(other));
        if others.is_empty() || !file.written().is_ok_and(is_for_others) {
            return error;
        }
        let specs = others.iter().map(|other| format!("{}@{}", other.name, other.version));
        error.hint(format!("{platform} has {}", words::quoted(specs)))
    }

    pub fn lock_in_home(&self, id: &Id) -> PathBuf {
        self.locks_in_home.join(format!("{}/{}.lock", id.name, id.version))
    }

    /// The locks that may hold pins for a manifest, the one beside it first.
    pub fn locks(&self, file: &ManifestFile, id: &Id) -> Result<Vec<LockFile>> {
        let beside = file.text("lock")?.map(|text| LockFile::parse(&text)).transpose()?;
        Ok(beside.into_iter().chain(read_lock(&self.lock_in_home(id))?).collect())
    }
}

impl ManifestFile {
    fn text(&self, extension: &str) -> Result<Option<Text>> {
        let file = format!("{}.{extension}", self.version);
        match &self.folder {
            Some(folder) if folder.join(&file).exists() => Text::read(&folder.join(file)).map(Some),
            Some(_) => Ok(None),
            None => (BUILT_IN.get_file(format!("{}/{file}", self.name)))
                .map(|found| {
                    Text::new(format!("{}/{file} (built in)", self.name), found.contents())
                })
                .transpose(),
        }
    }

    fn manifest_text(&self) -> Result<Text> {
        self.text("toml")?.context(|| format!("the manifest of `{}` cannot be read", self.name))
    }

    /// The manifest with its overlays still apart.
    pub fn written(&self) -> Result<Manifest> {
        self.manifest_text()?.toml()
    }

    fn id(&self, platform: Platform, variants: &BTreeSet<String>) -> Id {
        Id {
            name: self.name.clone(),
            platform,
            version: self.version.clone(),
            variants: variants.clone(),
        }
    }

    pub fn manifest(&self, platform: Platform, variants: &BTreeSet<String>) -> Result<Manifest> {
        overlay::resolve(&self.manifest_text()?, &self.id(platform, variants))
    }

    /// The recipe, without pins.
    pub fn recipe(&self, platform: Platform, variants: &BTreeSet<String>) -> Result<Recipe> {
        let mut variants = variants.clone();
        if variants.iter().any(|name| is_target_variant(name)) {
            // Most tools are the same for every target.
            let known = self.written()?.variant;
            variants.retain(|name| !is_target_variant(name) || known.contains_key(name));
        }
        let variants = &variants;
        let mut id = self.id(platform, variants);
        let manifest = self.manifest(platform, variants)?;
        if !variants.is_empty() {
            // Naming a variant that comes anyway must not give another key.
            id.variants = variants - &overlay::implied_variants(&self.written()?, &id);
        }
        let mut recipe = Recipe { folder: self.folder.clone(), ..Recipe::new(id, manifest) };
        if self.folder.is_none() {
            let paths = recipe.named_paths();
            let in_catalogue = |path| BUILT_IN.get_entry(format!("{}/{path}", self.name));
            let mut pending: Vec<_> = paths.iter().filter_map(in_catalogue).collect();
            while let Some(entry) = pending.pop() {
                pending.extend(entry.children());
                if let DirEntry::File(file) = entry {
                    let path = RelPath::from_path(file.path().strip_prefix(&self.name)?)?;
                    recipe.files.insert(path, str::from_utf8(file.contents())?.into());
                }
            }
        }
        local_files::hash(&mut recipe)?;
        Ok(recipe)
    }
}

/// `None` if there is no such file.
pub fn read_lock(path: &Path) -> Result<Option<LockFile>> {
    // Reading a pipe would wait for ever.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        bail!("`{}` is not a file", path.display(); "delete it, and run `mlstore lock`");
    }
    let Some(bytes) = files::optional(fs_err::read(path))? else { return Ok(None) };
    LockFile::parse(&Text::new(path.display().to_string(), &bytes)?).map(Some)
}

fn names_in(place: Option<&Path>, folder: &str) -> Vec<String> {
    let paths = match place {
        Some(place) => files::list(&place.join(folder)).unwrap_or_default(),
        None => {
            let found = if folder.is_empty() { Some(&BUILT_IN) } else { BUILT_IN.get_dir(folder) };
            found.into_iter().flat_map(Dir::entries).map(|entry| entry.path().into()).collect()
        }
    };
    paths
        .iter()
        .map(|path| files::name(path))
        .filter(|name| is_word(name))
        .map(String::from)
        .collect()
}

fn versions_in(place: Option<&Path>, name: &str) -> Vec<String> {
    names_in(place, name)
        .iter()
        .filter_map(|file| Some(file.strip_suffix(".toml")?.into()))
        .collect()
}

fn find_in(place: Option<&Path>, spec: &Spec) -> Option<ManifestFile> {
    let version = spec.choose(&versions_in(place, &spec.name))?.clone();
    Some(ManifestFile {
        name: spec.name.clone(),
        version,
        folder: place.map(|p| p.join(&spec.name)),
    })
}
