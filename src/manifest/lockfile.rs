//! `mlstore.lock`, which holds whole recipes, and the lock beside a manifest, which holds pins.

use std::collections::BTreeMap;
use std::path::Path;

use mlstore_store::files;
use serde::{Deserialize, Serialize};

use super::schema::is_default;
use super::{Id, Manifest, Pins, Recipe, Spec};
use crate::error::{Result, bail};
use crate::text::Text;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockFile {
    version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resolved: BTreeMap<Spec, Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    package: Vec<Recipe>,
}

impl Default for LockFile {
    fn default() -> Self {
        Self { version: VERSION, resolved: BTreeMap::new(), package: Vec::new() }
    }
}

impl LockFile {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = files::optional(fs_err::read(path))?;
        bytes.map(|bytes| Self::parse(&Text::new(path.display().to_string(), &bytes)?)).transpose()
    }

    pub(super) fn parse(text: &Text) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut outcome = text.toml::<Self>();
        if let Ok(lock @ Self { version: VERSION, .. }) = &mut outcome {
            lock.package.sort_by(|a, b| a.spec.cmp(&b.spec));
        } else if let Ok(Versioned { version }) = text.toml()
            && version != VERSION
        {
            bail!(
                "`{}` has format version {version}; this mlstore reads version {VERSION}", text.name;
                "upgrade mlstore"
            );
        }
        outcome.map_err(|error| error.hint("restore the lock, or delete it and run `mlstore lock`"))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let text = format!("# Written by `mlstore lock`.\n{}", toml::to_string_pretty(self)?);
        crate::text::save(path, &text)
    }

    pub fn recipes(&self) -> &[Recipe] {
        &self.package
    }

    fn position(&self, id: &Id) -> Result<usize, usize> {
        self.package.binary_search_by(|recipe| recipe.spec.cmp(id))
    }

    pub fn recipe(&self, id: &Id) -> Option<&Recipe> {
        self.package.get(self.position(id).ok()?)
    }

    pub fn put(&mut self, recipe: Recipe) {
        let recipe = Recipe { folder: None, ..recipe };
        match self.position(&recipe.spec) {
            Ok(at) => self.package[at] = recipe,
            Err(at) => self.package.insert(at, recipe),
        }
    }

    /// Drops the packages that `unwanted` picks, so that they are resolved afresh.
    pub fn forget(&mut self, unwanted: impl Fn(&Id) -> bool) {
        self.resolved.retain(|_, id| !unwanted(id));
        self.package.retain(|recipe| !unwanted(&recipe.spec));
    }

    /// Changes one package's pins in the lock at `path`, and leaves the rest.
    pub fn put_pins(path: &Path, id: &Id, pins: &Pins) -> Result<()> {
        let mut lock = Self::read(path)?.unwrap_or_default();
        if lock.recipe(id).map_or(&Pins::default(), |recipe| &recipe.pins) != pins {
            lock.put(Recipe { pins: pins.clone(), ..Recipe::new(id.clone(), Manifest::default()) });
            lock.write(path)?;
        }
        Ok(())
    }
}
