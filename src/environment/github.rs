//! Handing an environment to the later steps of a GitHub Actions job.

use std::io::Write;

use mlstore_store::{Digest, files};

use crate::error::{Result, bail};
use crate::model::Variables;
use crate::settings;

pub fn write_for_github(mut variables: Variables) -> Result<()> {
    let mut values = open("GITHUB_ENV")?;
    let mut path = open("GITHUB_PATH")?;
    // The runner puts each line in front of the last.
    for folder in variables.search.remove("PATH").unwrap_or_default().iter().rev() {
        writeln!(path, "{folder}")?;
    }
    for (name, value) in variables.over(|name| std::env::var_os(name)) {
        // No value holds its own hash, so none can end its block early.
        let end = Digest::of(value.as_encoded_bytes());
        writeln!(values, "{name}<<{end}\n{}\n{end}", value.display())?;
    }
    Ok(())
}

fn open(variable: &str) -> Result<fs_err::File> {
    let Some(path) = settings::path(variable) else {
        bail!("`{variable}` is not set"; "`--github` is for a step of GitHub Actions");
    };
    Ok(files::writable().append(true).open(path)?)
}
