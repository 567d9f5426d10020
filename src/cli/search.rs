use std::collections::BTreeMap;

use serde_json::json;

use super::output;
use crate::catalogue::ManifestFile;
use crate::context::Context;
use crate::error::{Result, bail};
use crate::model::{Manifest, Platform, Spec};

/// List the packages that can be installed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore search python")]
pub struct Search {
    /// Words to look for in names and descriptions
    words: Vec<String>,
    /// Print JSON, with every version and variant, and how far each has been tried
    #[arg(long)]
    json: bool,
}

impl Search {
    pub fn run(&self, context: &Context) -> Result<()> {
        let mut found = Vec::new();
        for file in context.catalogue.all() {
            match file.written() {
                Ok(manifest) if self.fits(&file, &manifest) => found.push((file, manifest)),
                Ok(_) => {}
                Err(error) => context.reporter.warn(&error.to_string()),
            }
        }
        if self.json {
            let packages = Vec::from_iter(found.iter().flat_map(|(file, it)| describe(file, it)));
            return output::json(&json!({ "packages": packages }));
        }
        found.retain(|(file, it)| !it.internal || self.words.iter().any(|word| names(word, file)));
        if found.is_empty() {
            let name = self.words.first().map_or("NAME", String::as_str);
            bail!(
                "no package matches";
                "`mlstore add conda:{name}` or `mlstore add pypi:{name}` may find it; \
                 `mlstore search` alone lists the catalogue"
            );
        }
        let packages = found.chunk_by(|(one, _), (other, _)| one.name == other.name);
        output::table(&Vec::from_iter(packages.map(row)))
    }

    fn fits(&self, file: &ManifestFile, manifest: &Manifest) -> bool {
        let text = format!("{} {}", spec_of(file, None), manifest.description).to_lowercase();
        self.words.iter().all(|word| text.contains(&word.to_lowercase()) || names(word, file))
    }
}

/// Whether `word` is a spec for the manifest.
fn names(word: &str, file: &ManifestFile) -> bool {
    word.parse().is_ok_and(|it: Spec| it.name == file.name && it.accepts_version(&file.version))
}

fn spec_of(file: &ManifestFile, variant: Option<&String>) -> String {
    let variant = variant.map(|name| format!("+{name}")).unwrap_or_default();
    format!("{}@{}{variant}", file.name, file.version)
}

/// A manifest and each of its variants, as JSON.
fn describe(file: &ManifestFile, manifest: &Manifest) -> Vec<serde_json::Value> {
    let describe = |variant| {
        let Summary { description, platforms, notes } = Summary::of(file, variant);
        let spec = spec_of(file, variant);
        json!({ "spec": spec, "description": description, "platforms": platforms, "notes": notes })
    };
    [None].into_iter().chain(manifest.variant.keys().map(Some)).map(describe).collect()
}

/// One line for a package, whose versions come oldest first.
fn row(versions: &[(ManifestFile, Manifest)]) -> [String; 2] {
    let mut specs = Vec::from_iter(versions.iter().rev().map(|(file, _)| spec_of(file, None)));
    let summaries = Vec::from_iter(versions.iter().rev().map(|(file, _)| Summary::of(file, None)));
    let mut text = summaries[0].description.clone();
    for (spec, summary) in specs.iter().zip(&summaries) {
        for (platform, note) in &summary.notes {
            text += &format!(". {spec} for {platform}: {note}");
        }
    }
    let newest = specs.remove(0);
    if !specs.is_empty() {
        text += &format!(" (also {})", specs.join(", "));
    }
    [newest, text]
}

#[derive(Default)]
struct Summary {
    description: String,
    /// How far it has been tried on each.
    platforms: BTreeMap<Platform, &'static str>,
    notes: BTreeMap<Platform, String>,
}

impl Summary {
    fn of(file: &ManifestFile, variant: Option<&String>) -> Self {
        let variants = variant.into_iter().cloned().collect();
        let mut summary = Self::default();
        for platform in Platform::ALL {
            let Ok(manifest) = file.manifest(platform, &variants) else { continue };
            if summary.description.is_empty() {
                summary.description = manifest.description;
            }
            summary.platforms.extend(manifest.status.map(|status| (platform, status.words())));
            if !manifest.note.is_empty() {
                summary.notes.insert(platform, manifest.note);
            }
        }
        summary
    }
}
