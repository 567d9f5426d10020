//! Credentials from `~/.netrc`, or the file that `NETRC` names.

use crate::settings;

/// The login and password for `host`. A `default` entry is not used: it would go to any server.
pub fn credentials(host: &str) -> Option<(String, String)> {
    let path = settings::path("NETRC").or_else(|| Some(settings::user_home()?.join(".netrc")))?;
    find(&std::fs::read_to_string(path).ok()?, host)
}

pub(super) fn find(text: &str, host: &str) -> Option<(String, String)> {
    let mut words = Vec::new();
    let mut in_macro = false;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        in_macro = (in_macro || line.starts_with("macdef ")) && !line.is_empty();
        if !in_macro && !line.starts_with('#') {
            let plain = || line.split_whitespace().map(String::from).collect();
            words.extend(
                line.contains('"').then(|| shlex::split(line)).flatten().unwrap_or_else(plain),
            );
        }
    }
    let mut words = words.into_iter();
    let mut is_ours = false;
    let mut found = None;
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if is_ours => break,
            "machine" => is_ours = words.next()?.eq_ignore_ascii_case(host),
            "login" | "password" | "account" => match (words.next()?, word.as_str()) {
                (value, "login") if is_ours => {
                    found.get_or_insert((String::new(), String::new())).0 = value
                }
                (value, "password") if is_ours => found.get_or_insert_default().1 = value,
                _ => {}
            },
            _ => {}
        }
    }
    found
}

#[test]
fn fuzz_logins() {
    let seed = "machine a login \"b c\" password d\nmacdef x\ny\n\ndefault";
    crate::testing::fuzz_text(&[seed], |text| drop(find(text, "a")));
}
