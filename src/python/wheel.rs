//! Installing unzipped wheels into the tree of a virtual environment.

use mlstore_store::{Blob, Entry, RelPath, Staging, Tree};

use crate::error::{Context, Result};
use crate::model::Distribution;

/// An unzipped wheel in a package.
pub struct Wheel<'a> {
    pub tree: Tree,
    pub folder: &'a str,
}

impl Wheel<'_> {
    fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.tree
            .under(self.folder)
            .filter_map(|(path, entry)| Some((path.below(self.folder)?, entry)))
    }

    fn metadata_folder(&self) -> Result<&str> {
        let mut top = self.entries().map(|(path, _)| path).filter(|path| !path.contains('/'));
        top.find(|path| path.ends_with(".dist-info")).context(|| "it has no `.dist-info` folder")
    }

    /// The distribution's name and version.
    pub fn identity(&self) -> Result<(Distribution, &str)> {
        let stem = self.metadata_folder()?.trim_end_matches(".dist-info");
        let (name, version) = stem.rsplit_once('-').unwrap_or((stem, ""));
        Ok((name.parse()?, version))
    }

    /// Files that `into` has already stay. `python` is the interpreter that programs are to name.
    pub fn install(
        &self,
        into: &mut Tree,
        site_packages: &str,
        python: &str,
        staging: &Staging,
    ) -> Result<()> {
        let mut add = |path: RelPath, entry: Entry| match into.get(path.as_str()) {
            Some(_) => Ok(()),
            None => into.insert(path, entry).map(drop),
        };
        for (path, entry) in self.entries().filter(|(_, entry)| **entry != Entry::Folder) {
            let mut entry = entry.clone();
            // A wheel's `.data` folder has a subfolder for each place that files can go to.
            let parts: Vec<_> = path.splitn(3, '/').collect();
            let place = match parts[..] {
                [top, scheme, rest] if top.ends_with(".data") => match (scheme, &mut entry) {
                    ("scripts", Entry::File(blob)) => {
                        *blob = with_interpreter(blob, python, staging)?;
                        format!("bin/{rest}")
                    }
                    ("data", _) => rest.to_string(),
                    ("headers", _) => format!("include/{}/{rest}", self.identity()?.0),
                    _ => format!("{site_packages}/{rest}"),
                },
                _ => format!("{site_packages}/{path}"),
            };
            add(place.parse()?, entry)?;
        }
        let listing = format!("{}/{}/entry_points.txt", self.folder, self.metadata_folder()?);
        let Some(Entry::File(listing)) = self.tree.get(&listing) else { return Ok(()) };
        let mut lists_programs = false;
        for line in String::from_utf8_lossy(&staging.read(listing)?).lines().map(str::trim) {
            if line.starts_with('[') {
                lists_programs = matches!(line, "[console_scripts]" | "[gui_scripts]");
            } else if lists_programs && line.contains(':') && !line.starts_with(['#', ';']) {
                let (path, script) = entry_point(line, python)?;
                add(path, Entry::File(staging.add_bytes(script.as_bytes(), true)?))?;
            }
        }
        Ok(())
    }
}

/// The script as an executable, with `python` in place of the `#!python` that wheels write.
fn with_interpreter(script: &Blob, python: &str, staging: &Staging) -> Result<Blob> {
    let mut bytes = staging.read(script)?;
    if bytes.starts_with(b"#!python") {
        let end = bytes.iter().position(u8::is_ascii_whitespace).unwrap_or(bytes.len());
        bytes.splice(2..end, python.bytes());
    }
    Ok(staging.add_bytes(&bytes, true)?)
}

/// The program for `name = module:function`.
pub fn entry_point(line: &str, interpreter: &str) -> Result<(RelPath, String)> {
    let parts = line
        .split_once('=')
        .and_then(|(name, target)| Some((name.trim(), target.split_once(':')?)));
    let (name, (module, function)) = parts.context(|| format!("`{line}` is not an entry point"))?;
    let module = module.trim();
    let function = function.split('[').next().unwrap_or_default().trim();
    let first = function.split('.').next().unwrap_or_default();
    let script = format!(
        "#!{interpreter}\nimport sys\nfrom {module} import {first}\n\
         if __name__ == \"__main__\":\n    sys.exit({function}())\n"
    );
    Ok((format!("bin/{name}").parse()?, script))
}
