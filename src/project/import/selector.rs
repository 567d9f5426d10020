//! Conditions on the platform, as in `sel(osx): a` and `a  # [not win]`.

use crate::model::{Arch, Os, Platform};

/// The condition in the comment at the end of `line`, if it has one.
pub fn in_comment(line: &str) -> Option<&str> {
    let (code, comment) = line.rsplit_once('#')?;
    let is_commented_out = code.trim().is_empty() || code.trim_start().starts_with('#');
    let condition = comment.trim().strip_prefix('[')?.strip_suffix(']')?;
    (!is_commented_out).then_some(condition)
}

/// Those of `platforms` on which `condition` holds. `None` if it asks about something else.
pub fn select(condition: &str, platforms: &[Platform]) -> Option<Vec<Platform>> {
    let mut selected = Vec::new();
    for platform in platforms {
        if holds(condition, *platform)? {
            selected.push(*platform);
        }
    }
    Some(selected)
}

fn holds(condition: &str, platform: Platform) -> Option<bool> {
    let mut condition = condition.to_string();
    // Each pair of brackets is replaced by its value, from the inside out.
    while let Some((before, rest)) = condition.rsplit_once('(') {
        let (inside, after) = rest.split_once(')')?;
        condition = format!("{before} {} {after}", holds(inside, platform)?);
    }
    let mut any = false;
    for alternative in condition.split(" or ") {
        let mut all = true;
        for term in alternative.split(" and ").map(str::trim) {
            all &= match term.strip_prefix("not ") {
                Some(word) => !word_holds(word.trim(), platform)?,
                None => word_holds(term, platform)?,
            };
        }
        any |= all;
    }
    Some(any)
}

fn word_holds(word: &str, Platform { os, arch }: Platform) -> Option<bool> {
    Some(match word {
        "true" | "unix" => true,
        "false" | "win" | "win32" | "win64" | "linux32" | "ppc64le" | "s390x" => false,
        "linux" => os == Os::Linux,
        "osx" => os == Os::Darwin,
        "x86" | "x86_64" => arch == Arch::X86_64,
        "linux64" => os == Os::Linux && arch == Arch::X86_64,
        "osx64" => os == Os::Darwin && arch == Arch::X86_64,
        // conda has one name for this processor on Linux and another on macOS.
        "aarch64" => os == Os::Linux && arch == Arch::Arm64,
        "arm64" => os == Os::Darwin && arch == Arch::Arm64,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_combine() {
        let count = |condition| select(condition, &Platform::ALL).map(|found| found.len());
        assert_eq!(count("not win"), Some(4));
        assert_eq!(count("not (osx and arm64)"), Some(3));
        assert_eq!(count("win or linux and not aarch64"), Some(1));
        assert_eq!(count("py<38"), None);
        assert_eq!(count("(osx"), None);
    }
}
