//! A manifest's `[deps]`, and the reasons for which one package needs another.

use serde::{Deserialize, Serialize};

use super::spec::Spec;
use super::table::table;
use crate::error::{Error, Result, bail};

const CONDA: &str = "conda:";

table! {
    Deps {
        build: DepList,
        run: DepList,
        check: DepList,
        /// Run dependencies of whatever is built with this package: a compiler's libraries.
        implied: Vec<Spec>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct DepList {
    pub specs: Vec<Spec>,
    /// What stands after `conda:`. These are solved together, as one package.
    pub conda: Vec<String>,
}

impl DepList {
    pub fn extend(&mut self, other: Self) {
        self.specs.extend(other.specs);
        self.conda.extend(other.conda);
    }
}

impl TryFrom<Vec<String>> for DepList {
    type Error = Error;

    fn try_from(entries: Vec<String>) -> Result<Self> {
        let mut list = Self::default();
        for entry in entries {
            match entry.strip_prefix(CONDA).map(str::trim) {
                Some("") => bail!("`{CONDA}` is followed by no package's name"),
                Some(request) => list.conda.push(request.into()),
                None => list.specs.push(entry.parse()?),
            }
        }
        Ok(list)
    }
}

impl From<DepList> for Vec<String> {
    fn from(list: DepList) -> Self {
        let conda = list.conda.iter().map(|request| format!("{CONDA}{request}"));
        list.specs.iter().map(Spec::to_string).chain(conda).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    Run,
    Build,
    Check,
    /// The shell, core tools and C library that scripts run with.
    Base,
}

impl Edge {
    pub const ALL: [Self; 4] = [Self::Run, Self::Build, Self::Check, Self::Base];
    /// What a fetch or build script sees, in the order of its search paths.
    pub const SEEN_BY_BUILDS: [Self; 3] = [Self::Build, Self::Run, Self::Base];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Build => "build",
            Self::Check => "check",
            Self::Base => "base",
        }
    }
}
