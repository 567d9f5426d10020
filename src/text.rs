//! Reading the files that people write, with errors that point at the line.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mlstore_store::{Digest, files};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::{Error, Result, WithContext, bail};
use crate::words;

const SHOWN_COLUMNS: usize = 240;

/// For what programs write. A byte order mark chooses the encoding, and is dropped.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into()
}

/// A file's text, the same whichever editor saved it.
#[derive(Clone)]
pub struct Text {
    pub name: String,
    pub content: String,
    had_crlf: bool,
    /// The hash of `content` as it was read.
    original: Digest,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(path.display().to_string(), &fs_err::read(path)?)
    }

    /// For another tool's settings: `None` if there is no such file. One that cannot be read is an
    /// error, because going on without it would ask a public host for a team's private packages.
    pub fn read_if_any(path: &Path) -> Result<Option<Self>> {
        Self::read(path).map(Some).or_else(|error| match error.io_kind() {
            Some(ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            // A folder on the way is closed, as another user's home is.
            Some(ErrorKind::PermissionDenied) if !path.exists() => Ok(None),
            _ => Err(error),
        })
    }

    pub fn new(name: String, bytes: &[u8]) -> Result<Self> {
        // A byte order mark, if there is one, chooses the encoding.
        let (content, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if content.contains('\0') {
            bail!("`{name}` is UTF-16 or binary, not UTF-8"; "save it as UTF-8");
        } else if is_malformed {
            let before = content.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            let line = before.split('\n').count();
            bail!("{name}:{line}: this line is not UTF-8"; "save it as UTF-8");
        }
        let had_crlf = content.contains("\r\n");
        let content = content.replace("\r\n", "\n");
        Ok(Self { name, original: Digest::of(&content), content, had_crlf })
    }

    /// Whether somebody else has saved the file at `path` since this was read from there.
    pub fn is_outdated(&self, path: &Path) -> bool {
        Self::read(path).is_ok_and(|now| now.original != self.original)
    }

    /// `content` with this file's line ends.
    pub fn styled(&self, content: &str) -> String {
        if self.had_crlf { content.replace('\n', "\r\n") } else { content.into() }
    }

    pub fn toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.content).map_err(|error| {
            let message = error.message().trim().replace("unknown field", "unknown key");
            let (message, hint) = self.advise(&message);
            let error = match error.span() {
                Some(span) => self.error_at(span, message),
                None => Error::new(message).context(&self.name),
            };
            hint.into_iter().fold(error, Error::hint)
        })
    }

    /// The part of the parser's message that is worth showing, and a hint if there is one.
    fn advise<'m>(&self, message: &'m str) -> (&'m str, Option<String>) {
        if let Some((unknown, known)) = message.split_once(", expected ")
            && unknown.starts_with("unknown")
        {
            return (unknown, Some(suggestion(unknown, known)));
        }
        let hint = if self.has_conflict() {
            Some("this file has git's conflict marks: resolve the merge")
        } else if message.contains("map, expected a sequence") {
            Some("a list of tables takes two brackets, as in `[[source]]`")
        } else if self.content.contains('\u{a0}') {
            Some("this file has a no-break space, which TOML does not take for a space")
        } else {
            None
        };
        (message, hint.map(String::from))
    }

    pub fn has_conflict(&self) -> bool {
        self.content.lines().any(|line| line.starts_with("<<<<<<< "))
    }

    /// The file as each of the two sides of a merge would have it.
    pub fn sides_of_conflict(&self) -> [Self; 2] {
        let mut sides = [String::new(), String::new()];
        let mut takers = 0..2;
        for line in self.content.split_inclusive('\n') {
            match line.get(..7) {
                Some("<<<<<<<") => takers = 0..1,
                Some("|||||||") => takers = 0..0,
                Some("=======") => takers = 1..2,
                Some(">>>>>>>") => takers = 0..2,
                _ => sides[takers.clone()].iter_mut().for_each(|side| *side += line),
            }
        }
        sides.map(|content| Self { content, ..self.clone() })
    }

    pub fn edit(&self) -> Result<toml_edit::DocumentMut> {
        self.content.parse::<toml_edit::DocumentMut>().context(|| &self.name)
    }

    fn error_at(&self, span: Range<usize>, message: &str) -> Error {
        let before = self.content.get(..span.start).unwrap_or(&self.content);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.content[start..].lines().next().unwrap_or_default().replace('\t', " ");
        let number = before.matches('\n').count() + 1;
        let column = before[start..].chars().count();
        // Of a very long line, only the part around the fault is shown.
        let skipped = column.saturating_sub(SHOWN_COLUMNS / 2);
        let line = String::from_iter(line.chars().skip(skipped).take(SHOWN_COLUMNS));
        let indent = " ".repeat(column - skipped);
        let width = span.len().min(line.chars().count().saturating_sub(indent.len())).max(1);
        let carets = "^".repeat(width);
        let place = format!("{}:{number}:{}", self.name, column + 1);
        Error::new(format!("{place}: {message}\n{number:>5} | {line}\n      | {indent}{carets}"))
    }
}

/// Replaces a file of the user's at once. A link stays a link, and the file keeps its mode.
pub fn save(path: &Path, content: &str) -> Result<()> {
    save_all(&[(path.into(), content.into())])
}

/// As `save`, for files that must agree. None is replaced until all are written.
pub fn save_all(contents: &[(PathBuf, String)]) -> Result<()> {
    let drafts = contents.iter().map(|(path, content)| {
        draft(path, content).map_err(|error| match error.is_disk_full() {
            // The usual hint is for the home's disk.
            true => Error::new(error).hint(format!("free some space beside `{}`", path.display())),
            false => error,
        })
    });
    for (draft, real) in drafts.collect::<Result<Vec<_>>>()? {
        let outcome = draft.persist(&real).map_err(|failure| failure.error);
        outcome.context(|| format!("cannot write `{}`", real.display()))?;
    }
    Ok(())
}

/// The new file, and the place that it is for.
fn draft(path: &Path, content: &str) -> Result<(NamedTempFile, PathBuf)> {
    let real = match files::optional(fs_err::canonicalize(path))? {
        Some(real) => real,
        None if path.is_symlink() => {
            bail!(
                "`{}` is a link to a file that is not there", path.display();
                "make that file, or remove the link"
            )
        }
        None => return Ok((files::draft(path, content.as_bytes(), 0o644)?, path.into())),
    };
    let draft = files::draft(&real, content.as_bytes(), 0o600)?;
    draft.as_file().set_permissions(fs_err::metadata(&real)?.permissions())?;
    Ok((draft, real))
}

fn suggestion(unknown: &str, known: &str) -> String {
    let known: Vec<_> = known.split('`').skip(1).step_by(2).collect();
    let word = unknown.split('`').nth(1).unwrap_or_default();
    match words::nearest(word, known.iter().copied()).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("known here: {}", words::quoted(known)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, String> {
        Text::new("f".into(), bytes).map(|text| text.content).map_err(|error| error.to_string())
    }

    #[test]
    fn every_editors_file_gives_the_same_text() {
        for saved in [&b"a\n"[..], b"\xef\xbb\xbfa\r\n", b"\xff\xfea\0\r\0\n\0", b"\xfe\xff\0a\0\n"]
        {
            assert_eq!(read(saved).unwrap(), "a\n");
        }
    }

    #[test]
    fn an_encoding_that_cannot_be_told_is_refused() {
        assert_eq!(read(b"a\n\xe9\n").unwrap_err(), "f:2: this line is not UTF-8");
        assert_eq!(read(b"a\0\n\0").unwrap_err(), "`f` is UTF-16 or binary, not UTF-8");
    }
}
