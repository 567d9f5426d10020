//! File names, as the headers of a patch spell them.

use mlstore_store::RelPath;

use crate::error::{Result, WithContext};

/// What follows `---` or `+++`.
pub struct Label {
    /// `None` for `/dev/null`.
    pub name: Option<Vec<u8>>,
    /// `diff -N` marks a file that does not exist with the start of 1970, in local time.
    pub is_dated_1970: bool,
}

impl Label {
    pub fn parse(text: &[u8]) -> Self {
        let text = text.trim_ascii();
        let (name, date) = unquote(text).unwrap_or_else(|| {
            let (name, date) = text.split_at(name_length(text));
            (name.trim_ascii_end().to_vec(), date)
        });
        let date = String::from_utf8_lossy(date);
        let words: Vec<_> = date.split_whitespace().collect();
        let is_dated_1970 = matches!(
            words[..],
            ["1970-01-01" | "1969-12-31", ..]
                | [_, "Jan", "1" | "01", _, "1970", ..]
                | [_, "Dec", "31", _, "1969", ..]
        );
        Self { name: (name != b"/dev/null").then_some(name), is_dated_1970 }
    }
}

/// A tab ends a name. So does a space before a time or a remark, where an editor replaced the tab.
fn name_length(text: &[u8]) -> usize {
    let find = |wanted: u8| text.iter().position(|byte| *byte == wanted);
    let is_remark = |at: &usize| {
        let rest = text[*at..].trim_ascii_start();
        rest.contains(&b':') || rest.starts_with(b"(") && rest.ends_with(b")")
    };
    find(b'\t').or(find(b' ').filter(is_remark)).unwrap_or(text.len())
}

/// The name that is all of `text`, quoted or not.
pub fn whole(text: &[u8]) -> Vec<u8> {
    unquote(text).map_or_else(|| text.to_vec(), |(name, _)| name)
}

/// The file that follows `diff --git`, where it stands twice. Its name may hold spaces.
pub fn of_git_line(text: &[u8]) -> Option<Vec<u8>> {
    // No path is this long, and the search below takes quadratic time.
    const MAX_BYTES: usize = 1 << 15;
    let mut spaces = memchr::memchr_iter(b' ', text).take_while(|_| text.len() < MAX_BYTES);
    spaces.find_map(|at| {
        let old = whole(&text[..at]);
        let new = whole(&text[at + 1..]);
        (after_folder(&old)? == after_folder(&new)?).then_some(new)
    })
}

/// Drops the first folder, as `-p1` does.
pub fn strip_folder(name: &[u8]) -> Result<RelPath> {
    let shown = String::from_utf8_lossy(name);
    path(after_folder(name).context(|| format!("it names `{shown}` without a folder before it"))?)
}

pub fn path(name: &[u8]) -> Result<RelPath> {
    let shown = String::from_utf8_lossy(name);
    Ok(str::from_utf8(name).context(|| format!("the name `{shown}` is not UTF-8"))?.parse()?)
}

fn after_folder(name: &[u8]) -> Option<&[u8]> {
    let rest = &name[memchr::memchr(b'/', name)?..];
    Some(&rest[rest.iter().position(|byte| *byte != b'/')?..])
}

/// Reads a string in the quotes of C, and returns it with what follows it.
fn unquote(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut name = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return None,
            [b'"', ..] => return Some((name, &rest[1..])),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4)
            }
            [b'\\', letter, ..] => {
                (b"\x07\x08\x0c\n\r\t\x0b\\\""[memchr::memchr(letter, b"abfnrtv\\\"")?], 2)
            }
            [byte, ..] => (byte, 1),
        };
        name.push(byte);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_before_its_date() {
        for (text, name, is_dated_1970) in [
            ("a/x y\t2024-05-06 07:08:09 +0000\r\n", "a/x y", false),
            ("a/x   1969-12-31 16:00:00.000000000 -0800\n", "a/x", true),
            ("a/x\tThu Jan  1 00:00:00 1970\n", "a/x", true),
            ("a/x (working copy)\n", "a/x", false),
            ("a/x y\n", "a/x y", false),
            (r#""a/\303\251\t\"" 1970-01-01 00:00:00"#, "a/é\t\"", true),
        ] {
            let label = Label::parse(text.as_bytes());
            assert_eq!(label.name.unwrap(), name.as_bytes());
            assert_eq!(label.is_dated_1970, is_dated_1970, "{text}");
        }
        assert_eq!(of_git_line(b"a/x b/y b/x b/y").unwrap(), b"b/x b/y");
    }
}
