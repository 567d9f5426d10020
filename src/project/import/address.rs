//! Taking the secrets out of an address.
//!
//! This works on the text, since `Url` refuses or misreads logins that people do write, and the
//! user name of an SSH address has to stay.

/// `address` without its login, its channel token and any query that could be a token.
pub fn without_login(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.into() };
    let (login, rest) = split_login(rest, scheme.starts_with("git"));
    let user = match login.split(':').next() {
        Some(user) if scheme.ends_with("ssh") && !user.is_empty() => format!("{user}@"),
        _ => String::new(),
    };
    let (rest, fragment) = split_before(rest, '#');
    let (rest, query) = split_before(rest, '?');
    // A switch such as `?raw=true` is no secret, and the download needs it.
    let is_switch = |pair: &str| pair.ends_with("=true") || pair.ends_with("=1");
    let query = if query.split('&').all(is_switch) { query } else { "" };
    let (host, path) = split_before(rest, '/');
    let path = match path.strip_prefix("/t/") {
        Some(token_and_path) if scheme.starts_with("http") => split_before(token_and_path, '/').1,
        _ => path,
    };
    format!("{scheme}://{user}{host}{path}{query}{fragment}")
}

/// The login, which may be empty, and all that follows its `@`.
fn split_login(rest: &str, is_git: bool) -> (&str, &str) {
    let authority = split_before(rest, '/').0;
    // In a git address, an `@` after a real port starts the revision.
    let may_be_password = |port: &str| !is_git || port.parse::<u16>().is_err();
    let has_doubtful_port = !authority.ends_with(']')
        && authority.rsplit_once(':').is_some_and(|(_, port)| may_be_password(port));
    let end = match authority.rfind('@') {
        // What looks like a port is the start of a password that has a `/` in it.
        None if has_doubtful_port => rest.find('@'),
        end => end,
    };
    end.map_or(("", rest), |end| (&rest[..end], &rest[end + 1..]))
}

/// Splits `text` at the first `mark`, which stays with the second part.
pub fn split_before(text: &str, mark: char) -> (&str, &str) {
    text.split_at(text.find(mark).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_secrets_are_taken_out() {
        for (address, public) in [
            ("https://me:p@ss@example.org/a", "https://example.org/a"),
            ("https://me:pa/ss@example.org/a", "https://example.org/a"),
            ("https://me:12/34@example.org/a", "https://example.org/a"),
            ("git+https://token@example.org/a@v1", "git+https://example.org/a@v1"),
            ("git+ssh://git@example.org:22/a@v1", "git+ssh://git@example.org:22/a@v1"),
            ("git+https://example.org:8/a@v1", "git+https://example.org:8/a@v1"),
            ("https://example.org/t/token/a", "https://example.org/a"),
            ("https://example.org/a?key=x#sha256=0", "https://example.org/a#sha256=0"),
            ("https://example.org/a?raw=true", "https://example.org/a?raw=true"),
        ] {
            assert_eq!(without_login(address), public);
        }
    }
}
