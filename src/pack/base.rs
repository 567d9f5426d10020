//! Reading the image that `--base` names: an OCI archive, such a folder, or one in a registry.

use std::io::Read;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Entry, Staging, Tree};
use serde_json::Value;

use super::destination::Place;
use super::layer::Layer;
use super::remote::Remote;
use super::system::{System, USUAL_PATH, architecture};
use crate::context::Context;
use crate::error::{Result, WithContext, bail};
use crate::model::{Platform, system_version};
use crate::{archive, words};

/// Far above any real index, manifest or configuration, and any real C library.
const MAX_JSON_BYTES: u64 = 1 << 22;
const MAX_LIBRARY_BYTES: u64 = 1 << 25;
const MAX_DESCRIPTORS: usize = 1000;
const HOW_TO_GET: &str = "`skopeo copy docker://IMAGE oci-archive:FILE` writes one";

pub struct Base {
    pub config: Value,
    pub layers: Vec<Layer>,
    pub system: System,
}

enum Layout<'a> {
    Folder(&'a Path),
    Archive(Tree, &'a Staging<'a>),
    Registry(Box<Remote<'a>>),
}

impl Base {
    pub fn open(
        context: &Context,
        place: &Place,
        platform: Platform,
        staging: &Staging,
    ) -> Result<Self> {
        let name = format!("the base `{place}`");
        let layout = || match place {
            Place::Registry(address) => {
                Ok(Layout::Registry(Remote::open(context, address)?.into()))
            }
            Place::Path(path) => match path.metadata() {
                Err(error) => {
                    bail!(
                        "{error}";
                        "name an OCI archive or folder, or `oci://HOST/REPOSITORY:TAG`"
                    )
                }
                Ok(found) if found.is_dir() => Ok(Layout::Folder(path)),
                Ok(_) => Ok(Layout::Archive(
                    archive::unpack(path, staging)?.unwrap_or_default(),
                    staging,
                )),
            },
        };
        let base = layout().and_then(|layout| Self::read(&layout, platform));
        let mut base = base.context(|| format!("cannot use {name}"))?;
        base.system.name = name;
        Ok(base)
    }

    fn read(layout: &Layout, platform: Platform) -> Result<Self> {
        let (manifest, config) = layout.image_for(platform)?;
        let mut base = Self { config, layers: Vec::new(), system: System::default() };
        let variables = base.config["config"]["Env"].as_array().into_iter().flatten();
        let path = variables.filter_map(Value::as_str).find_map(|line| line.strip_prefix("PATH="));
        base.system.search_path = path.unwrap_or(USUAL_PATH).into();
        for descriptor in manifest["layers"].as_array().into_iter().flatten() {
            let (digest, file) = layout.blob(descriptor)?;
            list(&file, &mut base.system)?;
            let size = fs_err::metadata(&file)?.len();
            let is_plain = !archive::decompress(fs_err::File::open(&file)?)?.1;
            let is_zstd = descriptor["mediaType"].as_str().is_some_and(|it| it.ends_with("zstd"));
            let compression = match (is_plain, is_zstd) {
                (true, _) => "",
                (_, true) => "+zstd",
                _ => "+gzip",
            };
            base.layers.push(Layer { file, digest, size, compression });
        }
        if base.config["rootfs"]["diff_ids"].as_array().map(Vec::len) != Some(base.layers.len()) {
            bail!("its configuration and its manifest list different layers"; "{HOW_TO_GET}");
        }
        Ok(base)
    }
}

impl Layout<'_> {
    fn file(&self, name: &str) -> Result<PathBuf> {
        let found = match self {
            Self::Folder(top) => Some(top.join(name)).filter(|path| path.is_file()),
            Self::Archive(tree, staging) => match tree.resolve(name) {
                Some((_, Entry::File(blob))) => staging.file_of(blob).ok(),
                _ => None,
            },
            Self::Registry(_) => None,
        };
        match found {
            Some(path) => Ok(path),
            None => bail!("it has no `{name}`, so it is no whole OCI image"; "{HOW_TO_GET}"),
        }
    }

    fn blob(&self, descriptor: &Value) -> Result<(Digest, PathBuf)> {
        let text = descriptor["digest"].as_str().and_then(|text| text.strip_prefix("sha256:"));
        let digest: Digest = text.context(|| "it names a file by no SHA-256")?.parse()?;
        if let Self::Registry(remote) = self {
            return Ok((digest, remote.file(&digest, descriptor)?));
        }
        let file = self.file(&format!("blobs/sha256/{digest}"))?;
        if Digest::of_file(&file)? != digest {
            bail!("its file {digest} has another hash"; "copy the image again");
        }
        Ok((digest, file))
    }

    /// The manifest and the configuration of its one image for `platform`.
    fn image_for(&self, platform: Platform) -> Result<(Value, Value)> {
        let listed = |index: &Value| index["manifests"].as_array().cloned().unwrap_or_default();
        let mut pending = match self {
            Self::Registry(remote) => listed(&remote.index),
            _ => listed(&read_json(&self.file("index.json")?)?),
        };
        let mut fitting = Vec::new();
        let mut others = Vec::new();
        let wanted = format!("linux/{}", architecture(platform));
        let platform_of = |value: &Value| {
            Some(format!("{}/{}", value["os"].as_str()?, value["architecture"].as_str()?))
        };
        for _ in 0..MAX_DESCRIPTORS {
            let Some(descriptor) = pending.pop() else { break };
            // An archive need not have the files of every platform that it lists.
            if let Some(other) = platform_of(&descriptor["platform"]).filter(|it| *it != wanted) {
                others.push(other);
                continue;
            }
            let manifest = read_json(&self.blob(&descriptor)?.1)?;
            pending.extend(listed(&manifest));
            if manifest["config"].is_object() {
                let config = read_json(&self.blob(&manifest["config"])?.1)?;
                match platform_of(&config) {
                    Some(found) if found == wanted => fitting.push((manifest, config)),
                    other => others.extend(other),
                }
            }
        }
        fitting.dedup();
        match (fitting.pop(), fitting.len()) {
            (Some(image), 0) => Ok(image),
            (Some(_), _) => {
                bail!("it has several images for {wanted}"; "copy out the one you mean")
            }
            (None, _) if others.is_empty() => bail!("it has no image"; "{HOW_TO_GET}"),
            (None, _) => bail!(
                "it is for {}, and the packages are for {platform}", words::quoted(others);
                "use a base for {wanted}, or another `--platform`"
            ),
        }
    }
}

fn read_json(file: &Path) -> Result<Value> {
    let mut bytes = Vec::new();
    fs_err::File::open(file)?.take(MAX_JSON_BYTES).read_to_end(&mut bytes)?;
    serde_json::from_slice(&bytes).context(|| "a description in it is no JSON")
}

/// Lays one layer's names over those of the layers below.
fn list(layer: &Path, system: &mut System) -> Result<()> {
    let (content, _) = archive::decompress(fs_err::File::open(layer)?)?;
    // Its whiteouts are only for the layers below.
    let mut added = Vec::new();
    for entry in tar::Archive::new(content).entries()? {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let path = path.trim_start_matches("./").trim_matches('/');
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if name == ".wh..wh..opq" {
            system.empty(folder);
        } else if name.starts_with(".wh.") {
            let removed = path.replacen(".wh.", "", 1);
            system.paths.remove(&removed);
            system.special.remove(&removed);
            system.empty(&removed);
        } else {
            let header = entry.header();
            let is_plain = header.entry_type().is_dir()
                && header.uid().is_ok_and(|owner| owner == 0)
                && header.mode().is_ok_and(|mode| mode & 0o7777 == 0o755);
            added.push((path.to_string(), is_plain));
            if name == "libc.so.6" || name.starts_with("libc-2.") {
                let mut bytes = Vec::new();
                entry.take(MAX_LIBRARY_BYTES).read_to_end(&mut bytes)?;
                system.glibc = newest_version_in(&bytes).or(system.glibc.take());
            }
        }
    }
    for (path, is_plain) in added {
        system.special.remove(&path);
        system.special.extend((!is_plain).then(|| path.clone()));
        system.paths.insert(path);
    }
    Ok(())
}

/// The newest of the symbol versions that a glibc defines.
fn newest_version_in(library: &[u8]) -> Option<String> {
    let version_at = |start: usize| {
        let rest = &library[start + "GLIBC_".len()..];
        let length = rest.iter().take_while(|byte| b"0123456789.".contains(byte)).count();
        String::from_utf8_lossy(&rest[..length]).into_owned()
    };
    let versions = memchr::memmem::find_iter(library, "GLIBC_2.").map(version_at);
    versions.max_by_key(|version| system_version(version))
}

#[test]
fn the_version_of_a_glibc_is_the_newest_that_it_names() {
    let names = b"\0GLIBC_2.2.5\0GLIBC_2.36\0GLIBC_2.4\0GLIBC_PRIVATE\0";
    assert_eq!(newest_version_in(names).as_deref(), Some("2.36"));
    assert_eq!(newest_version_in(b"musl"), None);
}

#[test]
fn a_whiteout_takes_all_that_lower_layers_have_below_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut system = System::default();
    let layers = [&["a/bin/one", "b/two", "c/three"][..], &[".wh.a", "b/new", "b/.wh..wh..opq"]];
    for names in layers {
        let path = folder.path().join("layer");
        let mut tar = tar::Builder::new(std::fs::File::create(&path).unwrap());
        for name in names {
            super::layer::append(&mut tar, name, 0o644, 0, std::io::empty()).unwrap();
        }
        tar.finish().unwrap();
        list(&path, &mut system).unwrap();
    }
    assert_eq!(Vec::from_iter(system.paths), ["b/new", "c/three"]);
}
