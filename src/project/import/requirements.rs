//! pip's `requirements.txt`, whose lines also make up the `pip:` list of an `environment.yml`.

use std::path::Path;

use url::Url;

use super::address::{split_before, without_login};
use super::imported::{Imported, ItemKind};
use super::place::{Folders, Placed};
use crate::error::{Result, WithContext, bail};
use crate::model::{Distribution, Download, Platform, PythonIndex, Requirement};
use crate::text::Text;

const MAX_INCLUDES: usize = 1000;
const MAX_INCLUDE_DEPTH: usize = 16;

pub fn read(imported: &mut Imported, content: &str, path: &Path, folders: &Folders) -> Result<()> {
    if content.contains("# $ conda create --name") {
        bail!(
            "`{}` was written by `conda list`", path.display();
            "write an `environment.yml` with `conda env export`, and give that"
        );
    }
    let mut reader = Reader::new(imported, folders);
    reader.file(content, Source::new(path, &Platform::ALL))?;
    reader.finish();
    Ok(())
}

/// Where a line stands, and what follows from that.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    path: &'a Path,
    pub line: usize,
    /// `Constraint` in a file that `-c` names.
    kind: ItemKind,
    platforms: &'a [Platform],
    depth: usize,
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, platforms: &'a [Platform]) -> Self {
        Self { path, line: 1, kind: ItemKind::Requirement, platforms, depth: 0 }
    }

    fn shown(&self) -> String {
        format!("{}:{}", self.path.display(), self.line)
    }
}

pub struct Reader<'a> {
    pub imported: &'a mut Imported,
    folders: &'a Folders,
    /// The distributions whose paths are those of another machine.
    from_elsewhere: Vec<String>,
    /// How often a file has been included.
    includes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(imported: &'a mut Imported, folders: &'a Folders) -> Self {
        Self { imported, folders, from_elsewhere: Vec::new(), includes: 0 }
    }

    /// Says once what holds for many lines.
    pub fn finish(self) {
        let reason = "they are not on this machine (`pip freeze` writes such paths for conda's \
                      packages), so each comes from an index, and only a wheel keeps its version";
        self.imported.leave_all("the paths of", &self.from_elsewhere, reason);
    }

    fn file(&mut self, content: &str, source: Source) -> Result<()> {
        let mut lines = content.split(['\n', '\r']).zip(1..);
        while let Some((first, number)) = lines.next() {
            let mut line = without_comment(first).to_string();
            while line.ends_with('\\') {
                line.pop();
                line += lines.next().map_or("", |(next, _)| without_comment(next));
            }
            self.line(&line, Source { line: number, ..source })?;
        }
        Ok(())
    }

    /// Takes in one line, which has no comment.
    pub fn line(&mut self, line: &str, source: Source) -> Result<()> {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        // A requirement ends where the first option starts.
        let start = if line.starts_with('-') { Some(0) } else { line.find(" -") };
        let (requirement, options) = line.split_at(start.unwrap_or(line.len()));
        if !requirement.is_empty() {
            self.requirement(requirement, false, source).context(|| source.shown())?;
        }
        for option in format!(" {options}").split(" -").skip(1) {
            let (name, value) = split_option(option);
            self.option(&name, value, source).context(|| source.shown())?;
        }
        Ok(())
    }

    fn leave(&mut self, source: Source, what: &str) {
        self.imported.leave(format!("{}: {what}", source.shown()));
    }

    fn option(&mut self, name: &str, value: &str, source: Source) -> Result<()> {
        match name {
            "-r" | "--requirement" => self.include(value, ItemKind::Requirement, source)?,
            "-c" | "--constraint" => self.include(value, ItemKind::Constraint, source)?,
            "-e" | "--editable" => self.requirement(value, true, source)?,
            "-i" | "--index-url" => self.index(value, true, None, source),
            "--extra-index-url" => self.index(value, false, None, source),
            "-f" | "--find-links" => self.index(value, false, Some("flat"), source),
            "--no-binary" => self.no_binary(value, source)?,
            // mlstore does this anyway: the lock has a hash for every file.
            "--hash" | "--require-hashes" => {}
            _ => self.leave(source, &format!("the option `{name}`, which is pip's own")),
        }
        Ok(())
    }

    fn include(&mut self, name: &str, kind: ItemKind, source: Source) -> Result<()> {
        if name.contains("://") && !name.starts_with("file:") {
            let address = without_login(name);
            self.leave(source, &format!("the file at `{address}`: download it, and name the copy"));
            return Ok(());
        } else if source.depth == MAX_INCLUDE_DEPTH {
            bail!("the files include each other without end");
        } else if self.includes == MAX_INCLUDES {
            bail!("files are included over {MAX_INCLUDES} times"; "include each file only once");
        }
        self.includes += 1;
        let name = name.trim_start_matches("file://").trim_start_matches("file:");
        let path = source.path.with_file_name("").join(name.replace('\\', "/"));
        let text = Text::read(&path)?;
        self.file(&text.content, Source { path: &path, kind, depth: source.depth + 1, ..source })
    }

    fn no_binary(&mut self, names: &str, source: Source) -> Result<()> {
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match name {
                ":none:" => self.imported.items.retain(|item| item.kind != ItemKind::NoBinary),
                ":all:" => self.leave(source, "`--no-binary :all:`: list names in `no-binary`"),
                _ => {
                    let name = name.parse::<Distribution>()?.to_string();
                    self.imported.add(ItemKind::NoBinary, &name, source.platforms);
                }
            }
        }
        Ok(())
    }

    fn index(&mut self, place: &str, default: bool, format: Option<&str>, source: Source) {
        let url = self.imported.public_address(place);
        if url.is_empty() || url.contains('$') {
            return self.leave(source, "an index whose address is missing or has a variable in it");
        }
        let (url, host) = if url.starts_with("file:") || !url.contains("://") {
            (self.folders.relative(&self.folders.find(&url)), "local".to_string())
        } else if let Some(host) = Url::parse(&url).ok().as_ref().and_then(Url::host_str) {
            (url, host.to_string())
        } else {
            return self.leave(source, "an index whose address cannot be read");
        };
        let indexes = &mut self.imported.indexes;
        if default {
            // As in pip, the last one counts.
            indexes.retain(|index| !index.default && index.url != url);
        }
        let is_pypi = host.starts_with("pypi.") && host.split('.').count() == 2;
        if default && is_pypi || indexes.iter().any(|index| index.url == url) {
            return;
        }
        let name = free_name(&host, indexes);
        let format = format.map(String::from);
        indexes.push(PythonIndex { name, url, default, format, ..PythonIndex::default() });
    }

    fn requirement(&mut self, text: &str, is_editable: bool, source: Source) -> Result<()> {
        // After `-e`, even a plain word is a folder.
        let placed = Placed::new(text)
            .or_else(|| is_editable.then(|| Placed::new(&format!("./{text}"))).flatten());
        let text = match placed {
            None => Some(text.to_string()),
            Some(placed) if placed.is_local() => self.local(&placed, is_editable, source),
            Some(placed) => self.remote(&placed, is_editable, source),
        };
        if let Some(text) = text {
            text.parse::<Requirement>()?;
            self.imported.add(source.kind, &text, source.platforms);
        }
        Ok(())
    }

    fn local(&mut self, placed: &Placed, is_editable: bool, source: Source) -> Option<String> {
        let Placed { extras, marker, .. } = placed;
        let place = split_before(&placed.place, '#').0;
        let path = self.folders.find(place);
        // A drive letter, a variable or a full path ties a place to the machine that wrote it.
        let is_portable = !place.starts_with('/')
            && ![":/", ":\\", "$", "@"].iter().any(|mark| place.contains(mark));
        if place.contains("/conda-bld/") || !is_portable && !path.exists() {
            let Some(name) = placed.known_name() else {
                self.leave(source, "a folder that is not on this machine");
                return None;
            };
            let text = format!("{name}{extras}{}{marker}", placed.wheel_version());
            self.from_elsewhere.push(name);
            return Some(text);
        }
        let relative = self.folders.relative(&path);
        if Download::names_archive(place) {
            let name = self.name_of(placed, source)?;
            return Some(format!("{name}{extras} @ {relative}{marker}"));
        }
        Some(format!("{}{relative}{extras}{marker}", if is_editable { "-e " } else { "" }))
    }

    fn remote(&mut self, placed: &Placed, is_editable: bool, source: Source) -> Option<String> {
        let address = self.imported.public_address(&placed.place);
        let is_known = ["git+", "https:", "http:"].iter().any(|start| address.starts_with(start));
        if !is_known || address.contains("${") {
            self.leave(source, &format!("`{address}`: only fixed git and web addresses are taken"));
            return None;
        }
        // The name is guessed from the public address, so that it cannot be part of a login.
        let public = Placed { place: address, ..placed.clone() };
        let name = self.name_of(&public, source)?;
        if is_editable {
            self.leave(source, &format!("the `-e` of `{name}`: only a folder can be editable"));
        }
        Some(format!("{name}{} @ {}{}", public.extras, public.place, public.marker))
    }

    fn name_of(&mut self, placed: &Placed, source: Source) -> Option<String> {
        let name = placed.known_name();
        if name.is_none() {
            let place = &placed.place;
            self.leave(
                source,
                &format!("`{place}`, which has no name: add it as `NAME @ ADDRESS`"),
            );
        }
        name
    }
}

/// The name and value of an option whose first `-` is gone: `rFILE`, `r FILE` or `-name=VALUE`.
fn split_option(option: &str) -> (String, &str) {
    let end = match option.starts_with('-') {
        true => option.find([' ', '=']),
        false => option.char_indices().nth(1).map(|(at, _)| at),
    };
    let (name, value) = option.split_at(end.unwrap_or(option.len()));
    let value = value.trim_start_matches([' ', '=']).trim_end();
    let unquoted = ['"', '\''].iter().find_map(|c| value.strip_prefix(*c)?.strip_suffix(*c));
    (format!("-{name}"), unquoted.unwrap_or(value))
}

/// A name for an index on `host` that none of `indexes` has.
fn free_name(host: &str, indexes: &[PythonIndex]) -> String {
    let stem = host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem = stem.trim_matches('-');
    let mut name = stem.to_string();
    let mut number = 1;
    while indexes.iter().any(|index| index.name == name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}

pub fn without_comment(line: &str) -> &str {
    let start = line
        .match_indices('#')
        .find(|(at, _)| *at == 0 || line[..*at].ends_with(char::is_whitespace));
    line[..start.map_or(line.len(), |(at, _)| at)].trim_end()
}
