//! The OCI archive: which parts share a layer, and the files that describe the layers.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use mlstore_store::{Digest, Hasher, Staging, files};
use serde_json::{Value, json};

use super::base::Base;
use super::contents::Contents;
use super::layer::{self, Archive, Layer, Part};
use super::system::{HOME, TEMPORARY, USER, USUAL_PATH, architecture};
use crate::error::{Result, bail};
use crate::model::{Assignments, Platform};
use crate::parallel;

/// Docker takes 125. The rest is left for images that are built on this one.
const MAX_LAYERS: usize = 100;
const MEDIA_TYPE: &str = "application/vnd.oci.image";
pub const TAG: &str = "latest";

pub struct Image<'a> {
    pub contents: &'a Contents,
    /// If there is none, the contents have a system of their own.
    pub base: Option<Base>,
    pub command: &'a [String],
}

impl Image<'_> {
    pub fn write(self, staging: &Staging, output: impl Write) -> Result<()> {
        let Self { contents, base, command } = self;
        let scratch = staging.store().scratch()?;
        let (mut config, mut layers) = match base {
            Some(base) => (base.config, base.layers),
            None => (own_config(contents.platform), Vec::new()),
        };
        let groups = group(&contents.parts, MAX_LAYERS.saturating_sub(layers.len()))?;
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
        if !command.is_empty() {
            config["config"]["Cmd"] = json!(command);
            // The command would otherwise be only its arguments.
            config["config"].as_object_mut().map(|settings| settings.remove("Entrypoint"));
        }
        write_archive(&config, &layers, &contents.name, output)
    }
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

fn write_archive(config: &Value, layers: &[Layer], name: &str, output: impl Write) -> Result<()> {
    let blob_name = |digest: Digest| format!("blobs/sha256/{digest}");
    let descriptor = |kind: &str, digest: Digest, size: u64| {
        let media_type = format!("{MEDIA_TYPE}.{kind}");
        json!({ "mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size })
    };
    let of_text = |kind, text: &str| descriptor(kind, Digest::of(text), text.len() as u64);
    let of_layer = |layer: &Layer| {
        descriptor(&format!("layer.v1.tar{}", layer.compression), layer.digest, layer.size)
    };

    let config = config.to_string();
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"),
        "config": of_text("config.v1+json", &config),
        "layers": Vec::from_iter(layers.iter().map(of_layer)),
    });
    let manifest = manifest.to_string();
    let mut listed = of_text("manifest.v1+json", &manifest);
    listed["annotations"] = json!({
        "org.opencontainers.image.ref.name": TAG,
        "io.containerd.image.name": format!("docker.io/library/{name}:{TAG}"),
    });
    // Docker's classic image store reads this file, and not the index.
    let for_docker = json!([{
        "Config": blob_name(Digest::of(&config)),
        "RepoTags": [format!("{name}:{TAG}")],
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
    use mlstore_store::{Blob, Entry, Mark, Tree};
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
