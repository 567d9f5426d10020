//! Gives Rust programs a run path, so that they still start outside the environment.
//!
//! A run path in a `.pc` file never reaches them, and `RUSTFLAGS` would replace the flags in the
//! user's cargo configuration. A wrapper around the compiler only adds.
//!
//! The wrapper's path changes with the folders, and cargo then builds the workspace's crates again.
//! It keeps the output of a dependency's build script unless that watches `PKG_CONFIG_PATH`, so the
//! wrapper warns when it is handed a folder of a package that the environment does not have.

use std::path::Path;

use mlstore_store::Folder;

use super::scripts;
use super::syntax::Dialect;
use crate::error::Result;
use crate::model::{LINK_PATH, Os, Variables};
use crate::settings;

const VARIABLE: &str = "RUSTC_WORKSPACE_WRAPPER";
const USERS_VARIABLE: &str = "MLSTORE_USER_RUSTC_WRAPPER";
const NAME: &str = "mlstore-rustc";

pub fn add_run_paths(variables: &mut Variables, os: Os, home: &Path) -> Result<()> {
    let [always, linked] =
        [os.loader_variable(), LINK_PATH].map(|name| variables.folders(name).join(":"));
    if always.is_empty() && linked.is_empty() || variables.values.contains_key(VARIABLE) {
        return Ok(());
    }
    let mut script = String::from(include_str!("mlstore-rustc.sh"));
    let store = home.join(Folder::Prefixes.name()).display().to_string();
    for (mark, folders) in [("'@ALWAYS@'", always), ("'@LINKED@'", linked), ("'@STORE@'", store)] {
        script = script.replace(mark, str::from_utf8(&Dialect::Bash.quote(folders))?);
    }
    let wrapper = scripts::keep(home, &[(NAME, &script)])?.join(NAME);
    if let Some(users) = settings::variable(VARIABLE).filter(|path| !path.ends_with(NAME)) {
        variables.values.insert(USERS_VARIABLE.into(), users);
    }
    variables.values.insert(VARIABLE.into(), wrapper.display().to_string());
    Ok(())
}
