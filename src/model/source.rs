//! A manifest's `[[source]]`.

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::commit::Commit;
use crate::error::{Error, Result, bail};

/// Starts a `path` that lies in the project, and not beside the manifest.
const PROJECT: &str = "{project}";
const ARCHIVE_ENDINGS: [&str; 13] = [
    ".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2", ".tar.zst", ".tzst", ".zip",
    ".whl", ".deb", ".crate",
];

/// One pinned file.
#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub name: String,
    pub addresses: Vec<String>,
    pub sha256: Digest,
    pub size: Option<u64>,
}

impl Download {
    pub fn new(addresses: Vec<String>, sha256: Digest) -> Self {
        Self {
            name: Self::name_in(addresses.first().map_or("", String::as_str)),
            addresses,
            sha256,
            size: None,
        }
    }

    /// The address of a tar, made by mlstore, that holds a commit with its submodules.
    pub fn git_address(repository: &str, commit: &str) -> String {
        format!("git+{repository}/{commit}.tar")
    }

    /// The tar of `commit`, once its hash is known.
    pub fn of_commit(commit: &Commit, sha256: Digest) -> Self {
        let addresses = commit.repositories.iter().map(|url| Self::git_address(url, &commit.rev));
        Self::new(addresses.collect(), sha256)
    }

    pub fn name_in(address: &str) -> String {
        let last = address
            .split(['?', '#'])
            .next()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default();
        let name = percent_encoding::percent_decode_str(last).decode_utf8_lossy();
        name.parse::<RelPath>().map_or("download".into(), |p| p.file_name().into())
    }

    pub fn is_named_as_archive(&self) -> bool {
        Self::names_archive(&self.name)
    }

    pub fn names_archive(file_name: &str) -> bool {
        Self::archive_stem(file_name).is_some()
    }

    /// The name without its `.tar.gz` or the like. `None` if it has no such ending.
    pub fn archive_stem(file_name: &str) -> Option<&str> {
        ARCHIVE_ENDINGS.iter().find_map(|ending| file_name.strip_suffix(ending))
    }
}

/// What a downloaded file says about itself.
pub struct FileMetadata {
    /// Its package URL.
    pub purl: String,
    pub licence: Option<String>,
}

impl FileMetadata {
    pub fn purl(kind: &str, name: &str, version: &str) -> String {
        format!("pkg:{kind}/{name}@{}", version.replace('+', "%2B").replace('!', "%21"))
    }
}

/// A file whose hash is to be read from its publisher's checksum file.
#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    pub addresses: Vec<String>,
    pub checksums: String,
}

impl Published {
    pub fn name(&self) -> String {
        Download::name_in(&self.addresses[0])
    }

    /// What tells it from every other file, in place of its hash.
    pub fn checksums_key(&self) -> String {
        format!("{} in {}", self.name(), self.checksums)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Remote(Download),
    Published(Published),
    Git(Commit),
    /// A file or folder beside the manifest.
    Path(RelPath),
    Project(InProject),
}

/// Files of the project.
#[derive(Clone, Debug, PartialEq)]
pub struct InProject {
    /// From the project's folder.
    pub path: String,
    /// They are a Python package whose code is read where it lies.
    pub editable: bool,
    /// They are a repository, and come with as much of its `.git` as gives a version.
    pub history: bool,
}

impl InProject {
    /// Tells apart the ways in which one path is hashed.
    pub fn label(&self) -> String {
        let marks = [(self.editable, " (editable)"), (self.history, " (history)")];
        let marks = marks.into_iter().filter_map(|(is_so, mark)| is_so.then_some(mark));
        [self.path.as_str()].into_iter().chain(marks).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Source {
    pub location: Location,
    pub strip: usize,
    pub patches: Vec<RelPath>,
    pub dest: Option<RelPath>,
    pub unpack: bool,
    pub substitute: bool,
}

impl Source {
    /// All of it, unpacked at the top.
    pub fn at(location: Location) -> Self {
        Self {
            location,
            strip: 0,
            patches: Vec::new(),
            dest: None,
            unpack: true,
            substitute: false,
        }
    }

    /// How many leading parts its archive's paths lose. A commit's tar has a folder on top.
    pub fn strip_in_archive(&self) -> usize {
        self.strip.saturating_add(matches!(self.location, Location::Git(_)).into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an address or a list of addresses")]
enum Addresses {
    One(String),
    Many(Vec<String>),
}

impl Addresses {
    fn into_list(self) -> Vec<String> {
        match self {
            Self::One(address) => vec![address],
            Self::Many(addresses) => addresses,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
enum WrittenPath {
    Beside(RelPath),
    InProject(String),
}

impl TryFrom<String> for WrittenPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(match text.strip_prefix(PROJECT) {
            Some("" | "/") => Self::InProject(".".into()),
            Some(rest) if rest.starts_with('/') => Self::InProject(rest.trim_matches('/').into()),
            _ if text.starts_with("../") => bail!(
                "the path `{text}` leaves its folder through `..`; start from the project's folder \
                 instead, as in `{PROJECT}/libs/foo`"
            ),
            _ => Self::Beside(text.parse()?),
        })
    }
}

impl From<WrittenPath> for String {
    fn from(path: WrittenPath) -> Self {
        match path {
            WrittenPath::Beside(path) => path.into(),
            WrittenPath::InProject(path) if path == "." => PROJECT.into(),
            WrittenPath::InProject(path) => format!("{PROJECT}/{path}"),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    url: Option<Addresses>,
    git: Option<Addresses>,
    rev: Option<String>,
    path: Option<WrittenPath>,
    editable: Option<bool>,
    history: Option<bool>,
    sha256: Option<Digest>,
    #[serde(rename = "sha256-url")]
    checksums: Option<String>,
    size: Option<u64>,
    strip: Option<usize>,
    patches: Option<Vec<RelPath>>,
    dest: Option<String>,
    unpack: Option<bool>,
    substitute: Option<bool>,
}

impl Written {
    fn take_commit(&mut self, repositories: Addresses) -> Result<Commit> {
        let is_file = self.sha256.is_some() || self.checksums.is_some() || self.size.is_some();
        if self.url.is_some() || self.path.is_some() || is_file || self.unpack == Some(false) {
            bail!(
                "a source with `git` takes no `url`, `path`, `sha256`, `sha256-url`, `size` or \
                 `unpack`: its `rev` says what the files are"
            );
        }
        Commit::new(repositories.into_list(), self.rev.take())
    }

    fn take_location(&mut self) -> Result<Location> {
        if let Some(repositories) = self.git.take() {
            return self.take_commit(repositories).map(Location::Git);
        } else if self.rev.is_some() {
            bail!("a source with a `rev` needs `git`, the address of its repository");
        }
        let addresses = self.url.take().map(Addresses::into_list);
        addresses
            .iter()
            .flatten()
            .chain(&self.checksums)
            .try_for_each(|address| check_address(address))?;
        Ok(match (addresses.filter(|list| !list.is_empty()), self.path.take(), self.sha256) {
            (Some(addresses), None, Some(sha256)) => {
                Location::Remote(Download { size: self.size, ..Download::new(addresses, sha256) })
            }
            (Some(addresses), None, None) => match self.checksums.take() {
                Some(checksums) => Location::Published(Published { addresses, checksums }),
                None => bail!("a source with a `url` needs its `sha256`"),
            },
            (None, Some(WrittenPath::Beside(path)), None) => Location::Path(path),
            (None, Some(WrittenPath::InProject(path)), None) => {
                let [editable, history] = [self.editable, self.history].map(|it| it == Some(true));
                Location::Project(InProject { path, editable, history })
            }
            (None, Some(_), Some(_)) => bail!("a source with a `path` takes no `sha256`"),
            _ => bail!("a source needs one of `url`, `git` and `path`"),
        })
    }
}

impl TryFrom<Written> for Source {
    type Error = Error;

    fn try_from(mut written: Written) -> Result<Self> {
        let location = written.take_location()?;
        Ok(Self {
            location,
            strip: written.strip.unwrap_or_default(),
            patches: written.patches.unwrap_or_default(),
            dest: RelPath::normalise(&written.dest.unwrap_or_default())?,
            unpack: written.unpack.unwrap_or(true),
            substitute: written.substitute.unwrap_or_default(),
        })
    }
}

impl From<Source> for Written {
    fn from(source: Source) -> Self {
        let listed = |addresses| Self { url: Some(Addresses::Many(addresses)), ..Self::default() };
        let location = match source.location {
            Location::Remote(file) => {
                Self { sha256: Some(file.sha256), size: file.size, ..listed(file.addresses) }
            }
            Location::Published(file) => {
                Self { checksums: Some(file.checksums), ..listed(file.addresses) }
            }
            Location::Git(Commit { repositories, rev }) => {
                Self { git: Some(Addresses::Many(repositories)), rev: Some(rev), ..Self::default() }
            }
            Location::Path(path) => {
                Self { path: Some(WrittenPath::Beside(path)), ..Self::default() }
            }
            Location::Project(InProject { path, editable, history }) => Self {
                path: Some(WrittenPath::InProject(path)),
                editable: editable.then_some(true),
                history: history.then_some(true),
                ..Self::default()
            },
        };
        Self {
            strip: Some(source.strip).filter(|strip| *strip > 0),
            patches: Some(source.patches).filter(|patches| !patches.is_empty()),
            dest: source.dest.map(String::from),
            unpack: (!source.unpack).then_some(false),
            substitute: source.substitute.then_some(true),
            ..location
        }
    }
}

fn check_address(address: &str) -> Result<()> {
    let Some(url) = Address::parse(address)? else { bail!("`{address}` is not a URL") };
    // Those with a `+` are written by mlstore, for the pins of Python distributions.
    let kind = url.scheme().split('+').next().unwrap_or_default();
    let is_generated = url.scheme().contains('+') && matches!(kind, "git" | "index" | "flat");
    if !is_generated && !matches!(url.scheme(), "https" | "http" | "file" | "mirror") {
        bail!("`{address}` is not an `https:`, `http:`, `file:` or `mirror:` address");
    }
    Ok(())
}
