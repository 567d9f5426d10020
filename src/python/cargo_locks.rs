//! Pinning the crates of Rust code that comes with no `Cargo.lock`, as a new project does.

use std::collections::BTreeMap;
use std::path::Path;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{RelPath, Staging, Tree, files};

use super::ask::read_answer;
use super::cargo_files::{digest_of_cargo_files, missing_locks};
use super::failure::quoted;
use super::solve::Solver;
use crate::error::{Error, Result};
use crate::model::{PythonPin, SdistPins};

/// It keeps the versions of a lock that is there, and chooses none that needs a newer Rust.
const UPDATE: &str = r#"export CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback
cargo update --quiet --workspace --manifest-path "$1/Cargo.toml"
cp "$1/Cargo.lock" answer"#;

impl Solver<'_> {
    /// Has Cargo choose the crates, if the sources of `sdist` do not say which.
    pub(super) fn pin_crates(
        &self,
        sdist: &PythonPin,
        tree: &Tree,
        staging: &Staging,
        pins: &mut SdistPins,
    ) -> Result<()> {
        let no_locks = BTreeMap::new();
        let earlier = self.problem.earlier.sdist.get(&sdist.name);
        let earlier = earlier.filter(|_| !self.problem.upgraded.contains(&sdist.name));
        let earlier_locks = earlier.map_or(&no_locks, |earlier| &earlier.cargo_locks);
        pins.cargo_files = digest_of_cargo_files(tree);
        for path in missing_locks(tree) {
            let path: RelPath = path.parse()?;
            let before = earlier_locks.get(&path);
            let is_current = earlier.is_some_and(|earlier| earlier.cargo_files == pins.cargo_files);
            let text = match before.filter(|_| is_current) {
                Some(text) => Some(text.clone()),
                None => self.ask_cargo(sdist, tree, staging, &path, before)?,
            };
            pins.cargo_locks.extend(text.map(|text| (path, text)));
        }
        Ok(())
    }

    /// `None` for code that is beside the package's own, and that Cargo cannot read.
    fn ask_cargo(
        &self,
        sdist: &PythonPin,
        tree: &Tree,
        staging: &Staging,
        path: &RelPath,
        before: Option<&String>,
    ) -> Result<Option<String>> {
        let (mut run, folder, _) = self.start_run(UPDATE)?;
        staging.check_out(tree, &folder.join("sdist"), PLACEHOLDER)?;
        let lock = Path::new("sdist").join(path);
        before
            .map(|text| files::write_unflushed(&folder.join(&lock), text.as_bytes()))
            .transpose()?;
        run.arguments.push(lock.with_file_name("").display().to_string());
        run.needs_rust = true;
        let output = match self.uv.run(run)? {
            Ok(_) => return read_answer(&folder, "answer").map(Some),
            Err(output) => output,
        };
        let problem = format!(
            "Cargo cannot choose the crates for `{path}` of {}{}",
            sdist.description(),
            quoted(&output)
        );
        if path.parent().is_none() {
            let hint = "mend what it reports, or commit a `Cargo.lock`";
            return Err(Error::new(problem).hint(hint));
        }
        self.downloader.reporter.warn(&problem);
        Ok(None)
    }
}
