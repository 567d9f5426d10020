//! Gives Rust programs a run path, so that they still start outside the environment.
//!
//! A run path in a `.pc` file never reaches them, and `RUSTFLAGS` would replace the flags in the
//! user's cargo configuration. A wrapper around the compiler only adds.

use std::path::Path;

use super::{Dialect, Environment, launch};
use crate::error::Result;
use crate::manifest::Platform;
use crate::settings;

const VARIABLE: &str = "RUSTC_WORKSPACE_WRAPPER";
const USERS_VARIABLE: &str = "MLSTORE_USER_RUSTC_WRAPPER";
const NAME: &str = "mlstore-rustc";

pub fn add_run_paths_for_cargo(environment: &mut Environment, home: &Path) -> Result<()> {
    let flag = |folder| Dialect::Bash.quote(format!("-Clink-arg=-Wl,-rpath,{folder}"));
    let flags: Vec<_> =
        environment.folders(Platform::HOST.os.loader_variable()).iter().map(flag).collect();
    if flags.is_empty() || environment.values.contains_key(VARIABLE) {
        return Ok(());
    }
    let script = format!(
        "#!/bin/sh\ncase \" $* \" in\n  *' --target wasm'*) ;;\n  *) set -- \"$@\" {} ;;\nesac\n\
         exec ${{{USERS_VARIABLE}:+\"${USERS_VARIABLE}\"}} \"$@\"\n",
        String::from_utf8(flags.join(&b' '))?
    );
    let wrapper = launch::keep(home, &[(NAME, &script)])?.join(NAME);
    if let Some(users) = settings::variable(VARIABLE).filter(|path| !path.ends_with(NAME)) {
        environment.values.insert(USERS_VARIABLE.into(), users);
    }
    environment.values.insert(VARIABLE.into(), wrapper.display().to_string());
    Ok(())
}
