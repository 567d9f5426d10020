//! A conda channel of packages that a test makes for itself.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use serde_json::{Value, json};

use super::{Server, Site, sha256, tar_of};

const SUBDIRS: [&str; 5] = ["noarch", "linux-64", "linux-aarch64", "osx-64", "osx-arm64"];
const TAR_FILE: u8 = b'0';
const TAR_SYMLINK: u8 = b'2';

/// By default a `.conda` file with `info/paths.json`, for every platform.
#[derive(Clone)]
pub struct CondaPackage {
    /// `info/index.json`, which is also the start of its entry in `repodata.json`.
    index: Value,
    /// As `tar_of` takes them.
    entries: Vec<(u8, String, String)>,
    /// The entries of `info/paths.json`.
    paths: Vec<Value>,
    has_paths_json: bool,
    is_tar_bz2: bool,
}

impl CondaPackage {
    pub fn new(name: &str, version: &str) -> Self {
        let index = json!({
            "build": "0",
            "build_number": 0,
            "depends": [],
            "name": name,
            "subdir": "noarch",
            "version": version,
        });
        Self {
            index,
            entries: Vec::new(),
            paths: Vec::new(),
            has_paths_json: true,
            is_tar_bz2: false,
        }
    }

    /// Sets a field of `info/index.json`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.index[field] = value.into();
        self
    }

    pub fn subdir(self, subdir: &str) -> Self {
        self.with("subdir", subdir)
    }

    pub fn build_number(self, number: u32) -> Self {
        self.with("build_number", number).with("build", number.to_string())
    }

    pub fn depends(self, specs: &[&str]) -> Self {
        self.with("depends", specs)
    }

    pub fn licence(self, licence: &str) -> Self {
        self.with("license", licence)
    }

    /// `info/paths.json` has each file's size, without which micromamba refuses the package.
    pub fn with_sizes(mut self) -> Self {
        for listed in &mut self.paths {
            let entry = self.entries.iter().find(|(_, path, _)| listed["_path"] == *path);
            listed["size_in_bytes"] = entry.unwrap().2.len().into();
        }
        self
    }

    pub fn tar_bz2(self) -> Self {
        Self { is_tar_bz2: true, ..self }
    }

    /// A text that starts with `#!` becomes a program.
    pub fn file(self, path: &str, text: &str) -> Self {
        self.entry(TAR_FILE, path, text, json!({"_path": path, "path_type": "hardlink"}))
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.entry(TAR_SYMLINK, path, target, json!({"_path": path, "path_type": "softlink"}))
    }

    /// A file in which `placeholder` stands for the prefix. `mode` is `text` or `binary`.
    pub fn relocated_file(self, path: &str, text: &str, mode: &str, placeholder: &str) -> Self {
        let listed = json!({
            "_path": path,
            "file_mode": mode,
            "path_type": "hardlink",
            "prefix_placeholder": placeholder,
        });
        self.entry(TAR_FILE, path, text, listed)
    }

    /// As old packages have it: this `info/has_prefix`, and no `info/paths.json`.
    pub fn has_prefix(self, text: &str) -> Self {
        Self { has_paths_json: false, ..self }.info("has_prefix", text)
    }

    /// Each entry point is `name = module:function`.
    pub fn noarch_python(self, entry_points: &[&str]) -> Self {
        let link = json!({
            "noarch": {"entry_points": entry_points, "type": "python"},
            "package_metadata_version": 1,
        });
        self.with("noarch", "python").info("link.json", &link.to_string())
    }

    fn entry(mut self, kind: u8, path: &str, text: &str, listed: Value) -> Self {
        self.entries.push((kind, path.into(), text.into()));
        self.paths.push(listed);
        self
    }

    fn info(mut self, name: &str, text: &str) -> Self {
        self.entries.push((TAR_FILE, format!("info/{name}"), text.into()));
        self
    }

    fn field(&self, name: &str) -> &str {
        self.index[name].as_str().unwrap()
    }

    fn stem(&self) -> String {
        ["name", "version", "build"].map(|name| self.field(name)).join("-")
    }

    fn file_name(&self) -> String {
        format!("{}.{}", self.stem(), if self.is_tar_bz2 { "tar.bz2" } else { "conda" })
    }

    /// Where a `Channel` puts it, in the site's working folder.
    pub fn path(&self) -> String {
        format!("channel/conda-forge/{}/{}", self.field("subdir"), self.file_name())
    }

    /// The same bytes each time.
    pub fn archive(&self) -> Vec<u8> {
        let mut whole = self.clone().info("index.json", &self.index.to_string());
        if self.has_paths_json {
            let paths = json!({"paths": self.paths, "paths_version": 1});
            whole = whole.info("paths.json", &paths.to_string());
        }
        let entries: Vec<_> =
            whole.entries.iter().map(|(kind, path, text)| (*kind, &**path, &**text)).collect();
        if self.is_tar_bz2 { tar_bz2_of(&entries) } else { conda_file_of(&self.stem(), &entries) }
    }
}

fn tar_bz2_of(entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(&tar_of(entries)).unwrap();
    encoder.finish().unwrap()
}

/// A zip file of two tar files: one of `info/`, and one of the rest.
fn conda_file_of(stem: &str, entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let (info, content): (Vec<_>, Vec<_>) =
        entries.iter().copied().partition(|(_, path, _)| path.starts_with("info/"));
    let compress = |entries| zstd::encode_all(tar_of(entries).as_slice(), 1).unwrap();
    let members = [
        ("metadata.json".to_string(), br#"{"conda_pkg_format_version": 2}"#.to_vec()),
        (format!("pkg-{stem}.tar.zst"), compress(&content)),
        (format!("info-{stem}.tar.zst"), compress(&info)),
    ];
    let stored = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Stored)
        .last_modified_time(zip::DateTime::default());
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(name, stored).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// What a site takes for conda-forge. Its files are in the folder `channel`.
pub struct Channel {
    site: Site,
    /// Each subdir's `repodata.json`.
    repodata: BTreeMap<&'static str, Value>,
}

impl Channel {
    /// An empty channel, which the site reads at a `file:` address.
    pub fn new(site: &Site) -> Self {
        let empty =
            |subdir| json!({"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}});
        let repodata = SUBDIRS.into_iter().map(|subdir| (subdir, empty(subdir))).collect();
        let channel = Self { site: site.clone(), repodata };
        channel.write_repodata();
        site.use_mirror("conda", &format!("file://{}", site.path("channel").display()));
        channel
    }

    /// Has the site read the channel from a server on loopback.
    pub fn serve(&self) -> Server {
        let server = Server::of_folder(self.site.path("channel"));
        self.site.use_mirror("conda", &server.url);
        server
    }

    pub fn publish(&mut self, packages: impl IntoIterator<Item = CondaPackage>) {
        for package in packages {
            let archive = package.archive();
            self.site.write(&package.path(), &archive);
            let mut record = package.index.clone();
            record["sha256"] = sha256(&archive).into();
            record["size"] = archive.len().into();
            let table = if package.is_tar_bz2 { "packages" } else { "packages.conda" };
            let repodata = self.repodata.get_mut(package.field("subdir")).unwrap();
            repodata[table][package.file_name()] = record;
        }
        self.write_repodata();
    }

    fn write_repodata(&self) {
        for (subdir, repodata) in &self.repodata {
            let path = format!("channel/conda-forge/{subdir}/repodata.json");
            self.site.write(&path, repodata.to_string());
        }
    }
}
