//! What a set of packages adds to the variables of a process.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use mlstore_store::Record;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};

/// Variables with their final values.
pub type Assignments = BTreeMap<String, OsString>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variables {
    /// Folders that go in front of what a variable already holds.
    pub search: BTreeMap<String, Vec<String>>,
    pub values: BTreeMap<String, String>,
    /// What some of `values` are instead if the variable has a value, for which `INHERITED` stands.
    #[serde(default)]
    pub inheriting: BTreeMap<String, String>,
}

/// Only the catalogue's compilers read these two variables. `CPATH` and `LIBRARY_PATH` would reach
/// the host's compilers too.
pub const LINK_PATH: &str = "MLSTORE_LINK_PATH";
pub const INCLUDE_PATH: &str = "MLSTORE_INCLUDE_PATH";

/// The search paths by which a build finds what to compile and link against.
pub const LIBRARY_VARIABLES: [&str; 4] =
    [LINK_PATH, INCLUDE_PATH, "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"];

pub const INHERITED: &str = "@MLSTORE_INHERITED@";

impl Variables {
    /// Earlier records win in search paths. `settled` overrides what any package exports.
    pub fn new(records: &[Record], store: &str, settled: BTreeMap<String, String>) -> Result<Self> {
        let mut search = BTreeMap::<String, Vec<String>>::new();
        let mut exported = BTreeMap::new();
        for record in records {
            let prefix = format!("{store}/{}", record.prefix);
            let exports = &record.exports;
            for (name, folders) in
                exports.search.iter().filter(|(name, _)| !settled.contains_key(*name))
            {
                if let Some(folder) =
                    folders.iter().find(|folder| folder.contains([':', '\n', '\r']))
                {
                    bail!(
                        "`{}` exports the folder {folder:?}, which would be two entries of \
                         `{name}`",
                        record.spec;
                        "rename it with `layout.move`, so that it has no colon or line end"
                    );
                }
                let folders = folders
                    .iter()
                    .map(|folder| format!("{prefix}/{folder}").trim_end_matches('/').into());
                search.entry(name.clone()).or_default().extend(folders);
            }
            for (name, value) in exports.env.iter().filter(|(name, _)| !settled.contains_key(*name))
            {
                let value = value.replace("{out}", &prefix);
                match exported.insert(name.clone(), (&record.spec, value.clone())) {
                    Some((other, theirs)) if theirs != value => bail!(
                        "`{other}` and `{}` export `{name}` differently: `{theirs}` and `{value}`",
                        record.spec;
                        "set `{name}` under `[env]` in `mlstore.toml`"
                    ),
                    _ => {}
                }
            }
        }
        let mut values = settled;
        for (name, (_, value)) in exported {
            match search.get_mut(&name) {
                Some(folders) => folders.push(value),
                None => drop(values.insert(name, value)),
            }
        }
        if let Some((name, _)) = values.iter().find(|(_, value)| value.contains('\0')) {
            bail!("the value of `{name}` holds a NUL, which no variable can"; "remove it");
        }
        Ok(Self { search, values, ..Self::default() })
    }

    /// The variables that change, given those that are inherited.
    pub fn over(&self, inherited: impl Fn(&str) -> Option<OsString>) -> Assignments {
        let mut variables: Assignments =
            self.values.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        for (name, template) in &self.inheriting {
            let Some(old) = inherited(name).and_then(|old| old.into_string().ok()) else {
                continue;
            };
            // Entering the environment a second time adds nothing.
            let is_entered = self.values.get(name).is_some_and(|own| old.contains(own.trim()));
            if !old.is_empty() {
                let value = if is_entered { old } else { template.replace(INHERITED, &old) };
                variables.insert(name.clone(), value.into());
            }
        }
        for (name, folders) in &self.search {
            let old = variables.get(name).cloned().or_else(|| inherited(name));
            let old = old.filter(|value| !value.is_empty());
            let old = old.iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b':'));
            let mut seen = HashSet::new();
            let all: Vec<_> = folders
                .iter()
                .map(String::as_bytes)
                .chain(old)
                .filter(|folder| seen.insert(*folder))
                .collect();
            variables.insert(name.clone(), OsString::from_vec(all.join(&b':')));
        }
        variables
    }

    pub fn folders(&self, name: &str) -> &[String] {
        self.search.get(name).map_or(&[], Vec::as_slice)
    }
}
