//! The projects that uv locks together: a workspace, or one project alone.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mlstore_store::Digest;
use toml::Table;

use super::pyproject::PyProject;
use crate::error::{Result, WithContext, bail};
use crate::paths::{relative, without_dots};
use crate::text::Text;

#[derive(Clone)]
pub struct Workspace {
    pub root: PyProject,
    /// All but the root.
    pub members: Vec<PyProject>,
}

impl Workspace {
    /// As uv finds it: only the nearest `pyproject.toml` above can be the root.
    pub fn around(file: &PyProject) -> Result<Self> {
        let has_file = |folder: &&Path| folder.join("pyproject.toml").is_file();
        let above = file.folder.ancestors().skip(1).find(has_file);
        if let Some(folder) = above.filter(|_| !file.is_workspace_root() && file.is_managed()) {
            let root = file.read_other(folder)?;
            if member_folders(&root)?.contains(&file.folder) {
                refuse_a_strangers(&root, file)?;
                return Self::of_root(root, file);
            }
        }
        Self::of_root(file.clone(), file)
    }

    fn of_root(root: PyProject, known: &PyProject) -> Result<Self> {
        let read = |folder: &PathBuf| known.read_other(folder);
        let mut members = member_folders(&root)?.iter().map(read).collect::<Result<Vec<_>>>()?;
        members.retain(PyProject::is_managed);
        Ok(Self { root, members })
    }

    /// The root first.
    pub fn projects(&self) -> impl Iterator<Item = &PyProject> {
        [&self.root].into_iter().chain(&self.members)
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.folder.join("uv.lock")
    }

    /// Whether uv takes the root as it is. Otherwise only its build can tell its dependencies.
    pub fn is_for_uv(&self) -> bool {
        self.root.has_project_table() || self.root.is_workspace_root() || !self.root.is_package()
    }

    /// Whether it was written for uv.
    pub fn uses_uv(&self) -> bool {
        self.lock_path().exists()
            || self.root.table().get("tool").is_some_and(|it| it.get("uv").is_some())
    }

    /// uv's settings for all of it.
    pub fn settings(&self) -> Result<Table> {
        let own = self.root.table().get("tool").and_then(|tools| tools.get("uv")?.as_table());
        let mut settings = own.cloned().unwrap_or_default();
        if let Some(text) = Text::read_if_any(&self.root.folder.join("uv.toml"))? {
            settings.extend(text.toml::<Table>()?);
        }
        Ok(settings)
    }

    /// The text of its `uv.lock`.
    pub fn lock(&self) -> Result<Option<Text>> {
        Ok(Text::read_if_any(&self.lock_path())?.filter(|_| self.is_for_uv()))
    }

    /// Changes when the solution for one of its projects may, for a reason outside that project.
    /// `None` if there can be none.
    pub fn digest(&self) -> Result<Option<Digest>> {
        let mut parts = Vec::from_iter(self.lock()?.map(|text| text.content));
        for file in self.projects().filter(|_| !self.members.is_empty()) {
            let path = relative(&self.root.folder, &file.folder);
            parts.push(format!("{path} {}", file.dependency_digest()?));
        }
        Ok((!parts.is_empty()).then(|| Digest::of(parts.join("\n"))))
    }

    /// The paths on which `around` and `digest` depend. A folder stands for the names in it.
    pub fn watched(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.lock_path()];
        paths.extend(self.root.folder.ancestors().skip(1).map(|it| it.join("pyproject.toml")));
        for file in self.projects() {
            paths.push(file.path());
            paths.extend(file.dependency_files());
        }
        for pattern in self.root.member_patterns("members") {
            let parent = Path::new(&pattern).parent().filter(|_| pattern.contains(['*', '?', '[']));
            let parents = parent.and_then(|parent| matches(&self.root, parent.to_str()?).ok());
            paths.extend(parents.unwrap_or_default());
            let folders = matches(&self.root, &pattern).unwrap_or_default();
            paths.extend(folders.iter().map(|folder| folder.join("pyproject.toml")));
        }
        paths
    }
}

fn pattern_in(root: &PyProject, pattern: &str) -> String {
    let top = glob::Pattern::escape(&root.folder.to_string_lossy());
    without_dots(&Path::new(&top).join(pattern)).to_string_lossy().into()
}

fn matches(root: &PyProject, pattern: &str) -> Result<Vec<PathBuf>> {
    let found = glob::glob(&pattern_in(root, pattern));
    let found = found.context(|| format!("`{pattern}` in `{}`", root.text.name))?;
    Ok(found.flatten().filter(|path| path.is_dir()).collect())
}

fn member_folders(root: &PyProject) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for pattern in root.member_patterns("members") {
        folders.extend(matches(root, &pattern)?);
    }
    for pattern in root.member_patterns("exclude") {
        let excluded = glob::Pattern::new(&pattern_in(root, &pattern));
        let excluded = excluded.context(|| format!("`{pattern}` in `{}`", root.text.name))?;
        folders.retain(|folder| !excluded.matches_path(folder));
    }
    folders.retain(|folder| *folder != root.folder && folder.join("pyproject.toml").is_file());
    folders.sort();
    folders.dedup();
    Ok(folders)
}

/// A root says where each of its members' packages comes from.
fn refuse_a_strangers(root: &PyProject, member: &PyProject) -> Result<()> {
    let owner = fs_err::metadata(root.path())?.uid();
    if ![0, rustix::process::geteuid().as_raw(), member.folder.metadata()?.uid()].contains(&owner) {
        bail!(
            "`{}` takes this project for a member, and is another user's", root.text.name;
            "move the project, or give it a `[tool.uv.workspace]` table of its own"
        );
    }
    Ok(())
}
