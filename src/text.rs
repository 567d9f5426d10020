//! Reading the files that people write, with errors that point at the line.

use std::ops::Range;
use std::path::Path;

use mlstore_store::files;
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result, bail};
use crate::words;

/// A file's text, the same whichever editor saved it.
pub struct Text {
    pub name: String,
    pub content: String,
    had_crlf: bool,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(path.display().to_string(), &fs_err::read(path)?)
    }

    pub fn new(name: String, bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") || bytes.contains(&0) {
            bail!("`{name}` is UTF-16 or binary, not UTF-8"; "save it as UTF-8");
        }
        let content = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            Error::new(format!("{name}:{line}: this line is not UTF-8")).hint("save it as UTF-8")
        })?;
        let had_crlf = content.contains("\r\n");
        let content = content.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Ok(Self { name, content, had_crlf })
    }

    /// `content` with this file's line ends.
    pub fn styled(&self, content: &str) -> String {
        if self.had_crlf { content.replace('\n', "\r\n") } else { content.into() }
    }

    pub fn toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.content).map_err(|error| {
            let message = error.message().trim().replace("unknown field", "unknown key");
            let (message, hint) = match message.split_once(", expected ") {
                Some((unknown, known)) if unknown.starts_with("unknown") => {
                    (unknown.to_string(), Some(suggestion(unknown, known)))
                }
                _ if message.contains("map, expected a sequence") => (
                    message,
                    Some("a list of tables takes two brackets, as in `[[source]]`".into()),
                ),
                _ => (
                    message,
                    self.content.contains('\u{a0}').then(|| {
                        "this file has a no-break space, which TOML does not take for a space"
                            .into()
                    }),
                ),
            };
            let error = match error.span() {
                Some(span) => self.error_at(span, &message),
                None => Error::new(message).context(&self.name),
            };
            hint.into_iter().fold(error, Error::hint)
        })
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
        let width = span.len().min(line.chars().count().saturating_sub(column)).max(1);
        let indent = " ".repeat(column);
        let carets = "^".repeat(width);
        let place = format!("{}:{number}:{}", self.name, column + 1);
        Error::new(format!("{place}: {message}\n{number:>5} | {line}\n      | {indent}{carets}"))
    }
}

/// Replaces a file of the user's at once. A link stays a link, and the file keeps its mode.
pub fn save(path: &Path, content: &str) -> Result<()> {
    let real = match files::optional(fs_err::canonicalize(path))? {
        Some(real) => real,
        None if path.is_symlink() => {
            bail!("`{}` is a link to a file that is not there", path.display(); "make that file, or remove the link")
        }
        None => return Ok(files::write_atomically(path, content)?),
    };
    let draft = files::draft(&real, content.as_bytes(), 0o600)?;
    draft.as_file().set_permissions(fs_err::metadata(&real)?.permissions())?;
    draft
        .persist(&real)
        .map_err(|failure| failure.error)
        .context(|| format!("cannot write `{}`", real.display()))?;
    Ok(())
}

fn suggestion(unknown: &str, known: &str) -> String {
    let known: Vec<_> = known.split('`').skip(1).step_by(2).collect();
    let word = unknown.split('`').nth(1).unwrap_or_default();
    match words::nearest(word, known.iter().copied()).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("known here: {}", words::quoted(known)),
    }
}
