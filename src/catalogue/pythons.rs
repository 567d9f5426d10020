//! Which of the catalogue's Pythons a script gets.

use std::path::Path;

use super::manifests::{Catalogue, read_lock};
use crate::error::{Result, WithContext, bail};
use crate::model::{CondaPin, LockFile, Platform, Recipe, Spec, python_series};
use crate::project::{ProjectFile, python_version};

const PYTHON: &str = "python";
/// Dependencies are followed this far to find a Python.
const MAX_DEPTH: usize = 8;

impl Catalogue {
    /// `None` if the script's packages have one. Else the lock's, else the newest in `range`.
    pub fn python_for_script(
        &self,
        file: &ProjectFile,
        range: &str,
        lock: &Path,
        machine: Platform,
    ) -> Result<Option<String>> {
        range
            .parse::<uv_pep440::VersionSpecifiers>()
            .context(|| "`requires-python` is no range")?;
        let allows = |version: &str| python_version::allows(range, version);
        let own = self.python_among(&file.packages, &file.conda.packages, machine, MAX_DEPTH);
        if let Some(request) = own {
            let version = request.trim_start_matches(|c: char| !c.is_ascii_digit());
            let series = python_series(version.trim_end_matches(".*"));
            let is_exact = !request.contains(['<', '>', '!', '|']) && series.contains('.');
            if is_exact && !(0..100).any(|patch| allows(&format!("{series}.{patch}"))) {
                bail!(
                    "it requires Python `{range}`, and its packages have `{request}`";
                    "change one of the two"
                );
            }
            // Both ranges hold.
            let is_open = !is_exact && !range.trim().is_empty();
            return Ok(is_open.then(|| of_conda(range)));
        }
        let lock: LockFile = read_lock(lock).ok().flatten().unwrap_or_default();
        let locked = Vec::from_iter(lock.recipes().filter_map(Recipe::python_version));
        let mut all = self.all();
        all.retain(|manifest| {
            manifest.name == PYTHON && allows(&format!("{}.99", manifest.version))
        });
        let is_locked = |series: &&String| locked.iter().any(|it| python_series(it) == **series);
        let mut series = all.iter().map(|manifest| &manifest.version);
        Ok(Some(match series.clone().find(is_locked).or(series.next_back()) {
            Some(series) => format!("{PYTHON}@{series}"),
            None => of_conda(range),
        }))
    }

    /// The request with which these packages ask conda for a Python.
    fn python_among(
        &self,
        specs: &[Spec],
        conda: &[String],
        on: Platform,
        depth: usize,
    ) -> Option<String> {
        let of_spec = |spec: &Spec| {
            let manifest = self.find(spec).ok()?.manifest(on, &spec.variants).ok()?;
            let (specs, conda) = (&manifest.deps.run.specs, &manifest.conda.packages);
            self.python_among(specs, conda, on, depth.checked_sub(1)?)
        };
        let own = conda.iter().find(|request| CondaPin::name_in(request) == PYTHON);
        own.cloned().or_else(|| specs.iter().find_map(of_spec))
    }
}

fn of_conda(range: &str) -> String {
    format!("conda:{PYTHON} {}", python_version::conda_form(range))
}
