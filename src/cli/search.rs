use std::collections::BTreeMap;

use serde_json::json;

use super::{App, output};
use crate::error::{Result, bail};
use crate::manifest::{Listed, Platform};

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
    pub fn run(&self, app: &App) -> Result<()> {
        let (mut rows, mut packages) = (Vec::new(), Vec::new());
        for listed in app.catalogue.all() {
            let Ok(manifest) =
                listed.written().inspect_err(|error| app.reporter.warn(&error.to_string()))
            else {
                continue;
            };
            let name = format!("{}@{}", listed.name, listed.version);
            let text = format!("{name} {}", manifest.description).to_lowercase();
            if !self.words.iter().all(|word| text.contains(&word.to_lowercase())) {
                continue;
            }
            for variant in [None].into_iter().chain(manifest.variant.keys().map(Some)) {
                let spec =
                    variant.iter().fold(name.clone(), |name, variant| format!("{name}+{variant}"));
                let (description, platforms) = describe(&listed, variant);
                let shown: Vec<_> = platforms
                    .iter()
                    .map(|(platform, status)| format!("{platform}: {status}"))
                    .collect();
                packages.push(
                    json!({ "spec": spec, "description": description, "platforms": platforms }),
                );
                rows.extend(
                    [[spec, description], [String::new(), shown.join("; ")]]
                        .into_iter()
                        .filter(|row| row.concat() != ""),
                );
            }
        }
        if self.json {
            return output::json(&json!({ "packages": packages }));
        } else if rows.is_empty() {
            bail!("no package matches"; "`mlstore search` alone lists all; `mlstore add conda:NAME` and `pypi:NAME` reach more");
        }
        output::table(&rows)
    }
}

fn describe(
    listed: &Listed,
    variant: Option<&String>,
) -> (String, BTreeMap<Platform, &'static str>) {
    let variants = variant.into_iter().cloned().collect();
    let manifests: Vec<_> = Platform::ALL
        .into_iter()
        .filter_map(|platform| Some((platform, listed.manifest(platform, &variants).ok()?)))
        .collect();
    let statuses = manifests
        .iter()
        .filter_map(|(platform, manifest)| Some((*platform, manifest.status?.words())));
    (
        manifests.first().map(|(_, manifest)| manifest.description.clone()).unwrap_or_default(),
        statuses.collect(),
    )
}
