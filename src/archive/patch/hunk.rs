//! One hunk of a unified diff: reading it, and finding its place by the rules of GNU patch.

use std::borrow::Cow;

use super::lines::{self, Lines};
use crate::error::{Error, Result, WithContext, bail};

pub const START: &[u8] = b"@@ -";
pub const REMAKE_HINT: &str = "make the patch again with `git diff` or `diff -u`";
/// Editors drop blank lines from the end of a file, and GNU patch supplies this many.
const MAX_LOST_BLANK_LINES: usize = 3;

type Line<'a> = Cow<'a, [u8]>;

#[derive(Default)]
pub struct Hunk<'a> {
    /// The line numbers in the header. They are 0 for a file with no lines.
    pub old_start: usize,
    pub new_start: usize,
    old: Vec<Line<'a>>,
    new: Vec<Line<'a>>,
    /// How many unchanged lines come before the first change, and after the last.
    leading: usize,
    trailing: usize,
}

impl<'a> Hunk<'a> {
    /// `strips_cr` says that an editor has given every line of the patch a CRLF.
    pub fn read(lines: &mut Lines<'a>, strips_cr: bool) -> Result<Self> {
        let first_line = lines.number();
        let [(old_start, old_count), (new_start, new_count)] = ranges(lines.take())
            .context(|| format!("line {first_line} is not like `@@ -1,2 +1,3 @@`"))
            .map_err(|error| error.hint(REMAKE_HINT))?;
        let mut hunk = Self { old_start, new_start, ..Self::default() };
        let mut has_change = false;
        while hunk.old.len() < old_count || hunk.new.len() < new_count {
            let number = lines.number();
            if lines.rest().is_empty() && old_count - hunk.old.len() > MAX_LOST_BLANK_LINES {
                return Err(miscounted(first_line, number));
            }
            let (sign, text) = read_line(lines, strips_cr)?;
            if sign != b'+' {
                hunk.old.push(text.clone());
            }
            if sign != b'-' {
                hunk.new.push(text);
            }
            if !b" +-".contains(&sign) || hunk.old.len() > old_count || hunk.new.len() > new_count {
                return Err(miscounted(first_line, number));
            }
            has_change |= sign != b' ';
            hunk.leading += usize::from(!has_change);
            hunk.trailing = if sign == b' ' { hunk.trailing + 1 } else { 0 };
        }
        if !has_change {
            bail!("the hunk at line {first_line} changes nothing"; "{REMAKE_HINT}");
        }
        match uncounted_change(lines.rest()) {
            Some(ahead) => Err(miscounted(first_line, lines.number() + ahead)),
            None => Ok(hunk),
        }
    }

    /// The index of its first old line, if the file is the one that the patch was made from.
    fn stated_place(&self) -> usize {
        if self.old.is_empty() { self.old_start } else { self.old_start.saturating_sub(1) }
    }

    /// The match that is nearest to `guess`. The first `done` lines of `file` are patched already.
    fn locate(&self, file: &[&[u8]], guess: usize, done: usize) -> Option<usize> {
        let last = file.len().checked_sub(self.old.len())?;
        let fits = |at: &usize| *at <= last && starts_with(&file[*at..], &self.old);
        // `diff` writes less context on one side only where the file begins or ends.
        let found = if self.leading < self.trailing && self.old_start <= 1 {
            Some(0).filter(fits)
        } else if self.old.is_empty() {
            Some(guess.min(last))
        } else if self.trailing < self.leading {
            Some(last).filter(|at| *at >= done).filter(fits)
        } else {
            search_order(guess, done, last).find(fits)
        };
        found.filter(|at| at + self.leading >= done)
    }

    /// The likeliest reason that it has no place in `file`, and what to do about it.
    fn advice(&self, file: &[&[u8]]) -> &'static str {
        let occurs = |lines: &[Line], clean: fn(&[u8]) -> &[u8]| {
            let same = |window: &[&[u8]]| {
                window.iter().zip(lines).all(|(one, other)| clean(one) == clean(other))
            };
            !lines.is_empty() && file.windows(lines.len()).any(same)
        };
        let is_there = occurs(&self.old, |line| line);
        if occurs(&self.new, |line| line) && (!is_there || self.new.len() > self.old.len()) {
            "the source seems to have this change already: drop the hunk"
        } else if is_there && self.leading != self.trailing {
            "a hunk with less context on one side fits only at that end of the file: \
             give it as many unchanged lines after the change as before"
        } else if is_there || self.old.is_empty() {
            "it overlaps an earlier hunk, or comes before it: put the hunks in order"
        } else if occurs(&self.old, lines::without_ending) {
            "the line endings differ (CRLF, LF or none): the hunk's lines must end as the \
             file's do, and the `+++` line in LF"
        } else if occurs(&self.old, <[u8]>::trim_ascii) {
            "only white space differs: make the patch again, and let no editor tidy it"
        } else {
            "make the patch again from this version of the source"
        }
    }
}

/// The content of the file `name` after all its hunks.
pub fn apply_all(hunks: &[Hunk], content: &[u8], name: &str) -> Result<Vec<u8>> {
    let file = lines::split(content);
    let mut output = Vec::with_capacity(content.len());
    let mut write = |line: &[u8]| {
        if output.last().is_some_and(|byte| *byte != b'\n') {
            output.push(b'\n');
        }
        output.extend_from_slice(line);
    };
    let mut done = 0;
    // Each hunk is looked for as far from its stated place as the one before was found.
    let mut offset = 0;
    for (hunk, number) in hunks.iter().zip(1..) {
        let guess = hunk.stated_place().saturating_add_signed(offset);
        let Some(at) = hunk.locate(&file, guess, done) else {
            bail!(
                "hunk #{number} does not match `{name}` near line {}", hunk.old_start;
                "{}", hunk.advice(&file)
            );
        };
        offset = at as isize - hunk.stated_place() as isize;
        file[done..at + hunk.leading].iter().for_each(|line| write(line));
        hunk.new[hunk.leading..hunk.new.len() - hunk.trailing].iter().for_each(|line| write(line));
        done = at + hunk.old.len() - hunk.trailing;
    }
    file[done..].iter().for_each(|line| write(line));
    Ok(output)
}

/// The places that GNU patch tries: outward from `guess`, a later one before an earlier one.
/// It goes back no further than `done`, unless `guess` itself lies before that.
fn search_order(guess: usize, done: usize, last: usize) -> impl Iterator<Item = usize> {
    let [guess, done, last] = [guess, done, last].map(|index| index as isize);
    let nearest = if guess > last { guess - last } else { (guess - done).min(0) };
    let farthest = (last - guess).max(guess - done);
    let around = move |distance: isize| {
        [Some(guess + distance), Some(guess - distance).filter(|at| *at >= done)]
    };
    let places = (nearest..=farthest).flat_map(around).flatten();
    places.filter_map(|at| usize::try_from(at).ok())
}

fn starts_with(file: &[&[u8]], lines: &[Line]) -> bool {
    file.iter().zip(lines).all(|(one, other)| *one == &other[..])
}

/// The old and the new start and length in a line such as `@@ -1,2 +1 @@`.
fn ranges(line: &[u8]) -> Option<[(usize, usize); 2]> {
    let line = String::from_utf8_lossy(line.strip_prefix(START)?);
    let (old, new) = line.split_once('@')?.0.split_once('+')?;
    let number = |text: &str| text.trim().parse::<u32>().ok().map(|number| number as usize);
    let range = |text: &str| {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((number(start)?, number(count)?))
    };
    Some([range(old)?, range(new)?])
}

/// The sign and the text of the coming line. Past the end of the patch, it is a blank one.
fn read_line<'a>(lines: &mut Lines<'a>, strips_cr: bool) -> Result<(u8, Line<'a>)> {
    let mut line = Cow::Borrowed(lines.take());
    if matches!(&line[..], b"" | b" ") {
        return Ok((b' ', Cow::Borrowed(b"\n")));
    } else if !line.ends_with(b"\n") {
        return Err(cut_short());
    } else if strips_cr && line.ends_with(b"\r\n") {
        line = [lines::without_ending(&line), b"\n"].concat().into();
    }
    // This is `\ No newline at end of file`, in any language.
    let has_newline = !lines.peek(0).starts_with(b"\\");
    let end = line.len() - usize::from(!has_newline);
    if !has_newline {
        lines.take();
    }
    // Editors strip the space that marks an unchanged line, if a tab or nothing follows it.
    let (sign, start) = if b"\t\n".contains(&line[0]) { (b' ', 0) } else { (line[0], 1) };
    let text = match line {
        Cow::Borrowed(line) => line[start..end].into(),
        Cow::Owned(line) => line[start..end].to_vec().into(),
    };
    Ok((sign, text))
}

/// Finds an added or removed line just after a hunk, which its header's counts leave out.
fn uncounted_change(after: &[&[u8]]) -> Option<usize> {
    let ahead = after.iter().position(|line| !line[0].is_ascii_whitespace())?;
    let line = after[ahead].trim_ascii_end();
    let is_followed_by = |start| after.get(ahead + 1).is_some_and(|next| next.starts_with(start));
    let is_header = line.starts_with(b"--- ") && is_followed_by(b"+++ ")
        || (line.starts_with(b"--- ") || line.starts_with(b"+++ ")) && is_followed_by(START);
    // Mails have such lines before a signature, a summary and an attachment.
    let is_rule = matches!(line, b"--" | b"---") || line.starts_with(b"----");
    (b"+-".contains(&line[0]) && !is_header && !is_rule).then_some(ahead)
}

fn miscounted(header: usize, line: usize) -> Error {
    Error::new(format!("line {line} does not fit the counts in the `@@` header at line {header}"))
        .hint(format!("the patch was edited or cut short: {REMAKE_HINT}"))
}

pub fn cut_short() -> Error {
    Error::new("its last line has no newline, so it may be cut short")
        .hint("if the patch is whole, end it with a newline")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_goes_outward_and_not_back_over_patched_lines() {
        let order = |guess, done, last| {
            search_order(guess, done, last).filter(|at| *at <= last).collect::<Vec<_>>()
        };
        assert_eq!(order(3, 2, 6), [3, 3, 4, 2, 5, 6]);
        assert_eq!(order(9, 2, 4), [4, 3, 2]);
        assert!(order(9, 5, 4).is_empty());
        assert_eq!(order(3, 4, 5), [2, 4, 3, 4, 5]);
    }
}
