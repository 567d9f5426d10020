//! The scripts that conda runs once a set's files are in place.

use std::path::Path;

use mlstore_store::{Entry, Staging, Tree, files};

use crate::error::Result;

/// Names the packages of a set that have scripts, in the order in which those run.
const ORDER: &str = "etc/conda/link-order";
const STAGES: [&str; 2] = ["-pre-link.sh", "-post-link.sh"];

pub struct LinkScript {
    pub package: String,
    /// From the prefix.
    pub path: String,
}

impl LinkScript {
    /// Those of the set with these files, in order.
    pub fn all(tree: &Tree, staging: &Staging) -> Result<Vec<Self>> {
        let order = match tree.get(ORDER) {
            Some(Entry::File(blob)) => String::from_utf8(staging.read(blob)?)?,
            _ => String::new(),
        };
        let mut scripts = Vec::new();
        for stage in STAGES {
            let of_stage = tree.under("bin").filter_map(|(path, _)| {
                let package = package_of(path.below("bin")?, stage)?.into();
                Some(Self { package, path: path.to_string() })
            });
            let mut of_stage = Vec::from_iter(of_stage);
            of_stage.sort_by_key(|script| order.lines().position(|name| name == script.package));
            scripts.extend(of_stage);
        }
        Ok(scripts)
    }

    /// The first package with a script, of the set that is laid out at `prefix`.
    pub fn first_package_in(prefix: &Path) -> Option<String> {
        let paths = files::list(&prefix.join("bin")).ok()?;
        let package = |name| STAGES.iter().find_map(|stage| package_of(name, stage));
        paths.iter().find_map(|path| package(files::name(path))).map(String::from)
    }

    pub fn how_to_skip(package: &str) -> String {
        format!("to do without it, set `conda.skip-link-scripts = [\"{package}\"]`")
    }
}

fn package_of<'a>(file: &'a str, stage: &str) -> Option<&'a str> {
    file.strip_prefix('.')?.strip_suffix(stage).filter(|name| !name.contains('/'))
}

/// Takes the scripts of the `skipped` packages out of `tree`, and notes the `order` of the others.
pub(super) fn settle(
    tree: &mut Tree,
    skipped: &[String],
    order: &[String],
    staging: &Staging,
) -> Result<()> {
    let mut scripts = LinkScript::all(tree, staging)?;
    for script in scripts.extract_if(.., |script| skipped.contains(&script.package)) {
        tree.remove(&script.path.parse()?);
    }
    let has_script = |name: &&String| scripts.iter().any(|script| script.package == **name);
    let lines = Vec::from_iter(order.iter().filter(has_script).map(|name| format!("{name}\n")));
    if lines.len() > 1 {
        let blob = staging.add_bytes(lines.concat().as_bytes(), false)?;
        tree.insert(ORDER.parse()?, Entry::File(blob))?;
    }
    Ok(())
}
