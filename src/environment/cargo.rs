//! Gives Rust programs a run path, so that they still start outside the environment.
//!
//! A run path in a `.pc` file never reaches them, and `RUSTFLAGS` would replace the flags in the
//! user's cargo configuration. A wrapper around the compiler only adds.

use std::path::Path;

use super::scripts;
use super::syntax::Dialect;
use crate::error::Result;
use crate::model::{Os, Variables};
use crate::settings;

const VARIABLE: &str = "RUSTC_WORKSPACE_WRAPPER";
const USERS_VARIABLE: &str = "MLSTORE_USER_RUSTC_WRAPPER";
const NAME: &str = "mlstore-rustc";

pub fn add_run_paths(variables: &mut Variables, os: Os, home: &Path) -> Result<()> {
    let flag = |folder| Dialect::Bash.quote(format!("-Clink-arg=-Wl,-rpath,{folder}"));
    let flags: Vec<_> = variables.folders(os.loader_variable()).iter().map(flag).collect();
    if flags.is_empty() || variables.values.contains_key(VARIABLE) {
        return Ok(());
    }
    let script = format!(
        "#!/bin/sh\ncase \" $* \" in\n  *' --target wasm'*) ;;\n  *) set -- \"$@\" {} ;;\nesac\n\
         exec ${{{USERS_VARIABLE}:+\"${USERS_VARIABLE}\"}} \"$@\"\n",
        String::from_utf8(flags.join(&b' '))?
    );
    let wrapper = scripts::keep(home, &[(NAME, &script)])?.join(NAME);
    if let Some(users) = settings::variable(VARIABLE).filter(|path| !path.ends_with(NAME)) {
        variables.values.insert(USERS_VARIABLE.into(), users);
    }
    variables.values.insert(VARIABLE.into(), wrapper.display().to_string());
    Ok(())
}
