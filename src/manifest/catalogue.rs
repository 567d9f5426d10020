//! Finding manifests: in folders, then among those built into the program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use include_dir::{Dir, DirEntry, include_dir};
use mlstore_store::{Folder, RelPath, files};

use super::spec::{compare_versions, is_word};
use super::{Id, LockFile, Manifest, Platform, Recipe, Spec, overlay};
use crate::error::{Context, Error, Result};
use crate::text::Text;
use crate::words;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/manifests");

pub struct Catalogue {
    folders: Vec<PathBuf>,
    /// Holds the pins of manifests that have no place for a lock beside them.
    spare_locks: PathBuf,
}

/// One manifest file.
pub struct Listed {
    pub name: String,
    pub version: String,
    /// `None` if it is built in.
    pub folder: Option<PathBuf>,
}

impl Catalogue {
    pub fn new(folders: Vec<PathBuf>, home: &Path) -> Self {
        Self { folders, spare_locks: home.join(Folder::Pins.name()) }
    }

    /// `None` stands for the built-in manifests.
    fn places(&self) -> impl Iterator<Item = Option<&Path>> {
        self.folders.iter().map(|folder| Some(folder.as_path())).chain([None])
    }

    pub fn find_in_folders(&self, spec: &Spec) -> Option<Listed> {
        self.folders.iter().find_map(|folder| find_in(Some(folder), spec))
    }

    pub fn find_built_in(&self, spec: &Spec) -> Result<Listed> {
        find_in(None, spec).ok_or_else(|| self.unknown(spec))
    }

    pub fn all(&self) -> Vec<Listed> {
        let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
        for place in self.places() {
            for name in names_in(place, "") {
                for version in versions_in(place, &name) {
                    if seen.insert((name.clone(), version.clone())) {
                        let folder = place.map(|place| place.join(&name));
                        all.push(Listed { name: name.clone(), version, folder });
                    }
                }
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name).then(compare_versions(&a.version, &b.version)));
        all
    }

    /// The packages that say they have `name`: a program, a header, a `-l` flag or a `.pc` file.
    pub fn providers(&self, name: &str) -> Vec<String> {
        let has = |manifest: Manifest| {
            let written = manifest.export.pkg_config.iter();
            let mut written = written.flat_map(|(file, flags)| {
                flags
                    .libs
                    .iter()
                    .map(|library| format!("-l{library}"))
                    .chain([format!("{file}.pc")])
            });
            manifest.provides.iter().any(|pattern| pattern.covers(name))
                || written.any(|other| other == name)
        };
        let found = self
            .all()
            .into_iter()
            .filter(|listed| listed.manifest(Platform::HOST, &BTreeSet::new()).is_ok_and(has));
        found.map(|listed| format!("{}@{}", listed.name, listed.version)).collect()
    }

    fn unknown(&self, spec: &Spec) -> Error {
        let all = self.all();
        let versions_of = |name: &str| {
            let listed = all.iter().filter(|listed| listed.name == name);
            listed.map(|listed| format!("{name}@{}", listed.version)).collect::<Vec<_>>()
        };
        let (name, versions) = (&spec.name, versions_of(&spec.name));
        if let (Some(version), false) = (&spec.version, versions.is_empty()) {
            return Error::new(format!("`{name}` has no version `{version}`"))
                .hint(format!("there is {}", words::quoted(versions)));
        }
        let names: BTreeSet<_> = all.iter().map(|listed| listed.name.as_str()).collect();
        let mut near: Vec<_> =
            words::nearest(name, names).into_iter().flat_map(versions_of).collect();
        if near.is_empty() {
            near = self.providers(name);
        }
        Error::new(format!("there is no package `{name}`")).hint(match near.len() {
            0 => format!("see `mlstore search`, or write `manifests/{name}/VERSION.toml`; a teammate's package needs their manifest or lock, even with a cache"),
            _ => format!("did you mean {}?", words::quoted(near)),
        })
    }

    fn spare_lock(&self, id: &Id) -> PathBuf {
        self.spare_locks.join(format!("{}/{}.lock", id.name, id.version))
    }

    /// The locks that may hold pins for a manifest, the one beside it first.
    pub fn locks(&self, listed: &Listed, id: &Id) -> Result<Vec<LockFile>> {
        let beside = listed.text("lock")?.map(|text| LockFile::parse(&text)).transpose()?;
        Ok(beside.into_iter().chain(LockFile::read(&self.spare_lock(id))?).collect())
    }

    /// Writes a recipe's pins beside its manifest, or in the home if that cannot be.
    pub fn keep_pins(&self, recipe: &Recipe) -> Result<()> {
        let id = &recipe.spec;
        let beside =
            recipe.folder.as_ref().map(|folder| folder.join(format!("{}.lock", id.version)));
        match beside.map(|path| LockFile::put_pins(&path, id, &recipe.pins)) {
            Some(outcome) if !outcome.as_ref().is_err_and(Error::is_local) => outcome,
            _ => LockFile::put_pins(&self.spare_lock(id), id, &recipe.pins),
        }
    }
}

impl Listed {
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
        let (mut id, manifest) = (self.id(platform, variants), self.manifest(platform, variants)?);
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
        recipe.hash_paths()?;
        Ok(recipe)
    }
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

fn find_in(place: Option<&Path>, spec: &Spec) -> Option<Listed> {
    let version = spec.choose(&versions_in(place, &spec.name))?.clone();
    Some(Listed { name: spec.name.clone(), version, folder: place.map(|p| p.join(&spec.name)) })
}
