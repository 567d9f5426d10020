//! Putting into a wheel the libraries that it needs, as auditwheel and delocate do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mlstore_store::relocate::PLACEHOLDER;
use mlstore_store::{Blob, Entry, RelPath, Staging, Tree};

use crate::audit::{DESKTOP, GPU_DRIVER, MANYLINUX};
use crate::binary::{self, Image, Kind, Symbols, leaf};
use crate::error::{Result, WithContext, bail};
use crate::model::{Os, system_version};
use crate::paths::relative;

/// The newest version of each kind that manylinux promises on a system with glibc 2.28.
const PROMISED_VERSIONS: [(&str, &str); 5] = [
    ("GLIBCXX_", "3.4.24"),
    ("CXXABI_", "1.3.11"),
    ("GCC_", "7.0.0"),
    ("ZLIB_", "1.2.9"),
    ("LIBATOMIC_", "1.2"),
];

pub struct Vendor<'a> {
    pub os: Os,
    /// The files of the packages that the wheel runs with, nearest first, but for other wheels.
    pub packages: &'a [Tree],
    /// The wheel's folder for the libraries.
    pub folder: String,
    pub staging: &'a Staging<'a>,
}

/// A program or library, and the libraries of the system's of which it needs too new a version.
struct Binary {
    image: Image,
    beyond_system: Vec<String>,
}

impl Vendor<'_> {
    /// Returns whether the wheel has any compiled code.
    pub fn add_to(&self, wheel: &mut Tree) -> Result<bool> {
        let mut binaries = Vec::new();
        for (path, blob) in wheel.files() {
            binaries.extend(self.read(blob)?.map(|binary| (path.clone(), *blob, binary)));
        }
        let own = BTreeSet::from_iter(wheel.files().map(|(path, _)| path.file_name().to_string()));
        // The name that a library is needed by → the name that it gets.
        let mut taken = BTreeMap::new();
        let mut next = 0;
        while let Some((_, _, Binary { image, beyond_system })) = binaries.get(next) {
            let is_promised = |name: &&str| {
                let mut listed = MANYLINUX.iter().chain(&DESKTOP).chain(&GPU_DRIVER);
                self.os.is_system_library(name)
                    || listed.any(|other| other == name)
                        && !beyond_system.iter().any(|it| it == name)
            };
            let needed =
                image.needed.iter().map(|it| it.name.as_str()).filter(|it| !is_promised(it));
            for name in Vec::from_iter(needed.map(|name| leaf(name).to_string())) {
                // What no package has is another wheel's, as the audit has seen to.
                let found =
                    self.find(&name).filter(|_| !own.contains(&name) && !taken.contains_key(&name));
                let Some(blob) = found else { continue };
                // Another wheel's copy of the same name must not serve in its place.
                let (stem, endings) = name.split_once('.').unwrap_or((&name, ""));
                let unique = format!("{stem}-{}.{endings}", &blob.digest.short()[..8]);
                let binary = self.read(&blob)?.context(|| format!("`{name}` is no library"))?;
                binaries.push((format!("{}/{unique}", self.folder).parse()?, blob, binary));
                taken.insert(name, unique);
            }
            next += 1;
        }
        for (path, blob, Binary { image, .. }) in &binaries {
            let edited = self.relink(path, blob, image, &taken).context(|| format!("`{path}`"))?;
            wheel.insert(path.clone(), Entry::File(edited))?;
        }
        Ok(!binaries.is_empty())
    }

    fn read(&self, blob: &Blob) -> Result<Option<Binary>> {
        let file = self.staging.file_of(blob)?;
        if !binary::is_image(&binary::magic(&file)?) {
            return Ok(None);
        }
        let data = binary::map(&file)?;
        let is_loaded = |image: &Image| image.os == self.os && image.kind != Kind::Other;
        let Some(image) = Image::parse(&data).ok().filter(is_loaded) else { return Ok(None) };
        let is_too_new = |(_, version): &(&str, &str)| {
            PROMISED_VERSIONS.iter().any(|(start, newest)| {
                version
                    .strip_prefix(start)
                    .is_some_and(|it| system_version(it) > system_version(newest))
            })
        };
        let versions = Symbols::parse(&data)?.needed_versions();
        let beyond_system = versions.into_iter().filter(is_too_new).map(|it| it.0.into()).collect();
        Ok(Some(Binary { image, beyond_system }))
    }

    fn find(&self, name: &str) -> Option<Blob> {
        self.packages.iter().find_map(|tree| {
            let mut paths =
                tree.iter().map(|(path, _)| path).filter(|path| path.file_name() == name);
            let usual = tree.resolve(&format!("lib/{name}"));
            match usual.or_else(|| paths.find_map(|path| tree.resolve(path.as_str())))? {
                (_, Entry::File(blob)) => Some(*blob),
                _ => None,
            }
        })
    }

    fn relink(
        &self,
        path: &RelPath,
        blob: &Blob,
        image: &Image,
        taken: &BTreeMap<String, String>,
    ) -> Result<Blob> {
        let mut wanted = image.clone();
        let is_taken = path.below(&self.folder).is_some();
        wanted.run_paths.retain(|entry| !is_taken && !entry.starts_with(PLACEHOLDER));
        let start = if self.os == Os::Darwin { "@rpath/" } else { "" };
        if is_taken {
            wanted.name = wanted.name.map(|_| format!("{start}{}", path.file_name()));
        }
        for library in &mut wanted.needed {
            library.name = taken
                .get(leaf(&library.name))
                .map_or(library.name.clone(), |it| format!("{start}{it}"));
        }
        if wanted.needed != image.needed {
            let installed = match Vec::from_iter(path.as_str().splitn(3, '/'))[..] {
                [top, "platlib" | "purelib", rest] if top.ends_with(".data") => rest,
                [top, _, _] if top.ends_with(".data") => bail!(
                    "it needs libraries, and is installed apart from the wheel's packages";
                    "put it in a package, and start it from an entry point"
                ),
                _ => path.as_str(),
            };
            let own = Path::new("/").join(installed).with_file_name("");
            let origin = if self.os == Os::Darwin { "@loader_path" } else { "$ORIGIN" };
            let entry = format!("{origin}/{}", relative(&own, &Path::new("/").join(&self.folder)));
            wanted.run_paths.retain(|other| *other != entry);
            wanted.run_paths.insert(0, entry);
        } else if wanted.name == image.name && wanted.run_paths == image.run_paths {
            return Ok(*blob);
        }
        let draft = self.staging.draft_from(blob)?;
        binary::relink(&binary::map(&self.staging.file_of(blob)?)?, &wanted, draft.file(), 0)?;
        Ok(self.staging.add_draft(draft, blob.executable)?)
    }
}
