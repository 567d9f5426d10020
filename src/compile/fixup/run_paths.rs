//! Lets each program and library find what it needs with no variable set.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Blob, Entry, RelPath, Staging, Tree};
use rayon::prelude::*;

use super::subject::Subject;
use crate::binary::{self, Image, Kind, Needed, leaf};
use crate::error::{Result, WithContext, bail};
use crate::model::{LINK_PATH, Os, PackageKind, Revision};

pub fn set(subject: &Subject, tree: &mut Tree, staging: &Staging) -> Result<()> {
    let recipe = &subject.node.recipe;
    let loads = extra_libraries(subject, tree)?;
    let is_exported = |path: &RelPath| {
        path.parent().is_some_and(|folder| recipe.manifest.export.library_path.contains(&folder))
    };
    // The files of a conda set, or of a wheel, find each other as they are.
    let is_self_contained = matches!(recipe.kind(), PackageKind::CondaSet | PackageKind::Wheel);
    let drops_repeats = recipe.spec.platform.os == Os::Darwin
        && recipe.conda_revision().is_none_or(|revision| revision >= Revision::SINGLE_RUN_PATHS);
    let edit_of = |path: &RelPath| match loads.get(path) {
        Some(libraries) => Some(Edit::Link(libraries)),
        None if !is_self_contained || is_exported(path) => Some(Edit::Link(&[])),
        None => drops_repeats.then_some(Edit::DropRepeats),
    };
    let files = tree.files().filter_map(|(path, blob)| Some((path, blob, edit_of(path)?)));
    let files: Vec<_> = files.collect();
    let folders = library_folders(tree);
    let mut uses = HashMap::new();
    for (_, blob) in tree.files() {
        *uses.entry(blob).or_default() += 1;
    }
    let linker = Linker { subject, tree, folders, uses, drops_repeats };
    let edited = files.par_iter().filter_map(|(path, blob, edit)| {
        let draft = linker
            .relink(path, blob, edit, staging)
            .context(|| format!("cannot set the run paths of `{path}`"));
        draft.map(|draft| Some(((*path).clone(), draft?, blob.executable))).transpose()
    });
    // The drafts become blobs only after all edits, because a result may be the very blob that
    // another edit is about to take over.
    let edited = edited.collect::<Result<Vec<_>>>()?;
    let changed = edited.into_par_iter().map(|(path, draft, executable)| {
        Ok((path, staging.add_draft(fs_err::File::open(draft)?, executable)?))
    });
    for (path, blob) in changed.collect::<Result<Vec<_>>>()? {
        tree.insert(path, Entry::File(blob))?;
    }
    Ok(())
}

/// For each file name of a shared library in `tree`, the folders that have it.
fn library_folders(tree: &Tree) -> HashMap<&str, Vec<String>> {
    let mut folders = HashMap::<_, Vec<_>>::new();
    for (path, _) in tree.iter() {
        let name = path.file_name();
        if name.contains(".so") || name.contains(".dylib") {
            let folder = path.parent().map(String::from).unwrap_or_default();
            folders.entry(name).or_default().push(folder);
        }
    }
    folders
}

/// The manifest's `layout.load`, with the links in its paths followed.
fn extra_libraries(subject: &Subject, tree: &Tree) -> Result<HashMap<RelPath, Vec<String>>> {
    let mut loads = HashMap::<_, Vec<_>>::new();
    for (path, libraries) in &subject.node.recipe.manifest.layout.load {
        let Some((file, Entry::File(_))) = tree.resolve(path.as_str()) else {
            bail!(
                "`layout.load` names `{path}`, which is no file of the package";
                "give its path after `layout.move`"
            );
        };
        loads.entry(file.clone()).or_default().extend(libraries.iter().cloned());
    }
    Ok(loads)
}

/// How much of a file may change.
enum Edit<'a> {
    /// Only run paths that stand twice.
    DropRepeats,
    /// Whatever it takes to find its libraries, and these further ones.
    Link(&'a [String]),
}

struct Linker<'a> {
    subject: &'a Subject<'a>,
    tree: &'a Tree,
    /// A library's name → the package's folders that have it.
    folders: HashMap<&'a str, Vec<String>>,
    /// How many paths have each blob.
    uses: HashMap<&'a Blob, usize>,
    drops_repeats: bool,
}

impl Linker<'_> {
    /// Gives the path of an edited copy, or `None` if the file needs no edit. A file that cannot
    /// be parsed is left as it is, for the audit to report.
    fn relink(
        &self,
        path: &RelPath,
        blob: &Blob,
        edit: &Edit,
        staging: &Staging,
    ) -> Result<Option<PathBuf>> {
        let place = staging.file_of(blob)?;
        let platform = self.subject.node.id().platform;
        let is_image = binary::is_image(&binary::magic(&place)?);
        let data = is_image.then(|| binary::map(&place)).transpose()?;
        let slices = data.iter().flat_map(|data| binary::slices(data).unwrap_or_default());
        let mut images =
            slices.filter_map(|(start, slice)| Some((start, slice, Image::parse(slice).ok()?)));
        let Some((start, slice, image)) = images.find(|(_, _, image)| {
            image.kind != Kind::Other
                && (image.os, image.arch) == (platform.os, Some(platform.arch))
        }) else {
            if let Edit::Link([_, ..]) = edit {
                bail!("`layout.load` names it, and it is no program or library for {platform}");
            }
            return Ok(None);
        };
        let mut wanted = image.clone();
        if self.drops_repeats && image.refused_run_path().is_some() {
            let mut seen = HashSet::new();
            wanted.run_paths.retain(|entry| seen.insert(entry.clone()));
        }
        if let Edit::Link(libraries) = edit {
            let folder = path.parent().map(String::from).unwrap_or_default();
            self.add_libraries(&mut wanted, &folder, libraries)?;
            wanted = self.with_run_paths(&wanted, path, &folder);
        }
        if wanted.name == image.name
            && wanted.needed == image.needed
            && wanted.run_paths == image.run_paths
        {
            return Ok(None);
        }
        let is_shared = self.uses[blob] > 1;
        let draft =
            if is_shared { staging.draft_from(blob) } else { staging.draft_in_place_of(blob) }?;
        binary::relink(slice, &wanted, draft.file(), start)?;
        Ok(Some(draft.path().into()))
    }

    fn add_libraries(&self, image: &mut Image, folder: &str, libraries: &[String]) -> Result<()> {
        for name in libraries {
            let is_system_library = image.os.is_system_library(name);
            if !is_system_library
                && (name.contains('/') || self.find(image, folder, name).is_none())
            {
                bail!(
                    "`layout.load` asks for `{name}`, \
                     which neither the package nor a run dependency has";
                    "give the library's file name, without a folder"
                );
            }
            let by_run_path = image.os == Os::Darwin && !is_system_library;
            if image.needed.iter().all(|needed| leaf(&needed.name) != leaf(name)) {
                let start = if by_run_path { "@rpath/" } else { "" };
                image.needed.push(Needed::plain(format!("{start}{name}")));
            }
        }
        Ok(())
    }

    /// Gives `image` with the run paths and names by which it finds all its libraries.
    fn with_run_paths(&self, image: &Image, path: &RelPath, folder: &str) -> Image {
        let mut wanted = image.clone();
        if self.subject.build_folder.is_some() {
            wanted.run_paths.clear();
            for entry in image
                .run_paths
                .iter()
                .filter_map(|entry| self.portable_run_path(image, folder, entry))
            {
                if !wanted.run_paths.contains(&entry) {
                    wanted.run_paths.push(entry);
                }
            }
        }
        // Such a name is not in the store, not a system library and not left to the run paths.
        let is_host_path = |name: &str| {
            !name.starts_with('@')
                && !name.starts_with(PLACEHOLDER)
                && !image.os.is_system_library(name)
        };

        if image.os == Os::Darwin && image.name.as_deref().is_some_and(is_host_path) {
            wanted.name = Some(format!("@rpath/{}", path.file_name()));
        }
        for library in &mut wanted.needed {
            let name = match (image.os, library.name.strip_prefix("@rpath/")) {
                (Os::Darwin, Some(name)) => name.into(),
                (Os::Darwin, None) if is_host_path(&library.name) => leaf(&library.name).into(),
                (Os::Linux, _)
                    if !library.name.contains('/')
                        && !image.os.is_system_library(&library.name) =>
                {
                    library.name.clone()
                }
                _ => continue,
            };
            if !wanted.run_paths.iter().any(|entry| self.leads_to(image, folder, entry, &name)) {
                let Some(entry) = self.find(image, folder, &name) else { continue };
                wanted.run_paths.push(entry);
            }
            if image.os == Os::Darwin {
                library.name = format!("@rpath/{name}");
            }
        }
        wanted
    }

    /// What a built file's run path becomes; `None` if it leads to something that users lack.
    fn portable_run_path(&self, image: &Image, folder: &str, entry: &str) -> Option<String> {
        let Some((prefix, rest)) = in_store(entry) else {
            let is_gone = self.subject.build_folder.is_some_and(|top| entry.starts_with(top));
            return (!is_gone && entry.starts_with(['/', '$', '@'])).then(|| entry.into());
        };
        if prefix == self.subject.node.prefix.as_str() {
            return self.tree.resolve(rest).map(|_| relative(image, folder, rest));
        }
        self.dependency(prefix).map(|_| entry.into())
    }

    fn dependency(&self, prefix: &str) -> Option<&Tree> {
        self.subject
            .dependencies
            .iter()
            .find(|other| other.record.prefix.as_str() == prefix)?
            .tree()
    }

    /// Whether the run path `entry`, of a file in `folder`, leads to the library `name`.
    fn leads_to(&self, image: &Image, folder: &str, entry: &str, name: &str) -> bool {
        let (tree, path) = match (image.after_origin(entry), in_store(entry)) {
            (Some(rest), _) => (Some(self.tree), format!("{folder}/{rest}")),
            (_, Some((prefix, rest))) if prefix == self.subject.node.prefix.as_str() => {
                (Some(self.tree), rest.into())
            }
            (_, Some((prefix, rest))) => (self.dependency(prefix), rest.into()),
            _ => return false,
        };
        tree.is_some_and(|tree| tree.resolve(&format!("{path}/{name}")).is_some())
    }

    /// The run path that leads to `name`: in the package itself, else in a dependency.
    fn find(&self, image: &Image, folder: &str, name: &str) -> Option<String> {
        let distance = |other: &&String| (*other != folder, other.len());
        if let Some(own) =
            self.folders.get(name).and_then(|folders| folders.iter().min_by_key(distance))
        {
            return Some(relative(image, folder, own));
        }
        self.subject.dependencies.iter().find_map(|other| {
            let record = other.record;
            let tree = other.tree()?;
            let linked =
                record.exports.search.get(LINK_PATH).into_iter().flatten().map(String::as_str);
            let found = linked
                .chain(["lib"])
                .find(|folder| tree.resolve(&format!("{folder}/{name}")).is_some())?;
            Some(format!("{PLACEHOLDER}/{}/{found}", record.prefix))
        })
    }
}

/// The prefix that `path` lies in, and the rest of it.
fn in_store(path: &str) -> Option<(&str, &str)> {
    let inside = path.strip_prefix(PLACEHOLDER)?.trim_start_matches('/');
    Some(inside.split_once('/').unwrap_or((inside, "")))
}

fn relative(image: &Image, from: &str, to: &str) -> String {
    let [from, to] = [from, to].map(|path| std::path::Path::new("/").join(path));
    match crate::paths::relative(&from, &to).as_str() {
        "." => image.origin().into(),
        way => format!("{}/{way}", image.origin()),
    }
}
