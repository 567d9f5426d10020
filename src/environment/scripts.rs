//! The scripts that an environment needs on disk.

use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, Folder, files};

use crate::error::{Result, bail};

/// A folder, named by its content, that holds `scripts`. One that is wrong there is written again.
pub(super) fn keep(home: &Path, scripts: &[(&str, &str)]) -> Result<PathBuf> {
    let content = String::from_iter(scripts.iter().flat_map(|(name, text)| [*name, *text]));
    let write = |parent: PathBuf, content: &str| -> io::Result<PathBuf> {
        let folder = parent.join(Digest::of(content).short());
        for (name, text) in scripts {
            let path = folder.join(name);
            let is_program = path.metadata().is_ok_and(|found| found.mode() & 0o100 != 0);
            if !is_program || std::fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
                files::draft(&path, text.as_bytes(), 0o755)?.persist(&path)?;
            }
        }
        Ok(folder)
    };
    // Within a home, the name does not depend on where that lies.
    write(home.join(Folder::Scripts.name()), &content.replace(&*home.to_string_lossy(), ""))
        .or_else(|_| Ok(write(private_temporary_folder()?, &content)?))
}

/// For a home that is read-only or full. It is the same each time, so that nothing piles up.
fn private_temporary_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("mlstore-scripts-{user}"));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = fs_err::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        bail!(
            "the home cannot be written, and `{}` is not yours alone", folder.display();
            "point `TMPDIR` at a folder of your own"
        );
    }
    Ok(folder)
}
