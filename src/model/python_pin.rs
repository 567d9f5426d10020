//! The file that a Python distribution is locked to, and where that comes from.

use std::fmt;
use std::str::FromStr;

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::requirement::Distribution;
use super::source::Download;
use crate::error::{Error, Result, WithContext, bail};

/// `name version file size sha256`, and then its origin unless that is the main index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PythonPin {
    pub name: Distribution,
    pub version: String,
    pub file: RelPath,
    /// It is 0 if the index does not say.
    pub size: u64,
    pub sha256: Digest,
    pub origin: PinOrigin,
}

/// No address here has a login.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PinOrigin {
    /// PyPI, or whichever mirror of it each user has.
    #[default]
    MainIndex,
    /// `index:NAME=URL`. The name, which may be empty, picks the variables that hold its login.
    Index { name: String, url: String },
    /// `flat:NAME=URL`: one page or folder that lists the files of all its distributions.
    FlatIndex { name: String, url: String },
    /// The file's own address.
    Address(String),
    /// `git:COMMIT REFERENCE URL FOLDER`. The file is a tar of that commit.
    Git(GitOrigin),
    /// `folder:PATH` or `editable:PATH`, from the project's folder.
    Folder { path: String, editable: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct GitOrigin {
    pub commit: String,
    /// The branch or tag that was asked for, else `HEAD`.
    pub reference: String,
    pub url: String,
    /// Where in the repository the distribution lies, or `.`.
    pub folder: String,
}

impl PythonPin {
    pub fn is_wheel(&self) -> bool {
        self.file.as_str().ends_with(".whl")
    }

    /// `None` for a folder.
    pub fn download(&self) -> Option<Download> {
        let address = self.origin.address_of(&self.name, self.file.as_str())?;
        let download = Download::new(vec![address], self.sha256);
        Some(Download { size: Some(self.size).filter(|size| *size > 0), ..download })
    }
}

impl PinOrigin {
    /// In the form that the downloader takes. `None` for a folder.
    pub fn address_of(&self, project: &Distribution, file: &str) -> Option<String> {
        Some(match self {
            Self::MainIndex => format!("mirror://pypi/{project}/{file}"),
            Self::Index { name, url } => format!("index+{url}/{project}/{file}#{name}"),
            Self::FlatIndex { name, url } => format!("flat+{url}/{file}#{name}"),
            Self::Address(url) => url.clone(),
            Self::Git(git) => Download::git_address(&git.url, &git.commit),
            Self::Folder { .. } => return None,
        })
    }
}

impl FromStr for PinOrigin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || format!("`{text}` is not the origin of a Python pin");
        let (kind, rest) = text.split_once(':').context(malformed)?;
        let index = || rest.split_once('=').context(malformed);
        text.split([' ', '=']).chain([text]).try_for_each(|part| Address::parse(part).map(drop))?;
        Ok(match kind {
            "index" => index().map(|(a, b)| Self::Index { name: a.into(), url: b.into() })?,
            "flat" => index().map(|(a, b)| Self::FlatIndex { name: a.into(), url: b.into() })?,
            "https" | "http" | "file" => Self::Address(text.into()),
            "folder" | "editable" => {
                Self::Folder { path: rest.into(), editable: kind == "editable" }
            }
            "git" => {
                let words: Vec<_> = rest.splitn(4, ' ').map(String::from).collect();
                let [commit, reference, url, folder] = words.try_into().ok().context(malformed)?;
                Self::Git(GitOrigin { commit, reference, url, folder })
            }
            _ => bail!("{}", malformed()),
        })
    }
}

impl FromStr for PythonPin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let words: Vec<_> = text.splitn(6, ' ').collect();
        let [name, version, file, size, sha256, ref origin @ ..] = words[..] else {
            bail!("a Python pin is a name, a version, a file, a size and a SHA-256")
        };
        Ok(Self {
            name: name.parse()?,
            version: version.into(),
            file: file.parse()?,
            size: size.parse()?,
            sha256: sha256.parse()?,
            origin: origin.first().map_or(Ok(PinOrigin::MainIndex), |text| text.parse())?,
        })
    }
}

impl fmt::Display for PythonPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {} {}", self.name, self.version, self.file, self.size, self.sha256)?;
        match &self.origin {
            PinOrigin::MainIndex => Ok(()),
            PinOrigin::Index { name, url } => write!(f, " index:{name}={url}"),
            PinOrigin::FlatIndex { name, url } => write!(f, " flat:{name}={url}"),
            PinOrigin::Address(url) => write!(f, " {url}"),
            PinOrigin::Git(GitOrigin { commit, reference, url, folder }) => {
                write!(f, " git:{commit} {reference} {url} {folder}")
            }
            PinOrigin::Folder { path, editable: true } => write!(f, " editable:{path}"),
            PinOrigin::Folder { path, editable: false } => write!(f, " folder:{path}"),
        }
    }
}

mlstore_store::string_conversions!(PythonPin, Error);

#[test]
fn every_origin_is_read_as_it_was_written() {
    for origin in [
        "",
        " index:team=https://example.org/simple",
        " flat:=file:///wheels",
        " https://example.org/a.zip?b=c",
        " git:abc main ssh://git@example.org/a sub folder",
        " folder:../my libs",
        " editable:.",
    ] {
        let line = format!("a 1 a-1.zip 2 {}{origin}", Digest::of(""));
        assert_eq!(line.parse::<PythonPin>().unwrap().to_string(), line);
    }
}
