//! The build systems that `new` knows. Each is a file in `templates/`.

use std::collections::{BTreeMap, BTreeSet};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use crate::error::Result;
use crate::text::Text;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Template {
    /// It fits sources that have one of these files at their top.
    pub selected_by: Vec<String>,
    /// Of those that fit, the lowest wins.
    rank: u32,
    /// The manifest's `deps.build`.
    pub deps: Vec<String>,
    pub script: String,
    /// Another file that the script needs → what to do if the sources lack it.
    #[serde(default)]
    pub if_missing: BTreeMap<String, String>,
}

impl Template {
    /// The best one comes first.
    pub fn all() -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for file in TEMPLATES.files() {
            all.push(Text::new(file.path().display().to_string(), file.contents())?.toml()?);
        }
        all.sort_by_key(|template| template.rank);
        Ok(all)
    }

    pub fn fits(&self, top_files: &BTreeSet<String>) -> bool {
        self.selected_by.iter().any(|name| top_files.contains(name))
    }
}
