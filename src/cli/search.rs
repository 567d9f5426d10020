use std::collections::BTreeMap;

use serde_json::json;

use super::output;
use crate::catalogue::ManifestFile;
use crate::error::{Result, bail};
use crate::model::{Platform, Spec};
use crate::workspace::Workspace;

/// List the packages that can be installed, and how far each has been tried
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore search python")]
pub struct Search {
    /// Words to look for in names and descriptions
    words: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Search {
    pub fn run(&self, workspace: &Workspace) -> Result<()> {
        let mut rows = Vec::new();
        let mut packages = Vec::new();
        for file in workspace.catalogue.all() {
            let Ok(manifest) =
                file.written().inspect_err(|error| workspace.reporter.warn(&error.to_string()))
            else {
                continue;
            };
            let name = format!("{}@{}", file.name, file.version);
            let text = format!("{name} {}", manifest.description).to_lowercase();
            let is_its_spec =
                |spec: Spec| spec.name == file.name && spec.accepts_version(&file.version);
            let fits = |word: &String| {
                text.contains(&word.to_lowercase()) || word.parse().is_ok_and(is_its_spec)
            };
            if !self.words.iter().all(fits) {
                continue;
            }
            for variant in [None].into_iter().chain(manifest.variant.keys().map(Some)) {
                let spec =
                    variant.iter().fold(name.clone(), |name, variant| format!("{name}+{variant}"));
                let Summary { description, platforms, notes } = Summary::of(&file, variant);
                let shown: Vec<_> = platforms
                    .iter()
                    .map(|(platform, status)| format!("{platform}: {status}"))
                    .collect();
                packages.push(json!({
                    "spec": spec,
                    "description": description,
                    "platforms": platforms,
                    "notes": notes,
                }));
                rows.push([spec, description]);
                let notes = notes.iter().map(|(platform, note)| format!("{platform}: {note}"));
                let details = [shown.join("; ")].into_iter().chain(notes);
                rows.extend(
                    details.filter(|line| !line.is_empty()).map(|line| [String::new(), line]),
                );
            }
        }
        if self.json {
            return output::json(&json!({ "packages": packages }));
        } else if rows.is_empty() {
            bail!(
                "no package matches";
                "`mlstore search` alone lists all; `mlstore add conda:NAME` and `pypi:NAME` \
                 reach more"
            );
        }
        output::table(&rows)
    }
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
