//! Bytecode that is made ahead of time, for a place where Python cannot write its own.

use std::path::Path;
use std::process::{Command, Stdio};

use mlstore_store::{Blob, Mark, RelPath, Staging, Tree};

use crate::error::{Context, Result, bail};

const SCRIPT: &str = include_str!("mlstore_compile.py");

/// The files to add to `tree`, for its modules that have no bytecode. `python` runs none of them.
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

    let scratch = staging.store().scratch()?;
    let listed = sources.iter().map(|(path, blob)| (staging.locate(blob), path.as_str()));
    fs_err::write(scratch.path().join("sources"), serde_json::to_vec(&Vec::from_iter(listed))?)?;
    let output = Command::new(python)
        .args(["-S", "-B", "-W", "ignore", "-c", SCRIPT])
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

    let tag = String::from_utf8(output.stdout)?;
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
