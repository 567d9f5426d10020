//! Bytecode that is made ahead of time, by a Python that runs none of the sources.

use std::path::Path;
use std::process::{Command, Stdio};

use mlstore_store::{Blob, Mark, RelPath, Scratch, Staging, Tree};

use crate::error::{Result, WithContext, bail};

const SCRIPT: &str = include_str!("mlstore_compile.py");

/// The files to add to `tree`, for its modules that have no bytecode.
pub fn compile_bytecode(
    tree: &Tree,
    python: &Path,
    staging: &Staging,
) -> Result<Vec<(RelPath, Blob)>> {
    let compiled = tree.files().filter_map(|(path, _)| {
        let (folder, name) = path.as_str().rsplit_once("/__pycache__/")?;
        Some(format!("{folder}/{}.py", name.split('.').next()?))
    });
    let compiled: std::collections::HashSet<_> = compiled.collect();
    // Bytecode has the lengths of its strings, so the store's path cannot be replaced in it.
    let is_wanted = |(path, blob): &(&RelPath, &Blob)| {
        let path = path.as_str();
        let is_module = path.ends_with(".py") && path.contains("lib/python");
        is_module && blob.mark == Mark::Plain && !compiled.contains(path)
    };
    let sources = Vec::from_iter(tree.files().filter(is_wanted));
    if sources.is_empty() {
        return Ok(Vec::new());
    }

    let listed = Vec::from_iter(sources.iter().map(|(path, blob)| (path.as_str(), *blob)));
    let (scratch, tag) = run_compiler(SCRIPT, &listed, python, staging)?;
    let mut added = Vec::new();
    for (number, (path, _)) in sources.iter().enumerate() {
        let file = scratch.path().join(number.to_string());
        if let Some((folder, name)) = path.as_str().rsplit_once('/').filter(|_| file.exists()) {
            let module = name.strip_suffix(".py").unwrap_or(name);
            let path = format!("{folder}/__pycache__/{module}.{}.pyc", tag.trim());
            added.push((path.parse()?, staging.add(fs_err::File::open(file)?, false)?));
        }
    }
    Ok(added)
}

/// Runs `script` in a folder whose file `sources` lists each source's file and name. Returns that
/// folder, and what the script printed.
pub(super) fn run_compiler(
    script: &str,
    sources: &[(&str, &Blob)],
    python: &Path,
    staging: &Staging,
) -> Result<(Scratch, String)> {
    let scratch = staging.store().scratch()?;
    // Opening a file checks its hash.
    let listed =
        sources.iter().map(|(name, blob)| Ok((staging.open(blob)?.path().to_owned(), name)));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    fs_err::write(scratch.path().join("sources"), serde_json::to_vec(&listed)?)?;
    let output = Command::new(python)
        .args(["-S", "-B", "-W", "ignore", "-c", script])
        .env_clear()
        .env("PYTHONHASHSEED", "0")
        .current_dir(scratch.path())
        .stdin(Stdio::null())
        .output()
        .context(|| format!("cannot start `{}`", python.display()))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("cannot compile bytecode: {}", said.lines().last().unwrap_or("Python was stopped"));
    }
    Ok((scratch, String::from_utf8(output.stdout)?))
}
