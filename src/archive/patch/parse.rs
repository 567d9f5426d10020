//! Splits a patch into one part for each file, and refuses changes in any other form.

use mlstore_store::RelPath;

use super::hunk::{self, Hunk, REMAKE_HINT};
use super::lines::{Lines, without_ending};
use super::name::{self, Label};
use crate::error::{Result, bail};

const GIT_START: &[u8] = b"diff --git ";
const COPY_HINT: &str = "drop that part, and bring the file as a `[[source]]` of its own";

#[derive(Default)]
pub enum Operation {
    #[default]
    Edit,
    Rename {
        from: RelPath,
        to: RelPath,
    },
    Copy {
        from: RelPath,
        to: RelPath,
    },
}

/// What a patch does to one file.
#[derive(Default)]
pub struct Part<'a> {
    /// Where it starts in the patch.
    pub line: usize,
    /// It is not in the same `git diff` as the part before.
    pub starts_commit: bool,
    pub operation: Operation,
    /// The old name and the new one, each with its extra folder, but no `/dev/null`.
    pub names: Vec<Vec<u8>>,
    pub creates: bool,
    pub deletes: bool,
    /// The new mode, if the part sets one.
    pub executable: Option<bool>,
    pub hunks: Vec<Hunk<'a>>,
}

impl Part<'_> {
    /// A hunk for a file with no lines also serves for a file that is not there.
    pub fn may_create(&self) -> bool {
        self.creates || self.hunks.first().is_some_and(|hunk| hunk.old_start == 0)
    }
}

pub fn parts(patch: &[u8]) -> Result<Vec<Part<'_>>> {
    if patch.starts_with(b"\xff\xfe") || patch.starts_with(b"\xfe\xff") {
        bail!("it is in UTF-16"; "save it as UTF-8, or write it with `git diff --output=FILE`");
    }
    if patch.contains(&b'\r') && !patch.contains(&b'\n') {
        bail!("its lines end in CR alone"; "save it with LF line endings");
    }
    let mut lines = Lines::new(patch.strip_prefix("\u{feff}".as_bytes()).unwrap_or(patch));
    let mut parts = Vec::new();
    let mut follows_git_part = false;
    let mut in_message = false;
    while let Some(line) = lines.rest().first().copied() {
        let is_git = line.starts_with(GIT_START);
        if is_git || has_labels(&lines) {
            let starts_commit = !(is_git && follows_git_part);
            parts.push(Part { starts_commit, ..read_part(&mut lines)? });
            in_message = false;
        } else {
            // A commit message may quote any kind of diff.
            in_message = line.starts_with(b"From ") || in_message && without_ending(line) != b"---";
            if !in_message {
                refuse_other_change(&lines)?;
            }
            lines.take();
        }
        follows_git_part = is_git;
    }
    Ok(parts)
}

/// Whether a `---` line, a `+++` line or both come next, and then a hunk.
fn has_labels(lines: &Lines) -> bool {
    let old = usize::from(lines.peek(0).starts_with(b"--- "));
    let both = old + usize::from(lines.peek(old).starts_with(b"+++ "));
    both > 0 && lines.peek(both).starts_with(hunk::START)
}

fn read_part<'a>(lines: &mut Lines<'a>) -> Result<Part<'a>> {
    let mut part = Part { line: lines.number(), ..Part::default() };
    if lines.peek(0).starts_with(GIT_START) {
        read_git_header(lines, &mut part)?;
    }
    if has_labels(lines) {
        return read_changes(lines, part);
    }
    refuse_other_change(lines)?;
    let has_effect = part.creates || part.deletes || part.executable.is_some();
    if !has_effect && matches!(part.operation, Operation::Edit) {
        bail!("no change follows the `diff --git` at line {}", part.line; "{REMAKE_HINT}");
    }
    Ok(part)
}

/// Reads the `---` and `+++` lines and the hunks.
fn read_changes<'a>(lines: &mut Lines<'a>, mut part: Part<'a>) -> Result<Part<'a>> {
    let mut strips_cr = false;
    let [old, new] = [b"--- ", b"+++ "].map(|start| {
        let text = lines.peek(0).strip_prefix(start)?;
        strips_cr = lines.take().ends_with(b"\r\n");
        Some(Label::parse(text))
    });
    let first = Hunk::read(lines, strips_cr)?;
    let is_absent = |label: &Option<Label>, start: usize| {
        label.as_ref().is_some_and(|it| it.name.is_none() || it.is_dated_1970 && start == 0)
    };
    part.creates |= is_absent(&old, first.old_start);
    part.deletes |= is_absent(&new, first.new_start);
    part.names = [old, new].into_iter().filter_map(|label| label?.name).collect();
    part.hunks.push(first);
    while lines.peek(0).starts_with(hunk::START) {
        part.hunks.push(Hunk::read(lines, strips_cr)?);
    }
    Ok(part)
}

fn read_git_header(lines: &mut Lines, part: &mut Part) -> Result<()> {
    const FIELDS: [&str; 11] = [
        "index ",
        "similarity index ",
        "dissimilarity index ",
        "old mode ",
        "new mode ",
        "new file mode ",
        "deleted file mode ",
        "rename from ",
        "rename to ",
        "copy from ",
        "copy to ",
    ];
    part.names.extend(name::of_git_line(&without_ending(lines.take())[GIT_START.len()..]));
    let mut from = None;
    let mut to = None;
    let mut is_copy = false;
    while let Some(field) = FIELDS.into_iter().find(|it| lines.peek(0).starts_with(it.as_bytes())) {
        let number = lines.number();
        let line = lines.take();
        if !line.ends_with(b"\n") && field != "index " {
            return Err(hunk::cut_short());
        }
        let value = &without_ending(line)[field.len()..];
        match field {
            "new mode " | "new file mode " => part.executable = Some(is_executable(value, number)?),
            "rename from " | "copy from " => from = Some(name::path(&name::whole(value))?),
            "rename to " | "copy to " => to = Some(name::path(&name::whole(value))?),
            _ => {}
        }
        part.creates |= field == "new file mode ";
        part.deletes |= field == "deleted file mode ";
        is_copy |= field == "copy from ";
    }
    part.operation = match (from, to) {
        (None, None) => Operation::Edit,
        (Some(from), Some(to)) if is_copy => Operation::Copy { from, to },
        (Some(from), Some(to)) => Operation::Rename { from, to },
        _ => bail!("the rename or copy at line {} lacks a name", part.line; "{REMAKE_HINT}"),
    };
    Ok(())
}

fn is_executable(mode: &[u8], line: usize) -> Result<bool> {
    let mode = String::from_utf8_lossy(mode);
    match u32::from_str_radix(mode.trim(), 8) {
        Ok(mode @ 0o100_000..=0o107_777) => Ok(mode & 0o100 != 0),
        Ok(0o120_000 | 0o160_000) => bail!(
            "line {line} makes a link or submodule";
            "do that in the script or with `layout.link`"
        ),
        _ => bail!("`{mode}` at line {line} is no mode of a file"; "{REMAKE_HINT}"),
    }
}

/// Text between the parts is a comment, unless it is a change that would be lost.
fn refuse_other_change(lines: &Lines) -> Result<()> {
    let number = lines.number();
    let text = String::from_utf8_lossy(without_ending(lines.peek(0)));
    let next = lines.peek(1);
    let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let is_command = text.starts_with(|first: char| first.is_ascii_digit())
        && text.trim_matches(|it: char| it.is_ascii_digit() || it == ',').len() == 1;
    let is_normal_diff = is_command && (next.starts_with(b"<") || next.starts_with(b">"));
    let is_context_diff = starts(&["***************"]) && next.starts_with(b"*** ");
    let unindented = text.trim_start_matches([' ', '\t', '\u{feff}']);
    let is_indented = unindented.len() < text.len()
        && (unindented.starts_with("@@ -") || unindented.starts_with("diff --git "));
    if starts(&["GIT binary patch"])
        || starts(&["Binary files ", "Files ", "Symbolic links "]) && text.ends_with(" differ")
        || starts(&["File "]) && text.contains(" while file ")
    {
        bail!("line {number} is about a binary file or a link: {text}"; "{COPY_HINT}");
    } else if is_normal_diff || is_context_diff || starts(&["@@@ -", "diff --cc "]) {
        bail!("the change at line {number} is not a unified diff"; "{REMAKE_HINT}");
    } else if is_indented {
        bail!("the diff at line {number} is indented"; "start each of its lines at the margin");
    } else if starts(&["@@ -"]) {
        bail!(
            "the hunk at line {number} follows neither a `+++` line nor another hunk";
            "remove the lines in between, or {REMAKE_HINT}"
        );
    } else if starts(&["--- "]) && next.starts_with(b"+++ ") {
        bail!("no hunk follows the file names at line {number}"; "{REMAKE_HINT}");
    } else if starts(&["new mode 100", "new file mode 100", "deleted file mode 100"])
        || starts(&["rename from "]) && next.starts_with(b"rename to ")
        || starts(&["copy from "]) && next.starts_with(b"copy to ")
    {
        bail!("line {number} follows no `diff --git` line"; "{REMAKE_HINT}");
    }
    Ok(())
}
