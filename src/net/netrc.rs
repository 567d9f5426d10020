//! Credentials from `~/.netrc`, or the file that `NETRC` names.
//!
//! The parser in `rattler_networking` refuses comments and a byte order mark, and knows no quotes.

use crate::settings;

/// The login and password for `host`. A `default` entry is not used: it would go to any server.
pub fn credentials(host: &str) -> Option<(String, String)> {
    find(&crate::text::decode(&std::fs::read(path()?).ok()?), host)
}

pub(super) fn path() -> Option<std::path::PathBuf> {
    settings::path("NETRC").or_else(|| Some(settings::user_home()?.join(".netrc")))
}

pub(super) fn find(text: &str, host: &str) -> Option<(String, String)> {
    let mut words = words(text).into_iter();
    let mut is_ours = false;
    let mut found: Option<(String, String)> = None;
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if is_ours => break,
            "machine" => is_ours = words.next()?.eq_ignore_ascii_case(host),
            "login" if is_ours => found.get_or_insert_default().0 = words.next()?,
            "password" if is_ours => found.get_or_insert_default().1 = words.next()?,
            "login" | "password" | "account" => drop(words.next()?),
            _ => {}
        }
    }
    found
}

/// The file's words, without its comments and macros. A macro runs to the next empty line.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut in_macro = false;
    for line in text.lines().map(str::trim) {
        in_macro = (in_macro || line.starts_with("macdef ")) && !line.is_empty();
        if in_macro || line.starts_with('#') {
            continue;
        }
        let quoted = if line.contains('"') { shlex::split(line) } else { None };
        words.extend(quoted.unwrap_or_else(|| line.split_whitespace().map(String::from).collect()));
    }
    words
}

#[test]
fn quotes_comments_and_macros_are_understood_and_the_default_is_not_used() {
    let text = "# machine a login old\nmacdef init\nmachine a login no\n\n\
                machine A login me password \"b c\"\ndefault login any password thing";
    assert_eq!(find(text, "a"), Some(("me".into(), "b c".into())));
    assert_eq!(find(text, "other"), None);
}

#[test]
fn fuzz_logins() {
    let seed = "machine a login \"b c\" password d\nmacdef x\ny\n\ndefault";
    crate::testing::fuzz_text(&[seed], |text| drop(find(text, "a")));
}
