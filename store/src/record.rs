use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, PrefixName, Result};

/// What a key stands for. A prefix exists once its record does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    pub version: u32,
    pub key: Digest,
    pub spec: String,
    pub prefix: PrefixName,
    pub tree: Digest,
    /// The bytes in the tree's files.
    pub size: u64,
    pub description: String,
    pub references: Vec<Reference>,
    pub exports: Exports,
    pub made: Provenance,
}

/// A prefix that must be there for this one to work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub spec: String,
    pub key: Digest,
    pub tree: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exports {
    /// Variable → folders of the prefix that go in front of it. The empty one is the prefix.
    pub search: BTreeMap<String, Vec<String>>,
    /// Variable → value, in which `{out}` is the prefix.
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "PythonExports::is_empty")]
    pub python: PythonExports,
}

/// What a prefix adds to an environment's Python.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PythonExports {
    /// `3.9`, if it has the interpreter itself.
    pub interpreter: Option<String>,
    /// The folder of an unzipped wheel.
    pub wheel: Option<String>,
    /// Folders of code.
    pub path: Vec<String>,
}

impl PythonExports {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Unpack,
    Build,
}

/// How a package was made. Nothing here reaches its key or its tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Provenance {
    pub origin: Origin,
    /// Seconds since 1970.
    pub time: u64,
    /// The back end that confined the build script.
    pub sandbox: Option<String>,
    /// False when there is no check, or the package is for another platform.
    pub checked: bool,
    pub resumed: bool,
    /// Tool → the version that was found on the building machine.
    pub host_tools: BTreeMap<String, String>,
    /// Where it came from, if this store did not make it.
    pub pulled_from: Option<String>,
    /// The trusted public keys that vouched for a pulled package.
    pub signers: Vec<String>,
    /// The tree that a conda set's link scripts have made of it on this machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linked: Option<Digest>,
    /// It came without a recipe, and is audited when a plan first names it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unaudited: bool,
    /// The errors of its audit that its manifest excused: each kind, with the files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub excused: BTreeMap<String, BTreeSet<String>>,
    /// The servers that may have compiled some of it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub executors: BTreeSet<String>,
    /// The public keys that vouched for objects which it may have taken from a team cache.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub object_signers: BTreeSet<String>,
}

impl Provenance {
    /// Made in this store, by no script, and not checked.
    pub fn new(origin: Origin, time: u64) -> Self {
        Self {
            origin,
            time,
            sandbox: None,
            checked: false,
            resumed: false,
            host_tools: BTreeMap::new(),
            pulled_from: None,
            signers: Vec::new(),
            linked: None,
            unaudited: false,
            excused: BTreeMap::new(),
            executors: BTreeSet::new(),
            object_signers: BTreeSet::new(),
        }
    }
}

impl Record {
    pub const VERSION: u32 = 1;
    /// What a record with `made.linked` is stored as. A reader that does not know that field would
    /// take the scripts' files for damage.
    const LINKED_VERSION: u32 = 2;

    /// `what` names the source in errors.
    pub fn decode(bytes: &[u8], what: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice::<Self>(bytes) {
            Ok(record)
                if (Self::VERSION..=Self::LINKED_VERSION).contains(&record.version)
                    && record.prefix.belongs_to(&record.key) =>
            {
                Ok(Self { version: Self::VERSION, ..record })
            }
            outcome => Err(match serde_json::from_slice(bytes) {
                Ok(Versioned { version }) if version > Self::LINKED_VERSION => Error::NewerFormat {
                    what: what.into(),
                    found: version,
                    known: Self::LINKED_VERSION,
                },
                _ => match outcome {
                    Ok(_) => Error::damaged(what, "its version, key and prefix do not agree"),
                    Err(error) => Error::damaged(what, error),
                },
            }),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let version = self.made.linked.map_or(self.version, |_| Self::LINKED_VERSION);
        Ok(serde_json::to_vec_pretty(&Self { version, ..self.clone() })
            .map_err(std::io::Error::from)?)
    }

    /// The tree that its prefix holds. Only `tree` is shared with other machines.
    pub fn installed(&self) -> &Digest {
        self.made.linked.as_ref().unwrap_or(&self.tree)
    }

    pub fn reference(&self) -> Reference {
        Reference { spec: self.spec.clone(), key: self.key, tree: self.tree }
    }
}
