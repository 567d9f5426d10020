//! What solving and making a package add to its manifest.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use mlstore_store::{Digest, RelPath};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::python::PythonPins;
use super::python_pin::PythonPin;
use super::revision::Revision;
use super::source::Download;
use super::spec::Id;
use super::table::{is_default, table};
use crate::error::{Error, Result, bail};

table! {
    Pins {
        conda: Option<CondaPins>,
        python: Option<PythonPins>,
        /// The wheels that an sdist's build runs with.
        tools: Vec<PythonPin>,
        /// Those that the result runs with too.
        libraries: Vec<PythonPin>,
        /// What a cross build runs with, in place of `tools`.
        cross_python: Option<Id>,
        cross_tools: Vec<PythonPin>,
        /// It is a Python package with compiled code. Even if it is editable, a team shares that.
        has_compiler: bool,
        /// The hashes that were read from publishers' checksum files, and those of commits' tars.
        checksums: BTreeMap<String, Digest>,
        observed: Option<Observed>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenCondaPins")]
pub struct CondaPins {
    pub revision: Revision,
    /// What was solved, to tell when the files are stale.
    pub request: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<CondaPin>,
}

table! {
    /// Locks before version 3 have a flag for each revision.
    WrittenCondaPins {
        revision: Option<Revision>,
        request: Vec<String>,
        files: Vec<CondaPin>,
        single_run_paths: bool,
        activates: bool,
    }
}

impl From<WrittenCondaPins> for CondaPins {
    fn from(written: WrittenCondaPins) -> Self {
        let revision = (written.revision)
            .or(written.activates.then_some(Revision::ACTIVATION))
            .or(written.single_run_paths.then_some(Revision::SINGLE_RUN_PATHS));
        Self {
            revision: revision.unwrap_or_default(),
            request: written.request,
            files: written.files,
        }
    }
}

/// What came of making a package. It holds only while the recipe still has that key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Observed {
    pub key: Digest,
    pub tree: Option<Digest>,
    pub fetched: Option<Vec<Fetched>>,
}

/// A file that a fetch step gathered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetched {
    pub path: RelPath,
    pub sha256: Digest,
    /// The addresses that the source gives beside the hash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Vec<String>,
}

impl Fetched {
    pub fn download(&self) -> Download {
        Download::new(self.url.clone(), self.sha256)
    }
}

/// `channel/subdir/file size sha256`, and any `base`. The channel is a name, or an address with no
/// login.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CondaPin {
    pub channel: String,
    /// `subdir/file`.
    pub path: RelPath,
    /// It is 0 if the channel does not say.
    pub size: u64,
    pub sha256: Digest,
    /// The address of the folder that has the file, if the channel keeps its files elsewhere.
    pub base: Option<String>,
}

impl CondaPin {
    /// The package's name and version.
    pub fn package(&self) -> (&str, &str) {
        let mut parts = self.path.file_name().rsplitn(3, '-').skip(1);
        let version = parts.next().unwrap_or_default();
        (parts.next().unwrap_or_default(), version)
    }

    pub fn build(&self) -> &str {
        let last = self.path.file_name().rsplit('-').next().unwrap_or_default();
        last.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    /// conda-forge puts `py` in the build string of each package that has Python code.
    pub fn is_python_code(&self) -> bool {
        self.build().contains("py") && !self.build().contains("cpython")
    }

    /// The package that a line of a `[conda]` table asks for.
    pub fn name_in(request: &str) -> &str {
        let request = request.rsplit("::").next().unwrap_or(request).trim();
        request.split(|c| " =<>!~[".contains(c)).next().unwrap_or(request)
    }

    pub fn download(&self) -> Download {
        let start = if self.channel.contains("://") { "" } else { "mirror://conda/" };
        let address = format!("{start}{}/{}", self.channel, self.path);
        let elsewhere = self.base.iter().map(|base| format!("{base}/{}", self.path.file_name()));
        let download = Download::new([address].into_iter().chain(elsewhere).collect(), self.sha256);
        Download { size: Some(self.size).filter(|size| *size > 0), ..download }
    }
}

impl FromStr for CondaPin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            [place, size, sha256, ref base @ ..]
                if base.len() < 2 && place.matches('/').count() >= 2 =>
            {
                let at = place.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at);
                let channel = &place[..at];
                if Address::parse(channel)?.is_none() {
                    channel.parse::<RelPath>()?;
                }
                Ok(Self {
                    channel: channel.into(),
                    path: place[at + 1..].parse()?,
                    size: size.parse()?,
                    sha256: sha256.parse()?,
                    base: base.first().map(ToString::to_string),
                })
            }
            _ => bail!("a conda pin is a path, a size and a SHA-256"),
        }
    }
}

impl fmt::Display for CondaPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} {} {}", self.channel, self.path, self.size, self.sha256)?;
        self.base.iter().try_for_each(|base| write!(f, " {base}"))
    }
}

mlstore_store::string_conversions!(CondaPin, Error);
