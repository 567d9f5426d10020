//! The OCI archive: which parts share a layer, and the files that describe the layers.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use mlstore_store::{Digest, Entry, Hasher, Scratch, Staging, Tree, files};
use serde_json::{Value, json};

use super::base::Base;
use super::contents::Contents;
use super::destination::ImageName;
use super::layer::{self, Archive, Layer, Part};
use super::system::{HOME, TEMPORARY, USER, USUAL_PATH, architecture};
use crate::error::{Result, bail};
use crate::model::{Assignments, Platform};
use crate::{parallel, project};

/// Docker takes 125. The rest is left for images that are built on this one.
const MAX_LAYERS: usize = 100;
const MEDIA_TYPE: &str = "application/vnd.oci.image";
/// A file or package of the project's that is larger gets a layer of its own.
const LARGE_BYTES: u64 = 1 << 20;

pub struct Image<'a> {
    pub contents: &'a Contents,
    /// If there is none, the contents have a system of their own.
    pub base: Option<Base>,
    /// The project's, with the command of the command line.
    pub settings: &'a project::Image,
}

/// An image that is ready to be written or sent.
pub struct Finished {
    pub manifest: String,
    pub config: String,
    pub layers: Vec<Layer>,
    /// It holds the new layers.
    _scratch: Scratch,
}

impl Image<'_> {
    pub fn finish(self, staging: &Staging) -> Result<Finished> {
        let Self { contents, base, settings } = self;
        let scratch = staging.store().scratch()?;
        let (mut config, mut layers) = match base {
            Some(base) => (base.config, base.layers),
            None => (own_config(contents.platform), Vec::new()),
        };
        let parts = with_large_files_apart(&contents.parts)?;
        let groups = group(&parts, MAX_LAYERS.saturating_sub(layers.len()))?;
        let numbered = Vec::from_iter(groups.iter().enumerate());
        let made = parallel::map(&numbered, parallel::cores(), |(number, parts)| {
            write_layer(parts, contents, staging, &scratch.path().join(number.to_string()))
        })?;
        // Where there is a history, it must have a step for each layer.
        let has_history = config["history"].is_array();
        for ((layer, unpacked), parts) in made.into_iter().zip(&groups) {
            layers.push(layer);
            push(&mut config["rootfs"]["diff_ids"], json!(format!("sha256:{unpacked}")));
            if has_history {
                let names = Vec::from_iter(parts.iter().map(|part| part.name.as_str()));
                let step = json!({ "created_by": format!("mlstore pack {}", names.join(" ")) });
                push(&mut config["history"], step);
            }
        }
        if !config["config"].is_object() {
            config["config"] = json!({});
        }
        config["config"]["Env"] = json!(variables(&config["config"]["Env"], contents));
        if let Some(folder) = &contents.working_folder {
            config["config"]["WorkingDir"] = json!(folder);
        }
        apply(settings, &mut config["config"])?;
        let config = config.to_string();
        let of_layer = |layer: &Layer| {
            descriptor(&format!("layer.v1.tar{}", layer.compression), layer.digest, layer.size)
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"),
            "config": descriptor("config.v1+json", Digest::of(&config), config.len() as u64),
            "layers": Vec::from_iter(layers.iter().map(of_layer)),
        });
        Ok(Finished { manifest: manifest.to_string(), config, layers, _scratch: scratch })
    }
}

fn apply(settings: &project::Image, config: &mut Value) -> Result<()> {
    // With a base's entry point, a command would be only its arguments; and the other way round.
    if !settings.command.is_empty() || !settings.entrypoint.is_empty() {
        for (key, words) in [("Cmd", &settings.command), ("Entrypoint", &settings.entrypoint)] {
            config.as_object_mut().map(|all| all.remove(key));
            if !words.is_empty() {
                config[key] = json!(words);
            }
        }
    }
    if let Some(user) = &settings.user {
        config["User"] = json!(user.to_string());
    }
    let ports = settings.exposed_ports()?.into_iter().map(|port| ("ExposedPorts", port, json!({})));
    let labels = settings.labels.iter().map(|(name, text)| ("Labels", name.clone(), json!(text)));
    for (table, key, value) in ports.chain(labels) {
        if !config[table].is_object() {
            config[table] = json!({});
        }
        config[table][key] = value;
    }
    Ok(())
}

fn descriptor(kind: &str, digest: Digest, size: u64) -> Value {
    let media_type = format!("{MEDIA_TYPE}.{kind}");
    json!({ "mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size })
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().into_iter().for_each(|list| list.push(item.clone()));
}

fn own_config(platform: Platform) -> Value {
    let variables = [format!("HOME=/{HOME}"), "SSL_CERT_FILE=/etc/ssl/cert.pem".into()];
    json!({
        "architecture": architecture(platform),
        "os": "linux",
        "config": {
            "User": format!("{USER}:{USER}"),
            "WorkingDir": format!("/{HOME}"),
            "Env": variables,
        },
        "rootfs": { "type": "layers", "diff_ids": [] },
        "history": [],
    })
}

/// The environment's variables, laid over those that the image `had`.
fn variables(had: &Value, contents: &Contents) -> Vec<String> {
    let lines = had.as_array().into_iter().flatten().filter_map(Value::as_str);
    let pairs = [("PATH", USUAL_PATH)].into_iter().chain(lines.filter_map(|it| it.split_once('=')));
    let mut all: Assignments = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    all.extend(contents.variables.over(|name| all.get(name).cloned()));
    all.iter().map(|(name, value)| format!("{name}={}", value.display())).collect()
}

/// An edit to the project's code must not change the layer that has its model.
fn with_large_files_apart(parts: &[Part]) -> Result<Vec<Part>> {
    let mut all = Vec::new();
    for part in parts {
        let mut rest = part.clone();
        for (path, blob) in part.tree.files().filter(|it| part.is_own && it.1.size > LARGE_BYTES) {
            let mut tree = Tree::default();
            tree.insert(path.clone(), Entry::File(*blob))?;
            rest.tree.remove(path);
            all.push(Part {
                name: path.to_string(),
                place: part.place.clone(),
                tree,
                is_own: false,
            });
        }
        rest.is_own &= rest.tree.size() <= LARGE_BYTES;
        all.push(rest);
    }
    Ok(all)
}

/// A layer for each part: the system, the packages from large to small, then the project's own.
/// Where that would be more than `room`, the smallest packages share one.
fn group(parts: &[Part], room: usize) -> Result<Vec<Vec<&Part>>> {
    let (own, mut packages): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.is_own);
    packages.sort_by_cached_key(|part| {
        (!part.place.is_empty(), Reverse(part.tree.size()), part.name.clone())
    });
    let Some(alone) = room.checked_sub(2) else {
        bail!("the base has too many layers to take more"; "flatten it, or use another");
    };
    let smallest = packages.split_off(alone.min(packages.len()));
    let groups = packages.into_iter().map(|part| vec![part]).chain([smallest, own]);
    Ok(groups.filter(|parts| !parts.is_empty()).collect())
}

/// Also returns the hash of the layer before compression.
fn write_layer(
    parts: &[&Part],
    contents: &Contents,
    staging: &Staging,
    file: &Path,
) -> Result<(Layer, Digest)> {
    let output = BufWriter::new(files::writable().open(file)?);
    let compressed = GzEncoder::new(Hashing::new(output), flate2::Compression::default());
    let unpacked = BufWriter::with_capacity(1 << 16, Hashing::new(compressed));
    let mut archive = Archive::new(unpacked, staging, &contents.store, true);
    for part in parts {
        archive.add(&part.place, &part.tree)?;
        if part.place.is_empty() {
            archive.add_folder(TEMPORARY, 0o1777, 0)?;
            archive.add_folder("home", 0o755, 0)?;
            archive.add_folder(HOME, 0o700, USER)?;
        }
    }
    let unpacked = archive.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    let mut stored = unpacked.output.finish()?;
    stored.flush()?;
    let size = fs_err::metadata(file)?.len();
    let digest = stored.hasher.finish();
    Ok((Layer { file: file.into(), digest, size, compression: "+gzip" }, unpacked.hasher.finish()))
}

struct Hashing<W> {
    output: W,
    hasher: Hasher,
}

impl<W> Hashing<W> {
    fn new(output: W) -> Self {
        Self { output, hasher: Hasher::default() }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.output.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub fn write_archive(image: &Finished, name: &ImageName, output: impl Write) -> Result<()> {
    let (manifest, config, layers) = (image.manifest.clone(), image.config.clone(), &image.layers);
    let blob_name = |digest: Digest| format!("blobs/sha256/{digest}");
    let mut listed = descriptor("manifest.v1+json", Digest::of(&manifest), manifest.len() as u64);
    listed["annotations"] = json!({
        "org.opencontainers.image.ref.name": name.tag,
        "io.containerd.image.name": name.whole,
    });
    // Docker's classic image store reads this file, and not the index.
    let for_docker = json!([{
        "Config": blob_name(Digest::of(&config)),
        "RepoTags": [name.to_string()],
        "Layers": Vec::from_iter(layers.iter().map(|layer| blob_name(layer.digest))),
    }]);
    let texts = [
        ("oci-layout".into(), json!({ "imageLayoutVersion": "1.0.0" }).to_string()),
        ("index.json".into(), json!({ "schemaVersion": 2, "manifests": [listed] }).to_string()),
        ("manifest.json".into(), for_docker.to_string()),
        (blob_name(Digest::of(&manifest)), manifest),
        (blob_name(Digest::of(&config)), config),
    ];

    let mut tar = tar::Builder::new(output);
    // Without these, skopeo tries to give the folders to root, and fails for any other user.
    for name in ["blobs/", "blobs/sha256/"] {
        layer::append_folder(&mut tar, name)?;
    }
    for (name, text) in texts {
        layer::append(&mut tar, &name, 0o644, text.len() as u64, text.as_bytes())?;
    }
    let mut seen = std::collections::HashSet::new();
    for Layer { file, digest, size, .. } in layers.iter().filter(|it| seen.insert(it.digest)) {
        layer::append(&mut tar, &blob_name(*digest), 0o644, *size, fs_err::File::open(file)?)?;
    }
    Ok(tar.into_inner()?.flush()?)
}

#[test]
fn the_smallest_packages_share_a_layer_where_there_are_too_many() {
    use mlstore_store::{Blob, Mark};
    let part = |(name, size): (&str, u64)| {
        let blob = Blob { digest: Digest::of(name), size, executable: false, mark: Mark::Plain };
        let mut tree = Tree::default();
        tree.insert("file".parse().unwrap(), Entry::File(blob)).unwrap();
        let place = if name == "system" { "" } else { name };
        Part { name: name.into(), place: place.into(), tree, is_own: name == "own" }
    };
    let parts = [("own", 9), ("a", 1), ("b", 3), ("system", 1), ("c", 2)].map(part);
    let names = |room| {
        let of_group = |parts: Vec<&Part>| String::from_iter(parts.iter().map(|it| &*it.name));
        Vec::from_iter(group(&parts, room).unwrap().into_iter().map(of_group))
    };
    assert_eq!(names(100), ["system", "b", "c", "a", "own"]);
    assert_eq!(names(4), ["system", "b", "ca", "own"]);
    assert!(group(&parts, 1).is_err());
}
