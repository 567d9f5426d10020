//! Installing unzipped wheels into the tree of a virtual environment.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mlstore_store::{Blob, Entry, Mark, RelPath, Staging, Tree};

use crate::error::{Result, WithContext};
use crate::model::Distribution;

pub type Files = BTreeMap<RelPath, Entry>;

/// Where in a prefix a wheel's files go.
pub struct Scheme {
    pub site_packages: String,
    pub headers: String,
    /// The interpreter that programs are to name.
    pub python: String,
}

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

    /// Its files and programs, each under its path in the prefix.
    pub fn files(&self, scheme: &Scheme, staging: &Staging) -> Result<Files> {
        let Scheme { site_packages, headers, python } = scheme;
        let mut files = Files::new();
        let mut add = |path: RelPath, entry: Entry| _ = files.entry(path).or_insert(entry);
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
                    ("headers", _) => format!("{headers}/{}/{rest}", self.identity()?.0),
                    _ => format!("{site_packages}/{rest}"),
                },
                _ => format!("{site_packages}/{path}"),
            };
            add(place.parse()?, entry);
        }
        let listing = format!("{}/{}/entry_points.txt", self.folder, self.metadata_folder()?);
        let Some(Entry::File(listing)) = self.tree.get(&listing) else { return Ok(files) };
        let mut lists_programs = false;
        for line in String::from_utf8_lossy(&staging.read(listing)?).lines().map(str::trim) {
            if line.starts_with('[') {
                lists_programs = matches!(line, "[console_scripts]" | "[gui_scripts]");
            } else if lists_programs && line.contains(':') && !line.starts_with(['#', ';']) {
                let (path, script) = entry_point(line, python)?;
                add(path, Entry::File(staging.add_bytes(script.as_bytes(), true)?));
            }
        }
        Ok(files)
    }

    /// Adds to `files` what an installer says about them, and `origin` as `direct_url.json`.
    pub fn add_record(
        &self,
        files: &mut Files,
        scheme: &Scheme,
        origin: Option<String>,
        staging: &Staging,
    ) -> Result<()> {
        let metadata = self.metadata_folder()?;
        let put = |files: &mut Files, name: &str, text: &str| -> Result<()> {
            let path = format!("{}/{metadata}/{name}", scheme.site_packages).parse()?;
            files.insert(path, Entry::File(staging.add_bytes(text.as_bytes(), false)?));
            Ok(())
        };
        put(files, "INSTALLER", "mlstore\n")?;
        origin.map(|text| put(files, "direct_url.json", &text)).transpose()?;
        let mut record = format!("{metadata}/RECORD,,\n");
        for (path, entry) in
            files.iter().filter(|(path, _)| !path.as_str().ends_with("-info/RECORD"))
        {
            let name =
                path.below(&scheme.site_packages).map_or(format!("../../../{path}"), String::from);
            let name = if name.contains([',', '"']) {
                format!("\"{}\"", name.replace('"', "\"\""))
            } else {
                name
            };
            record += &match entry {
                // A file that names the store has other bytes in each store.
                Entry::File(blob) if blob.mark == Mark::Plain => {
                    format!(
                        "{name},sha256={},{}\n",
                        URL_SAFE_NO_PAD.encode(blob.digest.0),
                        blob.size
                    )
                }
                _ => format!("{name},,\n"),
            };
        }
        put(files, "RECORD", &record)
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
