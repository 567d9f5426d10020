//! What a project can take over from a `requirements.txt`, an `environment.yml` or pixi.

mod address;
mod conda_spec;
mod environment;
mod imported;
pub mod pixi;
mod place;
mod requirements;
mod selector;
pub(super) mod source_table;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use imported::{Imported, Item, ItemKind};

use crate::error::{Result, WithContext, bail};
use crate::text::Text;

impl Imported {
    /// Reads the file at `path`. The folders that it names come out relative to `project_folder`.
    pub fn read(path: &Path, project_folder: &Path) -> Result<Self> {
        let mut imported = Self::default();
        let text = Text::read(path)?;
        let folders = place::Folders::new(path, project_folder)?;
        match path.extension().and_then(|ending| ending.to_str()).map(str::to_lowercase).as_deref()
        {
            Some("yml" | "yaml") => environment::read(&mut imported, &text.content, path, &folders)
                .context(|| &text.name)?,
            _ => requirements::read(&mut imported, &text.content, path, &folders)?,
        }
        let is_package = |item: &Item| matches!(item.kind, ItemKind::Conda | ItemKind::Requirement);
        if !imported.items.iter().any(is_package) {
            bail!(
                "`{}` lists no package that can be taken over{}",
                text.name,
                imported.left.iter().map(|line| format!("\n  {line}")).collect::<String>()
            );
        }
        Ok(imported)
    }
}
