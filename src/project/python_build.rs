//! What the build of a Python package reads, as far as its files tell.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};

use super::file_kinds as kinds;
use super::sources::Sources;
use crate::error::Result;
use crate::text;

/// The files at a package's top that say how it is built.
const RECIPES: [&str; 6] =
    ["pyproject.toml", "setup.py", "setup.cfg", "meson.build", "hatch_build.py", "build.py"];
const VERSION_TOOLS: [&str; 6] =
    ["vcs", "versioning", "versioneer", "\"git", "'git", "git-version"];
/// How a file leads out of its folder, in TOML, CMake, C and Python.
const WAYS_OUT: [&str; 7] = [
    "../",
    "/..",
    "\"..\"",
    "'..'",
    ".parent.parent",
    "dirname(os.path.dirname",
    "workspace = true",
];

/// The text of a package's `RECIPES`.
pub struct BuildFiles(BTreeMap<&'static str, String>);

impl BuildFiles {
    pub fn of(read: impl Fn(&str) -> Option<Vec<u8>>) -> Self {
        Self(RECIPES.iter().filter_map(|name| Some((*name, text::decode(&read(name)?)))).collect())
    }

    pub fn in_folder(top: &Path) -> Self {
        Self::of(|name| std::fs::read(top.join(name)).ok())
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(|text| text.lines()).filter(|line| !line.trim().starts_with('#'))
    }

    /// Whether it asks git for its version, or for its list of files.
    pub fn asks_git(&self) -> bool {
        let pyproject = self.0.get("pyproject.toml").and_then(|it| it.parse::<toml::Table>().ok());
        let has_version = pyproject.is_some_and(|file| {
            file.get("project").is_some_and(|project| project.get("version").is_some())
        });
        let names_tool = |line: &str| {
            let line = line.replace("git+", "").replace("github", "").replace("gitpython", "");
            ["-scm", "_scm", "\"scm\""].iter().any(|word| line.contains(word))
                || !has_version && VERSION_TOOLS.iter().any(|word| line.contains(word))
        };
        self.lines().any(names_tool)
    }

    /// Whether it has code of its own run, or modules compiled, whatever its back end is.
    pub fn has_own_steps(&self) -> bool {
        let is_step = |line: &str| {
            ["ext-modules", ".hooks.", ".build]"]
                .iter()
                .any(|word| line.contains(word) && !line.contains("hatch.build]"))
        };
        self.0.keys().any(|name| kinds::is_build_script(name.as_ref())) || self.lines().any(is_step)
    }
}

/// Whether the package's build names anything outside its folder.
pub fn reaches_out(sources: &Sources) -> bool {
    let is_read = |path: &&PathBuf| {
        kinds::is_build_file(path) || kinds::is_code(path) && !kinds::is_python(path)
    };
    let leads_out = |path: &PathBuf| {
        let text = read(path);
        match sources.inner(path).components().count() {
            1 => WAYS_OUT.iter().any(|way| text.contains(way)) || text.contains(".parents["),
            depth => text.contains(&vec![".."; depth].join("/")),
        }
    };
    let links_out = |path: &PathBuf| {
        path.is_symlink() && path.canonicalize().is_ok_and(|it| !it.starts_with(&sources.top))
    };
    sources.files.iter().filter(is_read).any(leads_out) || sources.files.iter().any(links_out)
}

fn read(path: &Path) -> String {
    text::decode(&std::fs::read(path).unwrap_or_default())
}

/// What an editable package must be built again for. Python reads the rest where it lies.
pub struct EditableInputs<'a> {
    sources: &'a Sources,
    whole: HashSet<&'a Path>,
    /// Modules of which the build reads only the lines that set a version.
    versions: BTreeMap<&'a Path, String>,
}

impl<'a> EditableInputs<'a> {
    pub fn of(sources: &'a Sources) -> Self {
        let all = || sources.files.iter().map(PathBuf::as_path);
        let recipes = Vec::from_iter(all().filter(|path| kinds::is_build_file(path)));
        let named = String::from_iter(recipes.iter().map(|path| read(path)));
        let runs_code = all().any(|path| kinds::is_compiled(path) || kinds::is_build_script(path));
        let is_in_package =
            |path: &Path| sources.files.contains(&path.with_file_name("__init__.py"));
        let keys = cache_keys(&sources.top).unwrap_or_default();
        let is_read = |path: &&Path| {
            let name = files::name(path);
            let stem = name.trim_end_matches(".py");
            match kinds::is_python(path) {
                _ if recipes.contains(path) => true,
                _ if keys.iter().any(|key| key.matches_path(sources.inner(path))) => true,
                true if name.contains("version") && !name.starts_with("test") => true,
                // A script that the build runs or imports.
                true => {
                    let uses = [name.into(), format!("import {stem}"), format!("from {stem} ")];
                    runs_code && !is_in_package(path) && uses.iter().any(|it| named.contains(it))
                }
                false if kinds::is_prose(path) || name == "mlstore.toml" => false,
                false => runs_code || named.contains(name),
            }
        };
        let whole = HashSet::from_iter(all().filter(is_read));
        let is_near = |path: &&Path| sources.inner(path).components().count() <= 4;
        let modules = all().filter(|path| kinds::is_python(path)).filter(is_near);
        let versions = modules.map(|path| (path, version_lines(&read(path))));
        Self { sources, whole, versions: versions.filter(|(_, it)| !it.is_empty()).collect() }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.whole.iter().chain(self.versions.keys()).map(PathBuf::from)
    }

    pub fn digest(&self) -> Result<Digest> {
        let sources = self.sources;
        let tree = sources.hash(|path| self.whole.contains(path))?.digest();
        let versions = self.versions.iter().map(|(path, lines)| (sources.inner(path), lines));
        // A back end finds the packages by these.
        let is_outermost = |path: &&PathBuf| {
            let above = path.ancestors().nth(2).map(|folder| folder.join("__init__.py"));
            path.ends_with("__init__.py") && above.is_none_or(|it| !sources.files.contains(&it))
        };
        let packages = sources.files.iter().filter(is_outermost).map(|path| sources.inner(path));
        let all = (tree, Vec::from_iter(versions), Vec::from_iter(packages));
        Ok(Digest::of(serde_json::to_vec(&all)?))
    }
}

/// The files for which uv is told to build the package again.
fn cache_keys(top: &Path) -> Option<Vec<glob::Pattern>> {
    let file: toml::Table = read(&top.join("pyproject.toml")).parse().ok()?;
    let keys = file.get("tool")?.get("uv")?.get("cache-keys")?.as_array()?.iter();
    let patterns = keys.filter_map(|key| key.get("file").unwrap_or(key).as_str());
    Some(patterns.flat_map(|text| glob::Pattern::new(text.trim_start_matches("./"))).collect())
}

fn version_lines(module: &str) -> String {
    let sets_version = |line: &&str| {
        let name = line.split_once('=').map_or("", |(name, _)| name);
        name.trim_start_matches('_').to_lowercase().starts_with("version")
    };
    module.lines().filter(sets_version).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_is_asked_by_its_plugins_and_not_by_an_address() {
        let asks = |text: &str| BuildFiles::of(|_| Some(text.into())).asks_git();
        assert!(asks("requires = ['a-scm']") && asks("source = 'vcs'"));
        assert!(!asks("a = 'git+https://example.org/a'\n# vcs"));
        assert!(!asks("project.version = '1'\nsource = 'vcs'"));
    }

    #[test]
    fn an_edit_to_python_code_or_prose_builds_nothing_again() {
        let folder = tempfile::tempdir().unwrap();
        let digest_after = |name: &str, text: &str| {
            files::write_unflushed(&folder.path().join(name), text.as_bytes()).unwrap();
            EditableInputs::of(&Sources::at(folder.path()).unwrap()).digest().unwrap()
        };
        digest_after("setup.py", "import generate");
        let mut last = digest_after("a/__init__.py", "__version__ = '1'");
        for (name, text, is_input) in [
            ("a/__init__.py", "__version__ = '1'\nimport os", false),
            ("a/b.py", "", false),
            ("train.py", "", false),
            ("README.md", "", false),
            ("a/__init__.py", "__version__ = '2'", true),
            ("generate.py", "", true),
            ("a/table.txt", "", true),
        ] {
            let now = digest_after(name, text);
            assert_eq!(now != std::mem::replace(&mut last, now), is_input, "{name}");
        }
    }
}
