//! Finds a file's libraries by the rules of glibc's loader, or of dyld.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use memmap2::Mmap;

use super::system;
use crate::binary::{self, Image, Import, Kind, Needed, Symbols, leaf};
use crate::error::{Result, WithContext, bail};
use crate::model::{Arch, Os, Platform};
use crate::parallel::locked;

/// Which of the examining machine's libraries count as there.
#[derive(Clone, Copy, PartialEq)]
pub enum System {
    All,
    /// Only what every machine of the platform has, so that the verdict holds for teammates too.
    Bare,
    /// That, and what a wheel may count on.
    Manylinux,
}

#[derive(Clone)]
pub struct Search {
    /// Where the files are to run.
    pub platform: Platform,
    /// Where they are examined.
    pub machine: Platform,
    pub system: System,
    /// The loader's variable, and macOS's fallback one.
    pub library_path: Vec<PathBuf>,
    pub fallback_path: Vec<PathBuf>,
    /// The names of more libraries that the system has. What they need in turn is its affair.
    pub also_present: HashSet<String>,
}

impl Search {
    /// With no variable of the loader's set.
    pub fn new(platform: Platform, machine: Platform, system: System) -> Self {
        Self {
            platform,
            machine,
            system,
            library_path: Vec::new(),
            fallback_path: Vec::new(),
            also_present: HashSet::new(),
        }
    }

    /// Whether the verdict is about the examining machine alone.
    pub fn is_for_this_machine(&self) -> bool {
        self.platform == self.machine && self.system == System::All
    }
}

/// A file, or the slice of it that is for the wanted platform.
pub struct Loaded {
    map: Mmap,
    pub slice: Range<usize>,
    pub image: Image,
    /// The imports that its own libraries leave open.
    pub open_imports: OnceLock<Result<Vec<Import>>>,
}

impl Loaded {
    pub fn data(&self) -> &[u8] {
        &self.map[self.slice.clone()]
    }

    pub fn symbols(&self) -> Result<Symbols<'_>> {
        Symbols::parse(self.data())
    }
}

pub struct Member {
    pub path: PathBuf,
    pub file: Arc<Loaded>,
    loaded_by: Option<usize>,
    /// For each needed library, its place in the scope. `None` if it is missing or the system's.
    pub links: Vec<Option<usize>>,
}

impl Member {
    /// Each library that the file needs, with its entry in `links`.
    pub fn libraries(&self) -> impl Iterator<Item = (&Needed, Option<usize>)> {
        self.file.image.needed.iter().zip(self.links.iter().copied())
    }
}

pub struct Missing {
    pub wanted_by: usize,
    pub name: String,
    pub tried: Vec<PathBuf>,
}

/// A file and all that is loaded with it, in the loader's order.
#[derive(Default)]
pub struct Scope {
    pub members: Vec<Member>,
    pub missing: Vec<Missing>,
    /// A system library is among them whose symbols cannot be read here.
    pub has_opaque: bool,
}

impl Scope {
    /// Adds `file` unless it is a member already, and gives its index among the members.
    fn add(&mut self, path: PathBuf, file: Arc<Loaded>, loaded_by: usize) -> usize {
        let known = self.members.iter().position(|member| Arc::ptr_eq(&member.file, &file));
        known.unwrap_or_else(|| {
            self.members.push(Member { path, file, loaded_by: Some(loaded_by), links: Vec::new() });
            self.members.len() - 1
        })
    }
}

enum Found {
    File(PathBuf, Arc<Loaded>),
    /// The system has the library, but its symbols cannot be read on this machine.
    Opaque,
    /// The library is at none of these paths.
    Nowhere(Vec<PathBuf>),
}

/// A device, and a file on it.
type Inode = (u64, u64);

pub struct Loader {
    pub search: Search,
    files: Mutex<HashMap<Inode, Result<Arc<Loaded>>>>,
}

impl Loader {
    pub fn new(search: Search) -> Self {
        Self { search, files: Mutex::default() }
    }

    pub fn fits(&self, image: &Image) -> bool {
        (image.os, image.arch) == (self.search.platform.os, Some(self.search.platform.arch))
    }

    pub fn open(&self, path: &Path) -> Result<Arc<Loaded>> {
        let found = std::fs::metadata(path)?;
        if !found.is_file() {
            bail!("it is no file");
        } else if let Some(known) = locked(&self.files).get(&(found.dev(), found.ino())) {
            return known.clone();
        }
        let read = || {
            // Only `doctor` examines files that a user may have edited, and tried to load.
            let is_risky =
                self.search.machine.os == Os::Darwin && self.search.system == System::All;
            let map = if is_risky { binary::read(path) } else { binary::map(path) }?;
            let slices = binary::slices(&map)?.into_iter().map(|(start, slice)| {
                Ok((start as usize..start as usize + slice.len(), Image::parse(slice)?))
            });
            let best = slices.min_by_key(|slice: &Result<(_, Image)>| {
                slice.as_ref().map_or(1, |(_, image)| if self.fits(image) { 0 } else { 2 })
            });
            let (slice, image) = best.context(|| "it has no code")??;
            Ok(Arc::new(Loaded { map, slice, image, open_imports: OnceLock::new() }))
        };
        let outcome = read();
        locked(&self.files).entry((found.dev(), found.ino())).or_insert(outcome).clone()
    }

    /// Fails if a file could not be read for lack of memory, and so was taken to be missing.
    pub fn check_memory(&self) -> Result<()> {
        let files = locked(&self.files);
        let mut errors = files.values().filter_map(|outcome| outcome.as_ref().err());
        errors.find(|error| error.is_out_of_memory()).cloned().map_or(Ok(()), Err)
    }

    /// `preloaded` gives the library of a name that the process has before it loads this file.
    pub fn load(
        &self,
        path: &Path,
        file: Arc<Loaded>,
        preloaded: &dyn Fn(&str) -> Option<PathBuf>,
    ) -> Scope {
        let mut scope = Scope {
            members: vec![Member { path: path.into(), file, loaded_by: None, links: Vec::new() }],
            ..Scope::default()
        };
        let mut by_name: HashMap<String, usize> =
            scope.members[0].file.image.name.iter().map(|name| (name.clone(), 0)).collect();
        let mut next = 0;
        while let Some(file) = scope.members.get(next).map(|member| member.file.clone()) {
            for library in &file.image.needed {
                let name = &library.name;
                let link = by_name.get(name).copied().or_else(|| {
                    let (path, file) = self.locate(&mut scope, next, library, preloaded)?;
                    let at = scope.add(path, file.clone(), next);
                    // A name such as `@loader_path/a` means another file to each library.
                    let names = [name].into_iter().chain(&file.image.name);
                    let names = names.filter(|name| !name.contains("_path/"));
                    by_name.extend(names.map(|name| (name.clone(), at)));
                    Some(at)
                });
                scope.members[next].links.push(link);
            }
            next += 1;
        }
        scope
    }

    /// Gives the file of a needed library. If there is none to read, `scope` notes why.
    fn locate(
        &self,
        scope: &mut Scope,
        wanted_by: usize,
        library: &Needed,
        preloaded: &dyn Fn(&str) -> Option<PathBuf>,
    ) -> Option<(PathBuf, Arc<Loaded>)> {
        match self.find(scope, wanted_by, &library.name) {
            Found::File(path, file) => return Some((path, file)),
            Found::Opaque => scope.has_opaque = true,
            Found::Nowhere(tried) => {
                if let Some(path) = preloaded(leaf(&library.name))
                    && let Ok(file) = self.open(&path)
                {
                    return Some((path, file));
                } else if !library.weak {
                    scope.missing.push(Missing { wanted_by, name: library.name.clone(), tried });
                }
            }
        }
        None
    }

    fn find(&self, scope: &Scope, wanted_by: usize, name: &str) -> Found {
        let Search { platform, system, .. } = &self.search;
        let member = &scope.members[wanted_by];
        let is_system_library = platform.os.is_system_library(name)
            || *system != System::Bare
                && platform.os == Os::Linux
                && system::MANYLINUX.contains(&name);
        let mut tried = self.candidates(scope, wanted_by, name);
        let is_native = *platform == self.search.machine && platform.os == Os::Linux;
        // Another machine may have an older processor, or a glibc from before these folders.
        if is_native && *system == System::All && !name.contains('/') {
            tried = tried.into_iter().flat_map(system::with_hwcaps).collect();
        }
        let on_host = is_native
            && member.file.image.searches_system
            && !name.contains('/')
            && (is_system_library || *system == System::All);
        let host_paths = if on_host { system::host_candidates(name) } else { Vec::new() };
        for path in tried.iter().cloned().chain(host_paths) {
            match self.open(&path) {
                Ok(file) if self.fits(&file.image) && file.image.kind == Kind::Library => {
                    return Found::File(path, file);
                }
                // macOS keeps its own libraries in one shared cache, and on no disk.
                _ if platform.os == Os::Darwin
                    && path.parent() == Some(Path::new("/usr/lib"))
                    && system::has_library_named(Os::Darwin, leaf(name)) =>
                {
                    return Found::Opaque;
                }
                _ if platform.os == Os::Darwin
                    && path.starts_with("/usr/lib/swift")
                    && leaf(name).starts_with("libswift") =>
                {
                    return Found::Opaque;
                }
                _ => {}
            }
        }
        tried.dedup();
        let is_desktop = *system == System::Manylinux && system::DESKTOP.contains(&name);
        // The driver is the machine's own, and its version is checked before a package is used.
        let is_driver = platform.os == Os::Linux && system::GPU_DRIVER.contains(&name);
        let is_present = is_driver || is_desktop || self.search.also_present.contains(name);
        if is_present || is_system_library && !(is_native && *system == System::All) {
            Found::Opaque
        } else {
            Found::Nowhere(tried)
        }
    }

    /// What `path` may be once glibc has replaced `$LIB` and `$PLATFORM`.
    fn spellings(&self, path: &str) -> Vec<String> {
        let platform = self.search.platform;
        if platform.os != Os::Linux || !path.contains('$') {
            return vec![path.into()];
        }
        let processor = if platform.arch == Arch::X86_64 { "x86_64" } else { "aarch64" };
        let is_this_machine = self.search.is_for_this_machine();
        let replace = |path: &str, token: &str, value: &str| {
            let path = path.replace(&format!("${{{token}}}"), value);
            let is_token = |part: &str| part.strip_prefix('$') == Some(token);
            let parts = path.split('/').map(|part| if is_token(part) { value } else { part });
            parts.collect::<Vec<_>>().join("/")
        };
        let path = replace(path, "PLATFORM", processor);
        let folders = system::values_of_lib(processor, is_this_machine);
        let mut all: Vec<_> = folders.iter().map(|folder| replace(&path, "LIB", folder)).collect();
        all.dedup();
        all
    }

    fn candidates(&self, scope: &Scope, wanted_by: usize, name: &str) -> Vec<PathBuf> {
        let member = &scope.members[wanted_by];
        let run_paths = |member: &Member| {
            member
                .file
                .image
                .run_paths
                .iter()
                .flat_map(|path| self.spellings(path))
                .filter_map(|path| expand(scope, member, &path))
                .collect::<Vec<_>>()
        };
        let chain =
            std::iter::successors(Some(member), |member| Some(&scope.members[member.loaded_by?]));
        let inherited =
            chain.filter(|member| member.file.image.passes_run_paths_on).flat_map(run_paths);
        let within = |folders: &[PathBuf]| {
            folders.iter().map(|folder| folder.join(leaf(name))).collect::<Vec<_>>()
        };
        let variable = within(&self.search.library_path);
        match (member.file.image.os, name.strip_prefix("@rpath/")) {
            (Os::Linux, _) if name.contains('/') => {
                self.spellings(name).iter().filter_map(|name| expand(scope, member, name)).collect()
            }
            (Os::Linux, _) if member.file.image.passes_run_paths_on => {
                [within(&inherited.collect::<Vec<_>>()), variable].concat()
            }
            (Os::Linux, _) => [variable, within(&run_paths(member))].concat(),
            (Os::Darwin, Some(rest)) => [
                variable,
                inherited.map(|folder| folder.join(rest)).collect(),
                within(&self.search.fallback_path),
            ]
            .concat(),
            (Os::Darwin, None) => [
                variable,
                expand(scope, member, name).into_iter().collect(),
                within(&self.search.fallback_path),
            ]
            .concat(),
        }
    }
}

/// `None` for a path that starts from the current folder, or from a program that is not known.
fn expand(scope: &Scope, member: &Member, path: &str) -> Option<PathBuf> {
    let image = &member.file.image;
    let program = &scope.members[0];
    let (base, rest) = match (image.after_origin(path), path.strip_prefix("@executable_path")) {
        (Some(rest), _) => (member, rest),
        (_, Some(rest)) if program.file.image.kind == Kind::Program => (program, rest),
        _ => return path.starts_with('/').then(|| path.into()),
    };
    // glibc takes a library's folder from the name that it was found under; dyld follows links.
    let follows = image.os == Os::Darwin || base.file.image.kind == Kind::Program;
    let file = if follows { std::fs::canonicalize(&base.path).ok()? } else { base.path.clone() };
    Some(file.parent()?.join(rest.trim_start_matches('/')))
}
