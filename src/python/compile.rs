//! Bytecode that is made ahead of time, by a Python that runs none of the sources.

use std::path::{Path, PathBuf};

use mlstore_store::{Blob, Mark, RelPath, Scratch, Staging, Tree, files};

use crate::error::{Result, bail};
use crate::sandbox::{self, Backend, Job, Mount};

const SCRIPT: &str = include_str!("mlstore_compile.py");

/// A Python of the store. It is a package's code, so it runs in a sandbox.
pub struct Compiler {
    pub python: PathBuf,
    pub backend: Backend,
}

/// The files to add to `tree`, for its modules that have no bytecode.
pub fn compile_bytecode(
    tree: &Tree,
    compiler: &Compiler,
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
    let output = compiler.run(SCRIPT, &listed, staging)?;
    let tag = String::from_utf8(output.read("tag")?.unwrap_or_default())?;
    let mut added = Vec::new();
    for (number, (path, _)) in sources.iter().enumerate() {
        if let Some((folder, name)) = path.as_str().rsplit_once('/')
            && let Some(bytecode) = output.read(&number.to_string())?
        {
            let module = name.strip_suffix(".py").unwrap_or(name);
            let path = format!("{folder}/__pycache__/{module}.{tag}.pyc");
            added.push((path.parse()?, staging.add_bytes(&bytecode, false)?));
        }
    }
    Ok(added)
}

impl Compiler {
    /// Runs `script` in a folder whose file `sources` lists each source's file and name.
    pub(super) fn run(
        &self,
        script: &str,
        sources: &[(&str, &Blob)],
        staging: &Staging,
    ) -> Result<Output> {
        let store = staging.store();
        let output = Output(store.scratch()?);
        let folder = output.folder();
        files::create_folder(&folder)?;
        let mut listed = Vec::new();
        for (number, (name, blob)) in sources.iter().enumerate() {
            let file = format!("{number}.py");
            fs_err::write(folder.join(&file), staging.read(blob)?)?;
            listed.push((file, name));
        }
        fs_err::write(folder.join("sources"), serde_json::to_vec(&listed)?)?;
        let python = self.python.display().to_string();
        let mut job = Job {
            backend: self.backend,
            mounts: vec![Mount { source: folder.clone(), target: folder.clone(), writable: true }],
            command: [&python, "-S", "-B", "-W", "ignore", "-c", script].map(String::from).into(),
            env: [("PYTHONHASHSEED".into(), "0".into())].into(),
            folder,
            system: None,
            usual_paths: false,
            system_libraries: Vec::new(),
            network: false,
            interactive: false,
        };
        job.show(Path::new(store.path()));
        sandbox::show_host_system(&mut job);
        let mut said = Vec::new();
        if !job.run(output.0.path(), &mut said, &|_| ())?.success() {
            let said = String::from_utf8_lossy(&said);
            let last = said.lines().last().unwrap_or("Python was stopped");
            bail!("cannot compile bytecode: {last}");
        }
        Ok(output)
    }
}

/// What a compiler has written.
pub(super) struct Output(Scratch);

impl Output {
    fn folder(&self) -> PathBuf {
        self.0.path().join("work")
    }

    /// Only a plain file counts, because a link could lead out of the sandbox.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let file = self.folder().join(name);
        match fs_err::symlink_metadata(&file) {
            Ok(found) if found.is_file() => Ok(Some(fs_err::read(file)?)),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(None),
        }
    }
}
