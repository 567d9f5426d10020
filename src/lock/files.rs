//! Writing locks, and noting in the home where they are.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, Lock, Store, files};

use super::{changes, drift, merge, pixi_lock};
use crate::catalogue::{Catalogue, read_lock};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::{LockFile, Manifest, Pins, Recipe};
use crate::project::{Project, Script};
use crate::text::{self, Text};

/// A project that no other command can edit for as long as this value lives.
pub(super) struct ProjectEdit {
    pub project: Project,
    /// Its lock, if it has one.
    pub old: Option<LockFile>,
    /// `old` has the pins of both sides of a merge.
    has_conflict: bool,
    _alone: Option<Lock>,
}

impl ProjectEdit {
    /// Reads the project again: another command may have edited it since this one started.
    pub fn of_current(context: &Context) -> Result<Self> {
        let project = context.project()?;
        let mut edit = Self::start(&project.folder, |_| project.reopen())?;
        edit.start_from_other_locks(context)?;
        Ok(edit)
    }

    pub fn start(folder: &Path, open: impl FnOnce(&Path) -> Result<Project>) -> Result<Self> {
        let _alone = Project::lock_for_edit(folder);
        let project = open(folder)?;
        let path = project.lock_path();
        let conflicted = Text::read(&path).ok().filter(Text::has_conflict);
        let old = conflicted
            .as_ref()
            .map_or_else(|| read_lock(&path), |text| Ok(Some(merge::both_sides(text))))?;
        Ok(Self { project, old, has_conflict: conflicted.is_some(), _alone })
    }

    /// A first lock keeps the versions that the project had under pixi, or that a script ran with.
    pub fn start_from_other_locks(&mut self, context: &Context) -> Result<()> {
        let Context { settings, store, .. } = context;
        if self.old.is_none() {
            self.old = match settings.script.as_deref().map(Script::read).transpose()?.flatten() {
                Some(script) => read_lock(&script.lock_path(store.home()))?,
                None => pixi_lock::versions_for(&self.project, settings.machine)?,
            };
        }
        Ok(())
    }

    /// Writes the project's edits and its lock, as far as they change anything: all, or none.
    pub fn finish(self, context: &Context, new: &LockFile) -> Result<()> {
        let path = self.project.lock_path();
        let mut changes = self.project.changes()?;
        let has_changed = self.has_conflict || self.old.as_ref() != Some(new) || !path.exists();
        if has_changed {
            changes.push((path.clone(), new.to_text()?));
        }
        text::save_all(&changes)?;
        let moved = self.old.as_ref().map(|old| without_shared_sets(old, new, &self.project));
        for (written, _) in &changes {
            if *written == path {
                // A first lock has moved nothing.
                for line in moved.iter().flat_map(|old| changes::between(old, new)) {
                    context.reporter.note(&line);
                }
                drift::warn(context, new);
                if self.old.as_ref().is_some_and(|old| old.had_login) {
                    context.reporter.warn(
                        "an address in the lock held a login, which is now taken out\n\
                         hint: change that password or token, since git's history and your \
                         caches may have it",
                    );
                }
            }
            if !is_in_home(&context.store, written) {
                context.reporter.note(&format!("wrote {}", written.display()));
            }
        }
        register(&context.store, &path);
        Ok(())
    }

    /// Writes the project's edits, and no lock.
    pub fn finish_unlocked(self, context: &Context) -> Result<()> {
        let changes = self.project.changes()?;
        text::save_all(&changes)?;
        changes
            .iter()
            .for_each(|(path, _)| context.reporter.note(&format!("wrote {}", path.display())));
        Ok(())
    }
}

/// Writes a recipe's pins beside the manifest of `owner`, or in the home if that cannot be.
pub(super) fn keep_pins(catalogue: &Catalogue, owner: &Recipe, recipe: &Recipe) -> Result<()> {
    if let Some(folder) = &owner.folder {
        let outcome = put_pins(&folder.join(format!("{}.lock", owner.spec.version)), recipe);
        if !outcome.as_ref().is_err_and(Error::is_local) {
            return outcome;
        }
    }
    put_pins(&catalogue.lock_in_home(&owner.spec), recipe)
}

/// Changes one package's pins in the lock at `path`, and leaves the rest.
fn put_pins(path: &Path, recipe: &Recipe) -> Result<()> {
    let mut lock = read_lock(path)?.unwrap_or_default();
    if lock.recipe(&recipe.spec).map_or(&Pins::default(), |old| &old.pins) != &recipe.pins {
        let bare = Recipe::new(recipe.spec.clone(), Manifest::default());
        lock.put(Recipe { pins: recipe.pins.clone(), ..bare });
        text::save(path, &lock.to_text()?)?;
    }
    Ok(())
}

/// As the lock of a script that has none of its own. It would outlive the script.
fn is_in_home(store: &Store, path: &Path) -> bool {
    path.starts_with(store.folder(Folder::Pins))
}

/// Has `gc` keep what the lock at `path` needs, for as long as that file exists.
pub fn register(store: &Store, path: &Path) {
    if is_in_home(store, path) {
        return;
    }
    let bytes = path.as_os_str().as_bytes();
    let note = store.file(Folder::Projects, Digest::of(bytes).short());
    // A `gc` that has not seen the lock may be about to delete the note.
    let _no_gc = store.pause_gc();
    if std::fs::read(&note).ok().as_deref() != Some(bytes) {
        // In a read-only home nothing is collected either.
        let _ = files::write_atomically(&note, bytes);
    }
}

/// A lock that was registered once. It may be gone by now.
pub struct Registered {
    pub lock: PathBuf,
    /// The file in the home that names it.
    pub note: PathBuf,
}

pub fn registered(store: &Store) -> Result<Vec<Registered>> {
    let read =
        |note| Ok(Registered { lock: OsString::from_vec(fs_err::read(&note)?).into(), note });
    store.entries(Folder::Projects)?.into_iter().map(read).collect()
}

/// An environment that now shares another's packages has lost none.
fn without_shared_sets(old: &LockFile, new: &LockFile, project: &Project) -> LockFile {
    let is_shared = |recipe: &&Recipe| {
        let id = &recipe.spec;
        recipe.is_own()
            && project.environments().any(|name| id.variants.iter().any(|it| it == name))
            && new.recipes().all(|other| other.spec != *id)
            && new.recipes().any(|other| other.spec.name == id.name)
    };
    let mut rest = LockFile::default();
    old.recipes().filter(|recipe| !is_shared(recipe)).for_each(|recipe| rest.put(recipe.clone()));
    rest
}
