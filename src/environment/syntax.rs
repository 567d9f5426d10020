//! Code that sets variables, in which no value is ever expanded or run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mlstore_store::files;

use crate::model::Assignments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dialect {
    Bash,
    Zsh,
    Fish,
}

impl Dialect {
    pub fn of_program(path: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(files::name(path).split('-').next()?, false).ok()
    }

    pub fn quote(self, value: impl AsRef<OsStr>) -> Vec<u8> {
        let special: &[u8] = if self == Self::Fish { b"'\\" } else { b"'" };
        let value = value.as_ref().as_bytes();
        let mut quoted = if value.is_empty() { b"\"\"".to_vec() } else { Vec::new() };
        // No empty pair of quotes is written: under zsh's `RC_QUOTES` that is a quote.
        for run in value.chunk_by(|a, b| !special.contains(a) && !special.contains(b)) {
            match run {
                [byte] if special.contains(byte) => quoted.extend([b'\\', *byte]),
                _ => quoted.extend([b"'", run, b"'"].concat()),
            }
        }
        quoted
    }

    pub fn exports(self, variables: &Assignments) -> Vec<u8> {
        let line = |(name, value): (&String, _)| {
            let start = if self == Self::Fish {
                format!("set -gx {name} ")
            } else {
                format!("export {name}=")
            };
            [start.as_bytes(), &self.quote(value), b";\n"].concat()
        };
        variables.iter().flat_map(line).collect()
    }
}
